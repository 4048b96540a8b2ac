//! The proxy variables in a node's environment.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;

use serde_json::json;

use super::restartable::reserve_port;
use crate::support::*;

fn behind(variable: &'static str, port: u16) -> Machine {
    let mut machine = Machine::new();
    machine.env.push((variable, format!("http://127.0.0.1:{port}")));
    machine.up(&["--name", "laptop"]);
    machine
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_and_its_oauth_provider_on_loopback_are_reached_past_a_dead_proxy() {
    let (_reservation, dead) = reserve_port();
    for variable in ["HTTP_PROXY", "all_proxy"] {
        let (_server, url) = listening("guarded.py", &[]);
        let machine = behind(variable, dead);
        machine.add_server("far", json!({"kind": "oauth", "endpoint": url}), "unconfined");
        log_in(&machine, "far").await;
        get(&url.replace("/mcp", "/expire")).await;
        let mut client = machine.connect(&["far"]).greeted();
        let called = client.ask(&request(1, "tools/call", json!({"name": "whoami"})));
        assert_eq!(called["result"]["content"][0]["text"], "Bearer access-2 None");
    }
}

#[test]
fn any_other_server_is_asked_for_at_the_proxy() {
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    proxy.set_nonblocking(true).unwrap();
    let machine = behind("HTTP_PROXY", proxy.local_addr().unwrap().port());
    machine.add_server("far", json!({"endpoint": "http://mcp.invalid/mcp"}), "unconfined");
    let mut client = machine.connect(&["far"]);
    client.write(&format!("{}\n", initialize()));
    let mut accepted = None;
    eventually("the proxy is dialled", || {
        accepted = proxy.accept().ok();
        accepted.is_some()
    });
    let line = BufReader::new(accepted.unwrap().0).lines().next().unwrap().unwrap();
    assert_eq!(line, "POST http://mcp.invalid/mcp HTTP/1.1");
}
