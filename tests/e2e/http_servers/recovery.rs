//! Servers that restart, lose their sessions or break their connections.

use std::process::Command;

use serde_json::{Value, json};

use super::restartable::{Restartable, reserve_port};
use crate::support::*;

const MAY_HAVE_ACTED: &str = "may have acted";
const DID_NOT_RUN: &str = "did not run";
const TOOLS_CHANGED: &str = "notifications/tools/list_changed";

fn machine_with(url: &str) -> Machine {
    let machine = Machine::founder();
    machine.add_server("far", json!({"endpoint": url}), "unconfined");
    machine
}

fn arguments(tool: &str, tag: &str) -> Value {
    json!({"name": tool, "arguments": {"tag": tag}})
}

/// A call whose id is its tag, which the server notes and gives back.
fn tagged(tool: &str, tag: &str) -> Value {
    request(tag, "tools/call", arguments(tool, tag))
}

/// The next message that is no notification.
fn next_with_id(client: &mut Running) -> Value {
    std::iter::repeat_with(|| client.message()).find(|it| it.get("id").is_some()).unwrap()
}

/// Sends a request, and asserts that nothing but notifications comes before its answer.
#[track_caller]
fn answer(client: &mut Running, request: &Value) -> Value {
    client.write(&format!("{request}\n"));
    let answer = next_with_id(client);
    assert_eq!(answer["id"], request["id"], "{answer}");
    answer
}

/// A result's text, or an error's message.
fn text(answer: &Value) -> String {
    let text = answer["result"]["content"][0]["text"].as_str();
    text.or(answer["error"]["message"].as_str()).unwrap().into()
}

/// Restarts the server between calls, during one and around one. `call` takes a tool and a tag.
async fn outlasts_restarts(
    server: &mut Restartable,
    mut call: impl AsyncFnMut(&str, &str) -> String,
) {
    assert_eq!(call("run", "first").await, "first");
    server.restart();
    assert_eq!(call("run", "restarted").await, "restarted");

    let broken = call("crash", "crash").await;
    assert!(broken.contains(MAY_HAVE_ACTED), "{broken}");
    server.kill();
    let unsent = call("run", "down").await;
    assert!(unsent.contains(DID_NOT_RUN), "{unsent}");
    server.restart();
    assert_eq!(call("run", "back").await, "back");

    let broken = call("reset", "reset").await;
    assert!(broken.contains(MAY_HAVE_ACTED), "{broken}");
    assert_eq!(call("run", "last").await, "last");
    assert_eq!(server.noted("call"), ["first", "restarted", "crash", "back", "reset", "last"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn connect_outlasts_restarts_and_runs_no_call_twice() {
    for transport in ["http", "json", "401", "sse"] {
        let mut server = Restartable::new(transport);
        let machine = machine_with(&server.url);
        let mut client = machine.connect(&["far"]).greeted();
        outlasts_restarts(&mut server, async |tool, tag| {
            text(&answer(&mut client, &tagged(tool, tag)))
        })
        .await;
        client.wait().ok();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_with_no_session_outlasts_restarts_and_runs_no_call_twice() {
    let mut server = Restartable::new("http");
    let machine = machine_with(&server.url);
    let mut client = machine.connect(&["far"]);
    outlasts_restarts(&mut server, async |tool, tag| {
        text(&answer(&mut client, &modern(tag, "tools/call", arguments(tool, tag))))
    })
    .await;
    assert_eq!(server.noted("initialize").len(), 0);
    client.wait().ok();
}

#[tokio::test(flavor = "multi_thread")]
async fn serve_keeps_its_clients_session_through_restarts_and_runs_no_call_twice() {
    for transport in ["http", "sse"] {
        let mut server = Restartable::new(transport);
        let machine = machine_with(&server.url);
        let (_front, url) = machine.serve(&["far"]);
        let session = post(&url, None, &initialize()).await.0;
        let initialized = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
        post(&url, session.as_deref(), &initialized).await;
        outlasts_restarts(&mut server, async |tool, tag| {
            text(&post(&url, session.as_deref(), &tagged(tool, tag)).await.1)
        })
        .await;
    }
}

/// Posts to `mcp serve`. Gives the response's session id, and its last message.
async fn post(url: &str, session: Option<&str>, message: &Value) -> (Option<String>, Value) {
    let mut request = reqwest::Client::builder().no_proxy().build().unwrap().post(url);
    if let Some(session) = session {
        request = request.header("mcp-session-id", session);
    }
    let response = request.json(message).send().await.unwrap().error_for_status().unwrap();
    let session = response.headers().get("mcp-session-id").map(|it| it.to_str().unwrap().into());
    let body = response.text().await.unwrap();
    let last = body.trim_end().lines().last().unwrap_or("null").trim_start_matches("data: ");
    (session, serde_json::from_str(last).unwrap())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_session_outlasts_restarts_with_one_launch_and_runs_no_call_twice() {
    for transport in ["http", "sse"] {
        let mut server = Restartable::new(transport);
        let machine = Machine::founder();
        let connection = json!({"kind": "Anonymous", "endpoint": server.url});
        let far = json!({"kind": "mcp", "serverName": "far", "connection": connection});
        let (_client, mut viewer) = machine.open(&manifest(echo(), &[far])).await;
        outlasts_restarts(&mut server, async |tool, tag| {
            call(&mut viewer, tool, json!({"tag": tag})).await
        })
        .await;
        assert_eq!(machine.audited("dialled").len(), 1);
    }
}

#[test]
fn requests_that_meet_a_lost_session_together_share_one_handshake() {
    let mut server = Restartable::new("http");
    let machine = machine_with(&server.url);
    let mut client = machine.connect(&["far"]).greeted();
    server.wait_for_streams(1);
    server.restart();
    let tags = ["a", "b", "c", "d", "e", "f", "g", "h"];
    client.write(&tags.map(|tag| format!("{}\n", tagged("run", tag))).concat());
    let mut answers = tags.map(|_| text(&next_with_id(&mut client)));
    answers.sort();
    assert_eq!(answers, tags);
    assert_eq!(server.noted("call").len(), tags.len());
    assert_eq!(server.noted("initialize").len(), 2);
    assert_eq!(server.noted("notifications/initialized").len(), 2);
}

#[test]
fn a_client_that_only_listens_gets_its_level_and_subscriptions_back_and_hears_of_changes() {
    for transport in ["http", "sse"] {
        let mut server = Restartable::new(transport);
        let machine = machine_with(&server.url);
        let mut client = machine.connect(&["far"]).greeted();
        for (method, params) in [
            ("logging/setLevel", json!({"level": "debug"})),
            ("logging/setLevel", json!({"level": "error"})),
            ("resources/subscribe", json!({"uri": "test://kept"})),
            ("resources/subscribe", json!({"uri": "test://dropped"})),
            ("resources/unsubscribe", json!({"uri": "test://dropped"})),
        ] {
            assert_eq!(answer(&mut client, &request(1, method, params))["result"], json!({}));
        }
        server.wait_for_streams(1);
        server.kill();
        // Neither of these can be delivered.
        let roots = json!({"jsonrpc": "2.0", "method": "notifications/roots/list_changed"});
        client.write(&format!("{roots}\n{}\n", json!({"jsonrpc": "2.0", "id": 9, "result": {}})));
        server.restart();

        assert_eq!(client.message()["method"], TOOLS_CHANGED);
        let updated = client.message();
        assert_eq!(updated["method"], "notifications/resources/updated");
        assert_eq!(updated["params"]["uri"], "test://kept");
        assert_eq!(server.noted("level"), ["debug", "error", "error"]);
        assert_eq!(server.noted("subscribe"), ["test://kept", "test://dropped", "test://kept"]);
        server.wait_for_streams(2);
        hears_an_announcement(&mut client);
    }
}

/// The server sends this one on its GET stream.
fn hears_an_announcement(client: &mut Running) {
    client.write(&format!("{}\n", tagged("announce", "announce")));
    while client.message()["method"] != "notifications/prompts/list_changed" {}
}

#[test]
fn a_reset_stream_is_opened_again_in_the_same_session() {
    let server = Restartable::new("http");
    let machine = machine_with(&server.url);
    let mut client = machine.connect(&["far"]).greeted();
    server.wait_for_streams(1);
    let error = answer(&mut client, &tagged("reset", "reset"))["error"]["data"].take();
    assert_error(&error, "unavailable", "tool");
    assert_eq!(error["retryable"], false);
    server.wait_for_streams(2);
    hears_an_announcement(&mut client);
    assert_eq!(server.noted("initialize").len(), 1);
}

#[test]
fn a_subscription_with_no_session_goes_on_after_a_restart_with_one_acknowledgement() {
    let mut server = Restartable::new("http");
    let machine = machine_with(&server.url);
    let mut client = machine.connect(&["far"]);
    let filter = json!({"notifications": {"toolsListChanged": true, "promptsListChanged": true}});
    let acknowledged = client.ask(&modern("listen", "subscriptions/listen", filter));
    assert_eq!(acknowledged["method"], "notifications/subscriptions/acknowledged");
    server.restart();
    for method in [TOOLS_CHANGED, "notifications/prompts/list_changed"] {
        let changed = client.message();
        assert_eq!(changed["method"], method);
        assert_eq!(changed["params"]["_meta"]["io.modelcontextprotocol/subscriptionId"], "listen");
    }
    client.write(&format!("{}\n", modern(1, "tools/call", arguments("announce", "announce"))));
    while client.message()["params"]["_meta"]["io.modelcontextprotocol/subscriptionId"] != "listen"
    {
    }
}

#[test]
fn a_connection_that_went_stale_unseen_fails_no_call() {
    let server = Restartable::new("json");
    let machine = machine_with(&server.url);
    let mut client = machine.connect(&["far"]).greeted();
    server.wait_for_streams(1);
    for (tool, tag) in [("go_stale", "stale"), ("run", "next")] {
        assert_eq!(text(&answer(&mut client, &tagged(tool, tag))), tag);
    }
}

#[test]
fn a_server_that_refuses_every_session_costs_each_request_one_handshake_and_an_error() {
    for transport in ["http", "sse"] {
        let server = Restartable::new(transport);
        let machine = machine_with(&server.url);
        let mut client = machine.connect(&["far"]).greeted();
        answer(&mut client, &tagged("refuse", "refuse"));
        let refused = text(&answer(&mut client, &tagged("run", "refused")));
        assert!(refused.contains(DID_NOT_RUN), "{refused}");
        // Another announcement would have a client list the tools again, and so on for ever.
        let listed = client.ask(&request(1, "tools/list", json!({})));
        assert_error(&listed["error"]["data"], "unavailable", "tool");
        assert_eq!(server.noted("initialize").len(), 3);
        assert_eq!(server.noted("call"), ["refuse"]);
        client.wait().ok();
    }
}

#[test]
fn a_late_answer_to_a_dead_servers_question_is_not_taken_for_the_new_ones() {
    let mut server = Restartable::new("http");
    let machine = machine_with(&server.url);
    let mut client = machine.connect(&["far"]).greeted();
    server.wait_for_streams(1);
    let old = client.ask(&tagged("ask", "old"));
    assert_eq!(old["method"], "elicitation/create");
    server.restart();
    assert!(text(&client.message()).contains(MAY_HAVE_ACTED));
    let withdrawn = client.message();
    assert_eq!(withdrawn["method"], "notifications/cancelled");
    assert_eq!(withdrawn["params"]["requestId"], old["id"]);

    client.write(&format!("{}\n", tagged("ask", "new")));
    let new = next_with_id(&mut client);
    for (question, action) in [(old, "accept"), (new, "decline")] {
        let result = json!({"action": action, "content": {}});
        let response = json!({"jsonrpc": "2.0", "id": question["id"], "result": result});
        client.write(&format!("{response}\n"));
    }
    assert_eq!(text(&next_with_id(&mut client)), "decline");
}

/// The TypeScript reference server, which answers 400 for an unknown session.
fn everything(port: u16) -> Running {
    let source = "npm/node_modules/@modelcontextprotocol/server-everything/dist/transports/streamableHttp.js";
    // By itself it would listen on every interface.
    let on_loopback = "const { prototype } = require('net').Server, { listen } = prototype;
        prototype.listen = function (port) {
            return listen.call(this, port, '127.0.0.1', () => console.log('listening'));
        };
        import(process.argv[1]);";
    let mut command = Command::new(tool("conda/bin/node"));
    command.env_clear().env("PORT", port.to_string()).args(["-e", on_loopback]).arg(tool(source));
    let mut server = Running::start(&mut command);
    server.expect("listening");
    server
}

#[test]
fn a_400_for_an_unknown_session_is_taken_like_a_404() {
    let (_reservation, port) = reserve_port();
    let server = everything(port);
    let machine = machine_with(&format!("http://127.0.0.1:{port}/mcp"));
    let mut client = machine.connect(&["far"]);
    // With no `notifications/initialized` there is no GET stream, so it is the call that is refused.
    assert!(answer(&mut client, &initialize())["result"].is_object());
    drop(server);
    let _server = everything(port);
    let echo = request(1, "tools/call", json!({"name": "echo", "arguments": {"message": "again"}}));
    assert_eq!(text(&answer(&mut client, &echo)), "Echo: again");
}

#[test]
fn a_server_that_is_down_at_the_first_initialize_fails_the_launch() {
    let (_reservation, port) = reserve_port();
    let machine = machine_with(&format!("http://127.0.0.1:{port}/mcp"));
    let mut client = machine.connect(&["far"]);
    assert_error(&client.ask(&initialize())["error"]["data"], "unavailable", "tool");
    client.wait().fails(&["cannot be reached"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn connect_and_serve_pass_a_servers_instructions_on_unchanged() {
    let expected = "Call \"run\" first.\n\tThen wait: ünïcödé </b>";
    for transport in ["http", "sse"] {
        let server = Restartable::new(transport);
        let machine = machine_with(&server.url);
        assert_eq!(
            machine.connect(&["far"]).ask(&initialize())["result"]["instructions"],
            expected
        );
        let (_front, url) = machine.serve(&["far"]);
        assert_eq!(post(&url, None, &initialize()).await.1["result"]["instructions"], expected);
    }
}
