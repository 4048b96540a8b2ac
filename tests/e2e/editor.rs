//! `outrigger acp`, driven by the real `acpx` and by a small client of the tests' own.

mod client;
mod questions;
mod sessions;
mod turns;

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

/// Runs `acpx ACPX_ARGS` in the machine's `work`, with `outrigger acp ARGS` as its agent. An example
/// of `acpx_args` is `["--approve-all", "exec", "Hello"]`.
///
/// `acpx` has the machine's temporary `HOME`. On a host, only its agent enters that host's network.
/// Both run as the test's own user, unless the machine is on a host.
pub(crate) fn acpx(machine: &Machine, args: &[&str], acpx_args: &[&str]) -> Ran {
    let agent = machine.command(&[&["acp"], args].concat());
    let words = [agent.get_program()].into_iter().chain(agent.get_args());
    let quoted = words.map(|word| format!("'{}'", word.to_str().unwrap().replace('\'', r"'\''")));
    let script = format!("exec {}", Vec::from_iter(quoted).join(" "));
    let mut command = Command::new(tool("agents/node_modules/.bin/acpx"));
    command.env_clear().envs(agent.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.current_dir(machine.path("work"));
    command.args(["--agent", &machine.write_script("acp-agent", &script)]).args(acpx_args);
    Running::start(&mut command).wait()
}

/// An agent whose file tools ask before each call.
fn guarded(model: Value) -> Value {
    manifest(model, &[json!({"kind": "filesystem", "approvalMode": {"kind": "always"}})])
}

fn write(name: &str) -> String {
    format!("/tool write_file {}", json!({"path": name, "content": "made"}))
}

#[test]
fn acpx_approves_and_refuses_an_edit_on_a_second_node() {
    let (laptop, worker) = Machine::pair();
    let file = worker.write("work/note.txt", "old words");
    let model = Model::calling(
        "edit_file",
        json!({"path": "note.txt", "old_text": "old", "new_text": "new"}),
    );
    let agent = laptop.write("agent.json", guarded(model.definition()));
    let args = [&agent, "--tools-on", "worker", "--cwd", &worker.text_path("work")];

    let refused = acpx(&laptop, &args, &["--deny-all", "exec", "Edit it"]);
    assert!(refused.stdout.contains("failed"), "{refused:#?}");
    assert_eq!(worker.read("work/note.txt"), "old words");

    let ran = acpx(&laptop, &args, &["--approve-all", "--format", "json", "exec", "Edit it"]).ok();
    assert_eq!(worker.read("work/note.txt"), "new words");
    let messages = values(&ran.stdout);
    let asked = messages.iter().find(|it| it["method"] == "session/request_permission").unwrap();
    let diff = json!({"type": "diff", "path": file, "oldText": "old", "newText": "new"});
    assert_eq!(asked["params"]["toolCall"]["content"][0], diff);
    assert!(messages.iter().any(|it| it["result"]["stopReason"] == "end_turn"), "{ran:#?}");
    eventually("the session stops", || laptop.session("state") == "stopped");
}

#[test]
fn acpx_starts_the_node_on_a_host_and_gets_an_answer() {
    let Some(lan) = Lan::new() else { return };
    let laptop = Machine::new().on(&lan.host());
    let ran = acpx(&laptop, &["echo"], &["--format", "quiet", "exec", "one two three"]).ok();
    assert_eq!(ran.stdout.trim(), "one two three");
}

#[test]
fn acpx_comes_back_to_a_session_that_the_terminal_has_used() {
    let model = Model::answering(|request| Reply::text(&request.said("user").join(" ")));
    let laptop = Machine::founder();
    let agent = laptop.write("agent.json", manifest(model.definition(), &[]));
    acpx(&laptop, &[&agent], &["sessions", "new"]).ok();
    laptop.run(&["send", &laptop.session("id"), "--wait", "terminal"]).ok();
    let ran = acpx(&laptop, &[&agent], &["--format", "quiet", "--ttl", "1", "prompt", "editor"]);
    acpx(&laptop, &[&agent], &["sessions", "close"]).ok();
    assert_eq!(ran.ok().stdout.trim(), "terminal editor");
    eventually("the session stops", || laptop.session("state") == "stopped");
}
