//! From a first run to a fork, with a snapshot of each screen.

use serde_json::json;

use super::pane::Pane;
use crate::support::*;

const CHOOSING: &str = "Number or ↑↓ chooses";
const IDLE: &str = "Type a message";

/// An endpoint that takes one key, and lists two models.
pub(crate) fn keyed(replies: impl IntoIterator<Item = Reply>) -> Model {
    let mut replies = Vec::from_iter(replies).into_iter();
    let model = Model::answering(move |request| match request.headers.get("authorization") {
        key if key.is_none_or(|key| key != "Bearer right-key") => {
            Reply::refusal(401, "Incorrect API key.")
        }
        _ if request.body.is_null() => {
            let models =
                json!({"data": [{"id": "small", "context_length": 8000}, {"id": "large"}]});
            Reply::raw(200, "application/json", vec![models.to_string()])
        }
        _ => replies.next().unwrap(),
    });
    model.scripting_all()
}

pub(crate) fn shell(command: &str) -> Reply {
    Reply::calls(&[("shell", json!({"command": command}).to_string())])
}

/// A repository whose `greet.py` has a typo, and the replies that mend it.
pub(crate) fn typo(machine: &Machine) -> Vec<Reply> {
    crate::project::repository(machine);
    machine.write("work/greet.py", "def greet(name):\n    return f\"Helo, {name}\"  # 1 line\n");
    machine.write("work/check", "seq 3; until [ -e .git/go ]; do sleep .1; done; echo passed");
    machine.sh("chmod +x check");
    let edit = json!({"path": "greet.py", "old_text": "def greet(name):\n    return f\"Helo, {name}\"", "new_text": "def greet(name):\n    return f\"Hello, {name}\""});
    vec![
        Reply::calls(&[("edit_file", edit.to_string())]),
        shell("rm -r a b"),
        shell("./check --all"),
        shell("./check --quick"),
        Reply::text(
            "It is mended:\n\n```python\ndef greet(name):\n    return f\"Hello, {name}\"  # 1 line\n```",
        ),
    ]
}

#[test]
fn a_first_run_leads_through_a_task_to_a_fork() {
    let laptop = Machine::founder();
    let model = keyed(
        typo(&laptop).into_iter().chain(["A typo was mended.", "Large here."].map(Reply::text)),
    );
    let pane = Pane::start(&laptop, &["run"]);
    pane.matches("provider", &["another server", "Esc cancels"]);
    pane.say("another");
    pane.shows(&["base URL"]);
    pane.say(&format!("{}/v1", model.url));
    pane.shows(&["Paste your key"]);
    pane.say("wrong-key");
    pane.shows(&["refused the key"]);
    pane.paste("right-key");
    pane.matches("key", &["› •••••••••"]);
    pane.press(&["Enter"]);
    pane.matches("model", &["8000 tokens", "Esc cancels"]);
    pane.say("sma");
    pane.shows(&[IDLE, "contained"]);
    assert!(
        !pane.raw(IDLE).contains("right-key")
            && !laptop.read("home/config.toml").contains("right-key")
    );

    pane.say("/nothing");
    pane.shows(&["There is no command `/nothing`", "› /nothing"]);
    pane.press(&["C-c", "Mend @gre"]);
    pane.matches("mention", &["❯ greet.py", "› Mend @gre", "Tab completes"]);
    pane.press(&["Tab", "Enter"]);
    pane.shows(&["command: rm -r a b", CHOOSING]);
    pane.press(&["4", "Enter", "Keep those."]);
    pane.matches("reason", &["› Keep those."]);
    pane.press(&["Enter"]);
    pane.matches("approval", &["command: ./check --all", CHOOSING]);
    pane.press(&["5", "Enter"]);
    pane.matches("output", &["│ 3", "Esc interrupts"]);
    laptop.write("work/.git/go", "");
    pane.matches("answer", &["It is mended", "# 1 line", IDLE, "55 in"]);
    assert!(pane.tmux(&["capture-pane", "-p", "-e"]).contains("mdef\x1b["));
    let steps =
        || Vec::from_iter(model.requests().into_iter().filter(|request| !request.body.is_null()));
    assert!(steps()[0].said("user")[0].contains("<file path=\"greet.py\">\ndef greet"));
    assert!(steps()[2].said("tool")[1].ends_with("Keep those."));

    pane.press(&["/"]);
    pane.matches("commands", &["❯ /model", "/help"]);
    pane.press(&["Down", "Tab", "Enter"]);
    pane.matches("changes", &["greet.py +1 −1"]);
    pane.press(&["Escape"]);
    pane.loses("+1 −1");
    for (command, reply) in [
        ("/approvals", "Always allowed in this project: ./check"),
        ("/undo", "Took back turn 1, in 1 file: greet.py"),
        ("/rename The typo", "The typo · approvals"),
        ("/compact", "has a summary in place"),
        ("/model openai/large", "The model is now openai/large."),
        ("/fork", "The typo (fork)"),
        ("Who?", "Large here."),
    ] {
        pane.say(command);
        pane.shows(&[reply, IDLE]);
    }
    assert!(laptop.read("work/greet.py").contains("Helo"));
    assert_eq!(steps()[6].body["model"], "large");
    pane.say("/help");
    pane.shows(&["Attach a file of the project"]);
    pane.press(&["C-d", "Enter"]);
    pane.exits(0);

    let pane = Pane::start(&laptop, &["attach"]);
    pane.matches("picker", &["The typo (fork)", "Esc cancels"]);
    pane.press(&["Down", "Enter"]);
    assert!(!pane.shows(&["The typo · approvals", IDLE]).contains("Large here."));
}
