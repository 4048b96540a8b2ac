//! Servers that are reached over HTTP, in both transports and both eras.

mod proxies;
mod recovery;
mod restartable;

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::support::*;

fn remote(url: &str, transport: &str) -> Value {
    json!({"kind": "mcp", "serverName": "far", "connection": {"kind": "Anonymous", "endpoint": url}, "type": transport, "executor": "far"})
}

#[test]
fn under_a_containing_profile_neither_transport_is_ever_dialled() {
    let (laptop, worker) = Machine::pair();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    for transport in ["streamable", "sse", "auto"] {
        let agent = manifest(echo(), &[remote(&url, transport)]);
        let ran = laptop
            .run_agent(&agent, &["--trust-profile", "workspace-online", "--json", "-p", "Hi"])
            .exits(1);
        assert_error(&ran.error(), "unsupported-policy", "launch");
    }
    worker.add_server("far", json!({"endpoint": url}), "read-only");
    laptop
        .connect(&["far", "--on", "worker", "--trust-profile", "unconfined"])
        .wait()
        .fails(&["unsupported-policy"]);
    assert_eq!(listener.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[test]
fn otherwise_the_bound_machine_dials_them() {
    let (laptop, worker) = Machine::pair();
    let ((_new, streamable), (_old, sse)) =
        (listening("conformance", &["http"]), listening("conformance", &["sse"]));
    for (url, transport) in
        [(&streamable, "streamable"), (&streamable, "auto"), (&sse, "sse"), (&sse, "auto")]
    {
        let ran = laptop
            .run_agent(
                &manifest(echo(), &[remote(url, transport)]),
                &["-p", "/tool test_simple_text {}"],
            )
            .ok();
        assert!(ran.stdout == "Plain words\n" && ran.stderr.contains("not a process"), "{ran:#?}");
    }
    laptop
        .run_agent(&manifest(echo(), &[remote(&sse, "streamable")]), &["-p", "Hi"])
        .fails(&["launch-failed"]);
    assert_eq!((worker.audited("dialled").len(), laptop.audited("dialled").len()), (5, 0));
}

#[test]
fn a_servers_requests_and_news_arrive_over_either_transport_and_its_loss_is_an_answer() {
    let machine = Machine::founder();
    for mode in ["http", "sse"] {
        let (server, url) = listening("conformance", &[mode]);
        machine.add_server("far", json!({"endpoint": url}), "unconfined");
        let mut client = machine.connect(&["far"]).greeted();
        let sample = request(
            1,
            "tools/call",
            json!({"name": "test_sampling", "arguments": {"prompt": "Hi"}}),
        );
        let result = json!({"role": "assistant", "model": "m", "content": {"type": "text", "text": "marker"}});
        let asked = client.ask(&sample);
        assert!(
            client
                .ask(&json!({"jsonrpc": "2.0", "id": asked["id"], "result": result}))
                .to_string()
                .contains("marker")
        );

        let first =
            client.ask(&request(2, "tools/call", json!({"name": "test_trigger_tool_change"})));
        let both = [first, client.message()];
        assert!(
            both.iter().any(|it| it["method"] == "notifications/tools/list_changed"),
            "{both:?}"
        );

        assert_eq!(client.ask(&sample)["method"], "sampling/createMessage");
        drop(server);
        assert_error(&client.message()["error"]["data"], "unavailable", "tool");
    }
}

#[test]
fn a_request_with_no_session_gets_the_headers_that_its_server_demands() {
    let (machine, (_server, url)) = (Machine::founder(), listening("conformance", &["http"]));
    machine.add_server("far", json!({"endpoint": url}), "unconfined");
    let mut client = machine.connect(&["far"]);
    assert!(client.ask(&modern(1, "tools/list", json!({})))["result"]["tools"].is_array());
    let called = client.ask(&modern(
        2,
        "tools/call",
        json!({"name": "test_header_parameter", "arguments": {"region": " Tromsø"}}),
    ));
    assert!(called["result"].to_string().contains("Troms"), "{called}");
    assert_eq!(client.ask(&modern(3, "x/unknown", json!({})))["error"]["code"], -32601);
}

#[test]
fn a_key_is_the_dialling_machines_own_and_goes_to_no_other_origin() {
    let ((laptop, worker), (_server, url)) = (Machine::pair(), listening("guarded.py", &[]));
    let connection = |url: &str| json!({"kind": "key", "endpoint": url, "apiKey": "${SECRET:key}", "headers": {"X-Team": "${SECRET:team}"}});
    worker.add_server("far", connection(&url), "unconfined");
    let connect = || laptop.connect(&["far", "--on", "worker"]);
    laptop.set_secret("key", "static-key");
    worker.set_secret("team", "blue");
    connect().wait().fails(&["`worker` has no secret `key`"]);
    worker.set_secret("key", "wrong");
    assert_error(&connect().ask(&initialize())["error"]["data"], "unauthorized", "tool");

    worker.set_secret("key", "static-key");
    let mut client = connect().greeted();
    let failed = client.ask(&request(1, "x/fail", json!({}))).to_string();
    assert!(failed.contains("HTTP status 500") && !failed.contains("private"), "{failed}");
    assert_eq!(
        client.ask(&request(2, "tools/call", json!({"name": "whoami"})))["result"]["content"][0]["text"],
        "Bearer static-key blue"
    );

    worker.add_server("far", connection(&url.replace("/mcp", "/away")), "unconfined");
    assert!(connect().ask(&initialize()).to_string().contains("HTTP status 307"));
}

#[test]
fn an_answer_is_fetched_after_its_stream_has_closed_and_a_refused_call_leaves_the_server_usable() {
    let (machine, (_server, url)) = (Machine::founder(), listening("guarded.py", &[]));
    machine.add_server(
        "far",
        json!({"kind": "key", "endpoint": url, "apiKey": "static-key"}),
        "unconfined",
    );
    let mut client = machine.connect(&["far"]).greeted();
    assert_eq!(
        client.ask(&request(7, "x/later", json!({}))),
        json!({"jsonrpc": "2.0", "id": 7, "result": {}})
    );
    assert_error(
        &client.ask(&request(8, "x/forget", json!({})))["error"]["data"],
        "unavailable",
        "tool",
    );
    assert!(client.ask(&request(9, "tools/list", json!({})))["result"].is_object());
    client.wait().ok();
}
