//! Who gets in, and on which addresses.

use std::process::Command;

use reqwest::StatusCode;

use super::link;
use crate::support::*;

const PRIVATE: [&str; 6] =
    ["ping", "sessions", "machines", "launchpad", "entity?name=dev&owner=", "session"];

fn split(link: &str) -> (String, String) {
    link.split_once("#token=").map(|(url, token)| (url.into(), token.into())).unwrap()
}

fn http() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy()
}

#[tokio::test(flavor = "multi_thread")]
async fn no_token_a_foreign_origin_and_a_foreign_host_are_refused() {
    let laptop = Machine::founder();
    let ((url, token), http) = (split(&link(&laptop)), http().build().unwrap());
    assert_eq!(laptop.ready["console"], link(&laptop));
    let status = async |request: reqwest::RequestBuilder| request.send().await.unwrap().status();
    let gets = PRIVATE.map(|path| http.get(format!("{url}{path}")));
    let posts = ["launch", "preview", "takeover"]
        .map(|path| http.post(format!("{url}{path}")).body("manifest=echo"));
    for request in gets.into_iter().chain(posts) {
        let again = || {
            request.try_clone().unwrap().header("content-type", "application/x-www-form-urlencoded")
        };
        assert_eq!(status(again()).await, StatusCode::UNAUTHORIZED);
        assert_eq!(status(again().bearer_auth(&token[1..])).await, StatusCode::UNAUTHORIZED);
        for (name, value) in
            [("origin", "http://127.0.0.1:9"), ("origin", "null"), ("host", "rebound.test")]
        {
            assert_eq!(
                status(again().bearer_auth(&token).header(name, value)).await,
                StatusCode::FORBIDDEN
            );
        }
    }
    assert!(laptop.client().sessions("").await.unwrap().is_empty());

    let own = http.get(format!("{url}machines")).header("origin", url.trim_end_matches('/'));
    let page = own.bearer_auth(&token).send().await.unwrap().error_for_status().unwrap();
    assert!(
        page.headers()["content-security-policy"]
            .to_str()
            .unwrap()
            .starts_with("default-src 'none'")
    );
    laptop.run(&["console", "--rotate"]).ok();
    assert_eq!(
        status(http.get(format!("{url}ping")).bearer_auth(&token)).await,
        StatusCode::UNAUTHORIZED
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn it_serves_its_own_certificate_or_the_name_of_a_proxy() {
    let mut laptop = Machine::new();
    let words = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=c -keyout key -out cert \
                 -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    Running::start(
        Command::new("openssl").args(words.split_whitespace()).current_dir(laptop.path("work")),
    )
    .wait()
    .ok();
    let table =
        |key| format!("[console-tls]\ncert-file = '../work/cert'\nkey-file = '../work/{key}'");
    laptop.write("home/config.toml", table("cert"));
    laptop.run(&["up"]).fails(&["`[console-tls]`", "not PEM"]);
    laptop.write("home/config.toml", table("key"));
    laptop.up(&[]);
    let (url, token) = split(&link(&laptop));
    let root = reqwest::Certificate::from_pem(laptop.read("work/cert").as_bytes()).unwrap();
    let answer = http()
        .tls_certs_only([root])
        .build()
        .unwrap()
        .get(format!("{url}ping"))
        .bearer_auth(&token)
        .send()
        .await;
    assert!(url.starts_with("https://") && answer.unwrap().status().is_success());

    laptop.node = None;
    laptop.write("home/config.toml", "console-url = 'http://home.test'");
    laptop.run(&["up"]).fails(&["must be an https:// URL"]);
    laptop.write("home/config.toml", "console-url = 'https://home.test'");
    laptop.up(&["--log-format", "text"]);
    assert_eq!(
        (&laptop.ready["console"], link(&laptop)),
        (&"https://home.test/".into(), format!("https://home.test/#token={token}"))
    );
    let config: toml_edit::DocumentMut = laptop.read("home/config.toml").parse().unwrap();
    let proxied =
        http().build().unwrap().get(format!("http://{}/ping", config["console"].as_str().unwrap()));
    let proxied = proxied
        .header("host", "home.test")
        .header("origin", "https://home.test")
        .bearer_auth(&token);
    assert!(proxied.send().await.unwrap().status().is_success());
}

#[test]
fn a_worker_and_a_node_that_is_told_so_serve_none() {
    let (mut laptop, worker) = Machine::pair();
    laptop.node = None;
    laptop.up(&["--console", "off"]);
    for machine in [laptop, worker] {
        assert!(machine.ready["console"].is_null());
        machine.run(&["console"]).fails(&["serves no console"]);
    }
}
