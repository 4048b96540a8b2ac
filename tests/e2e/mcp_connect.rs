//! `mcp connect`, to a contained server on another machine.

use outrigger_wire::limits;
use serde_json::{Value, json};

use crate::support::*;

fn mirrored() -> (Machine, Machine, Running) {
    let (laptop, worker) = Machine::pair();
    worker.add_server("mirror", mirror(), "read-only");
    let client = laptop.connect(&["mirror", "--on", "worker"]);
    (laptop, worker, client)
}

/// Sends two requests that the server keeps, and waits until it has them.
fn hold_two(client: &mut Running) {
    client.write("[{\"jsonrpc\":\"2.0\",\"id\":18446744073709551615,\"method\":\"x/hold\"}]\n");
    client.write(&format!("{}\n", request("two", "x/hold", json!({}))));
    client.ask(&request(3, "x/echo", json!({})));
}

#[test]
fn messages_arrive_as_they_were_sent() {
    let (_laptop, worker, mut client) = mirrored();
    let large = "é".repeat(5 << 20);
    for line in [
        r#"{"jsonrpc":"2.0","id":9223372036854775807,"method":"x/unknown","params":{"n":-9007199254740993,"f":1.0E+2},"more":[]}"#.into(),
        r#"{"method":"x/dribble","id":"é","jsonrpc":"2.0","text":"日本語 🙂 \ud83d\ude42"}"#.into(),
        r#"{"jsonrpc":"2.0","id":1.50e+1,"method":"x/flood"}"#.into(),
        format!(r#"{{"jsonrpc":"2.0","id":4,"method":"x/large","params":"{large}"}}"#),
    ] {
        client.write(&format!("{line}\n"));
        assert!(client.line() == line.replace("\"method\"", "\"result\""), "{line:.200}");
    }
    assert_eq!(client.wait().ok().stdout, "");
    assert_eq!(descendants(worker.pid()), [0; 0]);
}

#[test]
fn sampling_and_elicitation_cross_in_both_directions() {
    let (laptop, worker) = Machine::pair();
    worker.add_fixture();
    let mut client = laptop.connect(&["fixture", "--on", "worker"]).greeted();
    let sampled =
        json!({"role": "assistant", "model": "m", "content": {"type": "text", "text": "marker"}});
    let filled = json!({"action": "accept", "content": {"username": "marker", "email": "e"}});
    for (tool, argument, method, result) in [
        ("test_sampling", "prompt", "sampling/createMessage", sampled),
        ("test_elicitation", "message", "elicitation/create", filled),
    ] {
        let asked = client.ask(&request(
            tool,
            "tools/call",
            json!({"name": tool, "arguments": {argument: "Hi"}}),
        ));
        assert_eq!(asked["method"], method);
        let answer = client.ask(&json!({"jsonrpc": "2.0", "id": asked["id"], "result": result}));
        assert!(
            answer["id"] == tool && answer["result"].to_string().contains("marker"),
            "{answer}"
        );
    }
}

#[test]
fn every_request_gets_one_answer_at_a_crash_an_endless_line_or_a_lost_link() {
    for (fault, code) in
        [("x/crash", "unavailable"), ("x/endless", "limit-exceeded"), ("", "unavailable")]
    {
        let (_laptop, mut worker, mut client) = mirrored();
        hold_two(&mut client);
        match fault {
            "" => worker.node = None,
            _ => client.write(&format!("{}\n", json!({"jsonrpc": "2.0", "method": fault}))),
        }
        let answers = [client.message(), client.message()];
        assert_eq!(json!(answers.each_ref().map(|it| &it["id"])), json!(["two", u64::MAX]));
        for answer in &answers {
            assert_error(&answer["error"]["data"], code, "tool");
        }
        assert_eq!(client.wait().fails(&[code]).stdout, "");
    }
}

#[test]
fn an_oversized_request_is_answered_and_the_next_one_is_carried() {
    let (_laptop, _worker, mut client) = mirrored();
    let text = "x".repeat(limits::MCP_MESSAGE_BYTES + 100_000);
    client.write(&format!(
        "{{\"method\":\"x/large\",\"params\":\"{text}\",\"jsonrpc\":\"2.0\",\"id\":7}}\n"
    ));
    let answer = client.message();
    assert_eq!(
        (&answer["id"], &answer["error"]["data"]["code"]),
        (&json!(7), &json!("limit-exceeded"))
    );
    client.write(&request(8, "x/echo", json!({})).to_string());
    assert_eq!(client.wait().ok().json()["id"], 8);
}

#[test]
fn a_profile_must_be_named_and_the_entrys_own_rules_hold() {
    let machine = Machine::founder();
    machine.write(
        "home/catalog/bare.json",
        json!({"serverName": "bare", "connection": mirror(), "allowedTools": ["read"]}),
    );
    machine.connect(&["bare"]).wait().fails(&["trust-profile-missing", "--trust-profile"]);
    machine.connect(&["absent"]).wait().fails(&["not-found"]);
    assert!(machine.audited("launched").is_empty());

    let mut client = machine.connect(&["bare", "--trust-profile", "unconfined"]);
    let mut call =
        |name| -> Value { client.ask(&request(u64::MAX, "tools/call", json!({"name": name}))) };
    assert_eq!(call("read")["result"], "tools/call");
    let refused = call("write");
    assert!(refused["result"]["isError"] == true && refused["id"] == u64::MAX);

    let mut client = machine.connect(&["bare", "--trust-profile", "no-tool"]);
    let refused = client.ask(&modern(1, "tools/call", json!({"name": "read"})));
    assert!(refused["result"]["isError"] == true && refused["result"]["resultType"] == "complete");
}

#[test]
fn another_machine_keeps_one_folder_for_a_server() {
    let (laptop, worker) = Machine::pair();
    let script = r#"echo >> runs; echo "{\"jsonrpc\":\"2.0\",\"runs\":$(wc -l < runs)}"; cat"#;
    worker.add_server("counter", stdio("sh", &["-c", script]), "workspace");
    for runs in [1, 2] {
        assert_eq!(laptop.connect(&["counter", "--on", "worker"]).message()["runs"], runs);
    }
}

/// The other tests give it pipes.
#[test]
fn a_client_may_give_a_socket_or_files() {
    use std::io::{BufRead, BufReader, Write};
    use std::os::fd::OwnedFd;

    let (laptop, worker) = Machine::pair();
    worker.add_server("mirror", mirror(), "read-only");
    let connect = || laptop.command(&["mcp", "connect", "mirror", "--on", "worker"]);
    let asked = format!("{}\n", request(1, "x/echo", json!({"text": "x".repeat(1 << 20)})));
    let answer = asked.replace("\"method\"", "\"result\"");

    let (mut ours, theirs) = std::os::unix::net::UnixStream::pair().unwrap();
    let end = || OwnedFd::from(theirs.try_clone().unwrap());
    let mut child = connect().stdin(end()).stdout(end()).spawn().unwrap();
    drop(theirs);
    ours.write_all(asked.as_bytes()).unwrap();
    let mut heard = String::new();
    BufReader::new(ours).read_line(&mut heard).unwrap();
    assert!(child.wait().unwrap().success() && heard == answer, "{heard:.200}");

    let input = std::fs::File::open(laptop.write("asked", asked)).unwrap();
    let output = std::fs::File::create(laptop.path("heard")).unwrap();
    assert!(connect().stdin(input).stdout(output).status().unwrap().success());
    assert!(laptop.read("heard") == answer);
}
