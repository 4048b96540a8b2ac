//! Runs the `console` blocks of the tutorial in one shell, and compares what they print.

use std::fs;

use serde_json::json;

use super::{bash, checkout};
use crate::support::*;

/// The model server and the home folder that the page shows.
const ENDPOINT: &str = "http://localhost:8080";
const HOME: &str = "/home/ada";
/// Printed after each command, to tell their outputs apart.
const SEPARATOR: &str = "--- end of output ---";

struct Step {
    command: String,
    output: String,
}

/// A command starts with `$ `, and goes on in the next line after a backslash.
fn steps(page: &str) -> Vec<Step> {
    let blocks = page.split("```").filter_map(|block| block.strip_prefix("console\n"));
    let mut steps: Vec<Step> = Vec::new();
    for line in blocks.flat_map(|block| block.split_inclusive('\n')) {
        if let Some(command) = line.strip_prefix("$ ") {
            steps.push(Step { command: command.into(), output: String::new() });
            continue;
        }
        let step = steps.last_mut().unwrap();
        if step.command.ends_with("\\\n") {
            step.command += line;
        } else {
            step.output += line;
        }
    }
    steps
}

/// A line without what differs between runs: ids, tokens, ports and the widths of columns.
fn masked(line: &str) -> String {
    let line = line.split_whitespace().collect::<Vec<_>>().join(" ");
    let is_boundary = |c: char| !c.is_ascii_alphanumeric() && !"-…".contains(c);
    let mut masked = String::new();
    for piece in line.split_inclusive(is_boundary) {
        let word = piece.trim_end_matches(is_boundary);
        let is_id =
            word.len() >= 8 && word.chars().all(|c| c.is_ascii_hexdigit() || "-…".contains(c));
        let is_port = masked.ends_with("127.0.0.1:") && word.parse::<u16>().is_ok();
        masked += if is_id || is_port { "*" } else { word };
        masked += &piece[word.len()..];
    }
    masked
}

fn comparable(output: &str) -> Vec<String> {
    let mut lines: Vec<_> = output.lines().map(masked).collect();
    // Tools start together, so either may be ready first.
    for run in lines.chunk_by_mut(|a, b| a.contains(" is ready") && b.contains(" is ready")) {
        run.sort();
    }
    lines
}

#[test]
fn the_tutorial_prints_what_it_shows() {
    let edit = json!({"path": "stats.py", "old_text": "(len(xs) - 1)", "new_text": "len(xs)"});
    let test = || Reply::calls(&[("shell", json!({"command": "python3 test.py"}).to_string())]);
    let model = Model::start([
        Reply::calls(&[("read_file", json!({"path": "stats.py"}).to_string())]),
        Reply::calls(&[("edit_file", edit.to_string())]),
        test(),
        Reply::text(
            "mean() divided by one less than the count. I fixed that, and the test passes.",
        ),
        test(),
        Reply::text("The test passes."),
    ]);
    let laptop = Machine::new();
    let home = laptop.text_path("");
    let home = home.trim_end_matches('/');
    // Dropping this stops the page's second node, if the page did not get that far.
    let mut worker = Machine::new();
    worker.env.push(("OUTRIGGER_HOME", laptop.text_path("worker")));

    let steps = steps(&fs::read_to_string(checkout("docs/getting-started.md")).unwrap());
    // Some commands are meant to fail, and their output shows it.
    let mut script = String::from("set +e; exec 2>&1\n");
    for step in &steps {
        script += &format!("{}echo '{SEPARATOR}'\n", step.command.replace(ENDPOINT, &model.url));
    }
    let mut shell = bash(&laptop, &script);
    let printed = Running::start(shell.env("HOME", home)).wait().ok().stdout;

    let user = format!("of `{}`", laptop.identity()["user"].as_str().unwrap());
    let printed = printed.replace(home, HOME).replace(&user, "of `ada`");
    let outputs: Vec<_> = printed.split_terminator(&format!("{SEPARATOR}\n")).collect();
    assert_eq!(outputs.len(), steps.len(), "{printed}");
    for (step, output) in steps.iter().zip(outputs) {
        assert_eq!(comparable(output), comparable(&step.output), "$ {}{output}", step.command);
    }
    assert_eq!(model.requests().last().unwrap().said("tool"), ["ok\n"], "the worker ran the test");
}
