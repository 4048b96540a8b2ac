//! A turn that runs a command, writes a file and reads it, again and again, with the tools that the
//! server offers.

use serde_json::{Value, json};

const MARK: &str = "calls wanted: ";
/// The answer if every result was right.
pub(crate) const DONE: &str = "All is right.";

pub(super) enum Step {
    /// The deltas of an answer.
    Say(Vec<String>),
    Call {
        id: String,
        name: &'static str,
        arguments: Value,
    },
}

/// Each turn has a name of its own, which is in its files and results.
pub(crate) fn prompt(calls: usize) -> String {
    format!("{MARK}{calls} {}.", &uuid::Uuid::new_v4().simple().to_string()[..8])
}

/// Returns `None` unless `end`, which is the end of the request, has such a prompt.
pub(super) fn next(request: &str, end: &str) -> Option<Step> {
    let (_, since) = end.rsplit_once(MARK)?;
    let (calls, turn) = since.split_once('.')?.0.split_once(' ')?;
    let done = [r#""role":"tool""#, r#""function_call_output""#];
    let done = done.iter().map(|result| since.matches(result).count()).sum();
    if done < calls.parse().ok()? {
        let (name, arguments) = call(request, turn, done);
        return Some(Step::Call { id: format!("call_{turn}_{done}"), name, arguments });
    }
    // A command's sum is only in its result. A file's text is in its write, and then in its read.
    let is_right = |number: usize| match number % 3 {
        0 => since.contains(&format!("{turn} {}", 1000 + number)),
        1 => true,
        _ => since.matches(&text(turn, number)).count() >= 2,
    };
    Some(Step::Say(vec![if (0..done).all(is_right) { DONE } else { since }.into()]))
}

fn text(turn: &str, number: usize) -> String {
    format!("note {} of {turn}", number / 3)
}

fn call(request: &str, turn: &str, number: usize) -> (&'static str, Value) {
    let offers = |tool| request.contains(&format!(r#""name":"{tool}""#));
    let command = format!("echo {turn} $((1000 + {number}))");
    let (path, text) = (format!("{turn}-{}.txt", number / 3), text(turn, number));
    // Codex has one tool for all three.
    if offers("exec_command") {
        let patch = format!("*** Begin Patch\n*** Add File: {path}\n+{text}\n*** End Patch");
        let commands =
            [command, format!("apply_patch <<'EOF'\n{patch}\nEOF"), format!("cat {path}")];
        return ("exec_command", json!({"cmd": commands[number % 3], "login": false}));
    }
    match (offers("bash"), number % 3) {
        (true, 0) => ("bash", json!({"command": command, "description": "A sum"})),
        (true, 1) => ("write", json!({"filePath": path, "content": text})),
        (true, _) => ("read", json!({"filePath": path})),
        (false, 0) => ("shell", json!({"command": command})),
        (false, 1) => ("write_file", json!({"path": path, "content": text})),
        (false, _) => ("read_file", json!({"path": path})),
    }
}
