//! The log on standard error.

use rustix::process::Signal;

use super::*;

/// What a node wrote to standard error while a traced command made a tool say something odd.
fn said_with(flags: &[&str]) -> (Machine, String) {
    let mut laptop = Machine::new();
    laptop.up(flags);
    laptop.env.push(("TRACEPARENT", traceparent()));
    let script = r"printf 'LAST\033[2J\rWORDS\n' >&2";
    let noisy =
        json!({"kind": "mcp", "serverName": "noisy", "connection": stdio("sh", &["-c", script])});
    laptop.run_agent(&manifest(echo(), &[noisy]), &["-p", "Hi"]).fails(&["`noisy`"]);
    let mut node = laptop.node.take().unwrap();
    node.signal(Signal::TERM);
    let said = node.wait().ok().stderr;
    (laptop, said)
}

#[test]
fn as_json_it_is_the_private_log_and_its_lines_carry_their_trace() {
    let (laptop, said) = said_with(&["--log-format", "json"]);
    let lines: Vec<Value> = said.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines.len(), laptop.read("home/logs/node.log").lines().count());
    let line = |message| lines.iter().find(|line| line["message"] == message).unwrap();
    assert_has(
        line("launched `noisy`"),
        &json!({"level": "INFO", "trace_id": TRACE, "span_id": SPAN}),
    );
    assert_eq!(line("node is down")["trace_id"], Value::Null);
    assert!(laptop.run(&["logs", TRACE]).ok().stdout.contains("launched `noisy`"));
}

#[test]
fn as_text_each_entry_is_one_line_with_no_control_character() {
    let (laptop, said) = said_with(&["--log-format", "text"]);
    assert_eq!(said.lines().count(), laptop.read("home/logs/node.log").lines().count());
    assert!(said.contains("LAST") && !said.contains(['\u{1b}', '\r']), "{said}");
    assert!(said.lines().any(|line| line.contains("launched `noisy`") && line.contains(TRACE)));
}

#[test]
fn unasked_it_stays_in_its_file() {
    assert_eq!(said_with(&[]).1, "");
}
