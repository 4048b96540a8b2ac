//! `mcp serve`, from a plain HTTP client.

use reqwest::{Client, RequestBuilder, Response};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

fn http() -> Client {
    Client::builder().no_proxy().build().unwrap()
}

fn post(url: &str, body: impl ToString) -> RequestBuilder {
    http().post(url).header("content-type", "application/json").body(body.to_string())
}

fn post_modern(url: &str, body: &Value) -> RequestBuilder {
    post(url, body)
        .header("mcp-protocol-version", MODERN)
        .header("mcp-method", body["method"].as_str().unwrap())
}

async fn status(request: RequestBuilder) -> u16 {
    request.send().await.unwrap().status().as_u16()
}

/// The last message of a response of either kind.
async fn answer(request: RequestBuilder) -> String {
    let body = request.send().await.unwrap().text().await.unwrap();
    body.trim_end().lines().last().unwrap().trim_start_matches("data: ").into()
}

async fn session(url: &str) -> String {
    post(url, initialize()).send().await.unwrap().headers()["mcp-session-id"]
        .to_str()
        .unwrap()
        .into()
}

async fn listen(url: &str, session: &str) -> Response {
    http()
        .get(url)
        .header("mcp-session-id", session)
        .send()
        .await
        .unwrap()
        .error_for_status()
        .unwrap()
}

fn mirrored(flags: &[&str]) -> (Machine, Running, String) {
    let machine = Machine::founder();
    machine.add_server("mirror", mirror(), "read-only");
    machine.set_secret("token", "s3cret");
    let (front, url) = machine.serve(&[&["mirror"], flags].concat());
    (machine, front, url)
}

fn running(machine: &Machine) -> usize {
    machine.run(&["ps", "--json"]).ok().json().as_array().unwrap().len()
}

async fn until_logged(machine: &Machine, text: &str, times: usize) {
    let log = machine.path("home/logs/node.log");
    let (text, count) = (text.to_owned(), move |text: &str| {
        std::fs::read_to_string(&log).unwrap().matches(text).count()
    });
    tokio::task::spawn_blocking(move || eventually(&text, || count(&text) >= times)).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_foreign_host_or_origin_and_a_wrong_token_are_refused() {
    let (machine, _front, url) = mirrored(&["--token-secret", "token", "--allow-host", "mcp.test"]);
    let good = || post(&url, initialize()).bearer_auth("s3cret");
    for (request, expected) in [
        (post(&url, initialize()), 401),
        (post(&url, initialize()).bearer_auth("s3cre"), 401),
        (good().header("host", "evil.test"), 403),
        (good().header("origin", "http://evil.test"), 403),
        (good().header("origin", "http://localhost.evil.test"), 403),
        (good().header("origin", "null"), 403),
        (http().post(&url).bearer_auth("s3cret").body(initialize().to_string()), 415),
        (post(&url, "{").bearer_auth("s3cret"), 400),
        (post(&url, json!([initialize()])).bearer_auth("s3cret"), 400),
        (post(&url, request(1, "ping", json!({}))).bearer_auth("s3cret"), 400),
        (
            post(&url, request(1, "ping", json!({})))
                .bearer_auth("s3cret")
                .header("mcp-session-id", "x"),
            404,
        ),
        (good().header("host", "mcp.test").header("origin", "https://mcp.test"), 200),
    ] {
        let shown = format!("{request:?}");
        assert_eq!(status(request).await, expected, "{shown}");
    }
    assert_eq!(machine.audited("launched").len(), 1);
    let serve =
        |more: &[&str]| machine.run(&[&["mcp", "serve", "mirror", "--listen"], more].concat());
    serve(&["127.0.0.1:0"]).exits(2);
    serve(&["0.0.0.0:0", "--no-auth"]).fails(&["only on loopback"]);
    serve(&["127.0.0.1:0", "--token-secret", "absent"]).fails(&["secret set absent"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn two_clients_may_use_equal_ids_in_either_era() {
    let (machine, _front, url) = mirrored(&[]);
    let sessions = [session(&url).await, session(&url).await];
    let hold = |who: usize| json!({"who": who, "_meta": {"progressToken": "same"}});
    let in_session =
        |who: usize, body: Value| post(&url, body).header("mcp-session-id", &sessions[who]);
    let held = [
        in_session(0, request(u64::MAX, "x/hold", hold(0))),
        in_session(1, request(u64::MAX, "x/hold", hold(1))),
        post_modern(&url, &modern(u64::MAX, "x/hold", hold(2))),
        post_modern(&url, &modern(u64::MAX, "x/hold", hold(3))),
    ];
    let release = async {
        until_logged(&machine, "stderr: holding", 4).await;
        assert_eq!(status(in_session(0, request(u64::MAX, "x/echo", json!({})))).await, 400);
        answer(post_modern(&url, &modern(1, "x/release", json!({})))).await;
        answer(in_session(1, request(1, "x/release", json!({})))).await;
        answer(in_session(0, request(1, "x/release", json!({})))).await;
    };
    let answers = tokio::join!(futures::future::join_all(held.map(answer)), release).0;
    for (who, answer) in values(&answers.concat()).iter().enumerate() {
        assert_eq!((&answer["id"], &answer["params"]["who"]), (&json!(u64::MAX), &json!(who)));
    }
    assert_eq!(running(&machine), 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn messages_arrive_as_they_were_sent_in_either_era() {
    let (_machine, _front, url) = mirrored(&[]);
    let (session, meta) = (session(&url).await, modern(0, "", json!({}))["params"]["_meta"].take());
    for (method, text) in [("x/dribble", "日本語 🙂".into()), ("x/large", "é".repeat(5 << 20))]
    {
        let sent = format!(
            r#"{{"id":9007199254740993,"jsonrpc":"2.0","method":"{method}","params":{{"_meta":{meta},"f":1.0E+2}},"more":"{text}"}}"#
        );
        let modern =
            post(&url, &sent).header("mcp-protocol-version", MODERN).header("mcp-method", method);
        for request in [post(&url, &sent).header("mcp-session-id", &session), modern] {
            assert!(answer(request).await == sent.replace("\"method\"", "\"result\""), "{method}");
        }
    }
    let pretty = format!("{:#}", request(1, "x/echo", json!({"text": "a\nb"})));
    let echoed = answer(post(&url, pretty).header("mcp-session-id", &session)).await;
    assert_eq!(values(&echoed)[0]["params"]["text"], "a\nb");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_leaves_drops_off_or_idles_loses_its_server_and_one_that_listens_keeps_it() {
    let (machine, mut front, url) = mirrored(&["--idle", "3s"]);
    let ping = |session: &str| {
        status(post(&url, request(1, "ping", json!({}))).header("mcp-session-id", session))
    };
    let staying = session(&url).await;
    let _stream = listen(&url, &staying).await;
    let leaving = session(&url).await;
    assert_eq!(status(http().delete(&url).header("mcp-session-id", &leaving)).await, 200);
    assert_eq!(running(&machine), 1);

    let (idle, dropped) = (session(&url).await, session(&url).await);
    drop(listen(&url, &dropped).await);
    eventually("both are reaped", || running(&machine) == 1);
    assert_eq!(
        [ping(&leaving).await, ping(&idle).await, ping(&dropped).await, ping(&staying).await],
        [404, 404, 404, 200]
    );

    front.signal(Signal::TERM);
    front.wait().ok();
    assert_eq!(descendants(machine.pid()), [0; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_whose_stream_has_closed_is_reaped_long_before_it_would_be_idle() {
    let (machine, _front, url) = mirrored(&[]);
    drop(listen(&url, &session(&url).await).await);
    eventually("it is reaped", || descendants(machine.pid()).is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn closing_a_response_cancels_and_a_crash_answers_everyone_and_is_recovered_from() {
    let (machine, front, url) = mirrored(&[]);
    let hold = || answer(post_modern(&url, &modern("mine", "x/hold", json!({}))));
    tokio::select! {
        _ = hold() => panic!("it was not held"),
        () = until_logged(&machine, "holding 1", 1) => {}
    }
    until_logged(&machine, r#"\"requestId\":1}"#, 1).await;

    let crash = async {
        until_logged(&machine, "holding 2", 1).await;
        answer(post_modern(&url, &modern("mine", "x/crash", json!({})))).await
    };
    let (first, second) = tokio::join!(hold(), crash);
    for answer in values(&(first + &second)) {
        assert_eq!(answer["id"], "mine");
        assert_error(&answer["error"]["data"], "unavailable", "tool");
    }
    assert!(
        answer(post_modern(&url, &modern(1, "x/echo", json!({}))))
            .await
            .contains(r#""result":"x/echo""#)
    );
    drop(front);
    eventually("a killed front's server is gone", || descendants(machine.pid()).is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_that_nobody_reads_does_not_keep_an_answer_back() {
    let (_machine, _front, url) = mirrored(&[]);
    let session = session(&url).await;
    let _unread = listen(&url, &session).await;
    let chatter = post(&url, request(1, "x/chatter", json!({}))).header("mcp-session-id", &session);
    assert!(answer(chatter).await.contains(r#""result":"x/chatter""#));
}

#[tokio::test(flavor = "multi_thread")]
async fn at_the_limit_an_idle_session_gives_way_and_a_busy_one_does_not() {
    let machine = Machine::founder();
    machine.add_server("echo", stdio("sed", &["-u", "s/method/result/"]), "unconfined");
    let (_front, url) = machine.serve(&["echo"]);
    let (idle, mut streams) = (session(&url).await, Vec::new());
    for _ in 0..64 {
        streams.push(listen(&url, &session(&url).await).await);
    }
    assert_eq!(status(http().get(&url).header("mcp-session-id", idle)).await, 404);
    let refused = values(&answer(post(&url, initialize())).await).remove(0);
    assert_error(&refused["error"]["data"], "limit-exceeded", "tool");
    assert_eq!(running(&machine), 64);
}
