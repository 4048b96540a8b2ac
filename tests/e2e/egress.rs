//! The proxy, against listeners on loopback. No name is looked up but `localhost`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::support::*;

/// The answers to a plain request and to a tunnel, for each address.
async fn fetch(machine: &Machine, profile: Value, addresses: &[&str]) -> Vec<String> {
    machine.write("home/catalog/net.json", profile);
    let asked: Vec<_> = addresses
        .iter()
        .flat_map(|it| [format!("GET http://{it}/a?b"), format!("CONNECT {it}")])
        .collect();
    let argv = ["/usr/bin/python3", "-c", include_str!("support/fetch.py")]
        .into_iter()
        .chain(asked.iter().map(String::as_str));
    machine.output_of("net", &argv.collect::<Vec<_>>()).await.lines().map(Into::into).collect()
}

fn statuses(answers: &[String]) -> Vec<&str> {
    answers.iter().map(|answer| &answer[..3]).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_listed_hosts_are_reached_and_each_refusal_is_audited() {
    for machine in [Machine::new(), Machine::unprivileged()].map(|it| it.contained_by("mxc")) {
        let (listed, other) = (Site::at("127.0.0.1"), Site::at("127.0.0.1"));
        let profile = json!({"allowed-hosts": [listed.address]});
        let answers = fetch(&machine, profile, &[&listed.address, &other.address]).await;

        assert_eq!(statuses(&answers), ["200", "200", "403", "403"]);
        assert!(answers[1] == "200 hello" && answers[2].contains("allowed-hosts"));
        let plain = format!("get /a?b http/1.1; host: {}", listed.address);
        assert_eq!(listed.heard(), [&plain, "get /inside http/1.1; host: tunnel.test"]);
        assert_eq!(other.heard(), [""; 0]);
        let refusals = machine.audited("egress-refused");
        assert!(
            refusals.len() == 2 && refusals.iter().all(|it| it["destination"] == other.address)
        );
        assert_eq!(refusals[0]["correlationId"], machine.audited("launched")[0]["correlationId"]);

        let direct = format!(
            "import socket; print(socket.socket().connect_ex(('127.0.0.1', {})))",
            &listed.address[10..]
        );
        assert_eq!(machine.output_of("net", &["/usr/bin/python3", "-c", &direct]).await, "111\n");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_private_address_needs_its_capability_under_any_name() {
    let (machine, site) = (Machine::founder(), Site::at("127.0.0.1"));
    let names = ["127.0.0.1", "LOCALHOST", "0x7f.1", "[::ffff:127.0.0.1]"]
        .map(|it| site.address.replace("127.0.0.1", it));
    let names = names.each_ref().map(String::as_str);
    let answers =
        fetch(&machine, json!({"network-capabilities": ["internetClient"]}), &names).await;
    assert_eq!((statuses(&answers), site.heard().len()), (vec!["403"; 8], 0));
    let answers = fetch(
        &machine,
        json!({"network-capabilities": ["privateNetworkClientServer"]}),
        &names[..2],
    )
    .await;
    assert_eq!(answers, ["200 hello"; 4]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_upstream_proxy_gets_what_is_allowed_and_a_required_one_is_never_skipped() {
    let (machine, site, upstream) =
        (Machine::founder(), Site::at("127.0.0.2"), Site::at("127.0.0.1"));
    let profile = |mode, address: &str| {
        let proxy = json!({"mode": mode, "proxy-url": format!("http://{address}"), "credentials-reference": "proxy"});
        json!({"allowed-hosts": [site.address], "https-proxy-policy": proxy})
    };
    let file = machine.write("proxied.json", profile("required", &upstream.address));
    assert!(machine.exec(&file, "true").exits(125).stderr.contains("secret set proxy"));
    machine.exec(&machine.write("lax.json", profile("optional", &upstream.address)), "true").ok();
    machine.set_secret("proxy", "user:pw");

    for mode in ["required", "optional"] {
        let answers =
            fetch(&machine, profile(mode, &upstream.address), &[&site.address, "127.0.0.2:1"])
                .await;
        assert_eq!(statuses(&answers), ["200", "200", "403", "403"]);
        let (heard, at) = (upstream.heard(), &site.address);
        let rest = format!("http/1.1; host: {at}; proxy-authorization: basic dxnlcjpwdw==");
        assert_eq!(
            heard[..2],
            [format!("get http://{at}/a?b {rest}"), format!("connect {at} {rest}")]
        );
    }
    // Bound and not listening, so that no other test can take the port.
    let down = tokio::net::TcpSocket::new_v4().unwrap();
    down.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let down = down.local_addr().unwrap().to_string();
    assert_eq!(
        statuses(&fetch(&machine, profile("required", &down), &[&site.address]).await),
        ["502"; 2]
    );
    assert_eq!(site.heard(), [""; 0]);
    assert_eq!(
        fetch(&machine, profile("optional", &down), &[&site.address]).await,
        ["200 hello"; 2]
    );
}

#[test]
fn a_server_inside_the_sandbox_is_reached_through_the_proxy_too() {
    let (machine, site) = (Machine::new(), Site::at("127.0.0.1"));
    let profile = machine.write("net.json", json!({"allowed-hosts": [site.address]}));
    let script = format!(
        "const own = require('http').createServer((_, r) => r.end('own')).listen(0, '127.0.0.1', async () => {{
           for (const at of ['localhost:' + own.address().port, '{}']) console.log(await (await fetch('http://' + at)).text());
           process.exit();
         }})",
        site.address
    );
    let ran = machine.run(&["exec", "--trust-profile", &profile, "--", "node", "-e", &script]).ok();
    assert_eq!(ran.stdout, "own\nhello\n");
}

#[test]
fn a_redirect_takes_web_request_no_further_than_its_profile() {
    let (machine, other) = (Machine::founder(), Site::at("127.0.0.1"));
    let listed = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listed.local_addr().unwrap().to_string();
    let away = format!(
        "HTTP/1.1 302 Found\r\nlocation: http://{}/\r\ncontent-length: 0\r\n\r\n",
        other.address
    );
    std::thread::spawn(move || {
        let mut socket = listed.accept().unwrap().0;
        BufReader::new(&socket).lines().map_while(Result::ok).find(String::is_empty);
        socket.write_all(away.as_bytes()).unwrap();
    });
    machine.write("home/catalog/net.json", json!({"allowed-hosts": [address]}));
    let prompt = format!("/tool web_request {}", json!({"url": format!("http://{address}/")}));
    let agent = manifest(echo(), &[json!({"kind": "web"})]);
    let said = machine.run_agent(&agent, &["--trust-profile", "net", "-p", &prompt]).ok().stdout;
    assert!(
        said.contains(&format!("refuses {}", other.address)) && other.heard().is_empty(),
        "{said}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn past_a_thousand_refusals_the_rest_are_counted() {
    let machine = Machine::founder();
    fetch(&machine, json!({"allowed-hosts": ["127.0.0.2:1"]}), &["127.0.0.2:2"; 502]).await;
    eventually("the count is there", || machine.audited("egress-refused").len() == 1001);
    assert_eq!(machine.audited("egress-refused")[1000]["reason"], "4 more were refused");
}
