//! Approvals, questions and subagents.

use serde_json::{Value, json};

use super::pane::Pane;
use crate::subagents::parent_of;
use crate::support::*;

const CHOOSING: &str = "Number or ↑↓ chooses";

fn guarded() -> Value {
    manifest(echo(), &[json!({"kind": "filesystem", "approvalMode": {"kind": "always"}})])
}

fn write(name: &str, content: &str) -> String {
    format!("/tool write_file {}", json!({"path": name, "content": content}))
}

#[test]
fn an_approval_shows_all_of_the_call_and_takes_only_a_deliberate_answer() {
    let laptop = Machine::founder();
    let pane = Pane::run(&laptop, &guarded());
    let content: String = (1..=40).map(|number| format!("line {number}.\n")).collect();
    pane.paste(&write("made", &content));
    pane.press(&["Enter"]);
    let mut seen = pane.shows(&["Approval to run on laptop", "path: made", "Lines 1-", CHOOSING]);
    pane.press(&["Enter", "Enter"]);
    while !seen.contains("-43 of 43") {
        let place = pane.screen().lines().find(|row| row.contains("Lines ")).unwrap().to_owned();
        pane.press(&["PageDown"]);
        seen += &pane.until(|screen| !screen.contains(&place) && screen.contains("Lines "));
    }
    assert!(content.lines().all(|line| seen.contains(&format!("+ {line}"))), "{seen}");
    assert!(!laptop.path("work/made").exists());
    pane.press(&["1"]);
    pane.shows(&["❯ 1 Allow once"]);
    pane.press(&["Enter"]);
    pane.shows(&["✓ write_file made", "Type a message"]);
    assert_eq!(laptop.read("work/made"), content);

    pane.say(&write("refused", ""));
    pane.shows(&["path: refused", CHOOSING]);
    pane.resize(40, 12);
    let small = pane.shows(&["path: refused", "3 Refuse", "─\necho on laptop\ntools on laptop"]);
    assert!(small.contains("─ Approval to run on laptop ─") && small.contains(CHOOSING), "{small}");
    pane.resize(80, 24);
    pane.press(&["Escape"]);
    pane.shows(&["✗ write_file refused"]);
    assert!(!laptop.path("work/refused").exists());
}

#[test]
fn keys_that_were_meant_for_a_message_do_not_answer() {
    let laptop = Machine::founder();
    let pane = Pane::run(&laptop, &guarded());
    pane.press(&[&write("made", ""), "Enter", "see item "]);
    pane.shows(&["Allow once", "› see item", "Shift-Tab answers"]);
    pane.say("1");
    pane.shows(&[CHOOSING]);
    pane.say("and 2");
    pane.shows(&[CHOOSING]);
    pane.press(&["C-q"]);
    pane.shows(&["steers see item 1", "steers and 2"]);
    assert!(!laptop.path("work/made").exists());

    pane.press(&["C-q", "kept", "BTab", "1", "Enter"]);
    pane.shows(&["✓ write_file made", "› kept"]);
}

#[test]
fn questions_take_text_or_a_choice_and_an_answer_that_is_overtaken_is_kept() {
    let laptop = Machine::founder();
    let pane = Pane::run(&laptop, &manifest(echo(), &[fixture(&laptop)]));
    let form = json!({"type": "object", "required": ["name", "size"], "properties": {
        "name": {"type": "string"},
        "size": {"type": "string", "enum": ["small", "large"]},
    }});
    pane.say(&format!("/tool form {form}"));
    pane.shows(&["Question", "Who?", "Your answer"]);
    pane.say("Ada 1");
    pane.shows(&["2 large", CHOOSING]);
    pane.press(&["Up", "Enter"]);
    pane.shows(&[r#""name": "Ada 1", "size": "large""#, "Type a message"]);

    pane.say("/ask Colour?");
    pane.shows(&["Your answer"]);
    pane.press(&["gree"]);
    pane.shows(&["› gree"]);
    laptop.run(&["interrupt", &laptop.session("id")]).ok();
    pane.shows(&["The question is no longer open.", "› gree", "Enter sends"]);
}

#[test]
fn a_subagent_is_listed_answered_opened_and_left() {
    let laptop = Machine::founder();
    let pane = Pane::run(&laptop, &parent_of(echo(), &[]));
    pane.say(r#"/tool agent_session_create {"name": "helper", "text": "/ask Colour?"}"#);
    pane.shows(&["Question from test", "Colour?", "Your answer"]);
    pane.say("Teal");
    pane.shows(&["1 subagent ─", "Type a message"]);
    pane.press(&["C-g"]);
    pane.shows(&["❯   test", "idle"]);
    pane.press(&["Enter"]);
    pane.shows(&["Test › test", "Teal", "Message the subagent"]);
    pane.say("Only for the helper");
    pane.until(|screen| screen.matches("Only for the helper").count() == 2);
    pane.press(&["Left"]);
    let screen = pane.shows(&["✓ agent_session_create", "Type a message"]);
    assert!(!screen.contains("Only for the helper"));

    laptop.run(&["stop", &laptop.session("id")]).ok();
    pane.shows(&["The session was stopped on request."]);
    pane.press(&["Enter"]);
    pane.loses("Stopped");
    pane.loses("Starting");
    pane.press(&["C-g"]);
    pane.until(|screen| {
        screen.lines().any(|row| row.contains("❯   test") && row.ends_with("stopped"))
    });
    pane.press(&["Enter"]);
    pane.shows(&["Test › test", "Only for the helper"]);
}

#[test]
fn the_approval_mode_is_shown_and_changed() {
    let laptop = Machine::founder();
    let pane = Pane::start(&laptop, &["run", &laptop.write("agent.json", guarded()), "--yes"]);
    pane.shows(&["approvals: allow"]);
    pane.say(&write("made", ""));
    pane.shows(&["✓ write_file made"]);
    pane.press(&["C-r"]);
    pane.shows(&["❯ Ask me"]);
    pane.press(&["Enter"]);
    pane.shows(&["approvals: ask"]);
    pane.say(&write("asked", ""));
    pane.shows(&["path: asked", CHOOSING]);
}
