//! Commands that take long: their output while they run, and the background.

use serde_json::{Value, json};

use crate::support::*;

fn call(name: &str, arguments: Value) -> String {
    format!("/tool {name} {arguments}")
}

#[test]
fn a_commands_last_lines_are_shown_while_it_runs() {
    let laptop = Machine::founder();
    let command = r"printf 'old\n1%%\r%s%%\n' $((40 + 2)); until [ -e go ]; do sleep .1; done";
    let prompt = call("shell", json!({"command": command}));
    let mut run = laptop.start(&["run", "--model", "echo/echo", "--yes", "--json", "-p", &prompt]);
    run.expect(r#""message":"old\n42%""#);
    laptop.write("work/go", "");
    let turn = run.wait().ok().frames("turnCompleted").remove(0);
    assert_eq!(turn["finalText"], "old\n1%\r42%\n");
}

#[test]
fn all_of_a_slow_commands_output_is_printed_once_and_in_order() {
    let laptop = Machine::founder();
    let command = r"printf 'a\nb\xc3'; sleep 1; printf '\xa9\n'; sleep .3; seq 3; printf end";
    let ran =
        laptop.run(&["run", "--model", "echo/echo", "--yes", "-p", &shell_call(command)]).ok();
    assert!(ran.stderr.contains("│ a\n│ bé\n│ 1\n│ 2\n│ 3\n│ end\n← shell"), "{ran:?}");
}

#[test]
fn a_background_job_outlasts_its_turn_and_is_read_awaited_and_killed_with_no_approval() {
    let laptop = Machine::founder();
    let id = laptop.run(&["run", "--model", "echo/echo", "--detach", "--yes"]).ok().stdout;
    let id = id.trim();
    let say = |name, arguments| laptop.run(&["send", id, "--wait", &call(name, arguments)]).stdout;
    let start = |command: &str| say("shell", json!({"command": command, "background": true}));

    let first = start("until [ -e go ]; do sleep .1; done; echo built; exit 3");
    assert!(first.contains("as job 1."), "{first}");
    let second =
        start("until [ -e go ]; do sleep .1; done; echo serving; touch up; exec sleep 9871");
    assert!(second.contains("as job 2."), "{second}");
    laptop.run(&["approvals", id, "refuse"]).ok();
    assert!(start("true").contains("needs an approval"));

    assert_eq!(say("shell_job", json!({"job": 1})), "\n[It is still running.]\n");
    laptop.write("work/go", "");
    assert_eq!(
        say("shell_job", json!({"job": 1, "wait_seconds": 60})),
        "built\n\n[exit status: 3]\n"
    );
    assert!(say("shell_job", json!({"job": 1})).contains("no job 1. Those of this run are [2]"));

    let is_sleeping = || {
        let line =
            |pid| std::fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        descendants(laptop.pid()).into_iter().any(|pid| line(pid) == "sleep\09871\0")
    };
    eventually("it serves", is_sleeping);
    assert!(say("shell_job", json!({"job": 2})).starts_with("serving\n"));
    assert_eq!(say("shell_job", json!({"job": 2, "kill": true})), "\n[It was killed.]\n");
    eventually("it is gone", || !is_sleeping());
}
