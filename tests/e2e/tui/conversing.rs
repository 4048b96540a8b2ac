//! Typing, steering, the queue and interrupts.

use serde_json::json;

use super::pane::Pane;
use crate::support::*;

#[test]
fn an_answer_streams_and_esc_interrupts_it() {
    let laptop = Machine::founder();
    let model =
        Model::start([Reply::text("A **bold** start ⏸ and an end."), Reply::text("Half ⏸ never")]);
    let pane = Pane::run(&laptop, &manifest(model.definition(), &[]));
    pane.say("Begin");
    pane.shows(&["› Begin", "A bold start", "Working", "Esc interrupts"]);
    model.go_on();
    pane.shows(&["A bold start and an end.", "scripted on laptop", "11 in · 7 out"]);
    pane.loses("Working");

    pane.say("Again");
    pane.shows(&["Half"]);
    pane.press(&["Escape"]);
    let screen =
        pane.shows(&["Half", "(cut short)", "The turn was interrupted.", "Type a message"]);
    assert_eq!(screen.matches("Half").count(), 1);
}

#[test]
fn a_paste_and_typed_lines_make_one_message_that_can_be_recalled() {
    let laptop = Machine::founder();
    let model = Model::answering(|_| Reply::text("Noted."));
    let pane = Pane::run(&laptop, &manifest(model.definition(), &[]));
    pane.press(&["?"]);
    pane.shows(&["─ Keys", "Ctrl-Q"]);
    pane.press(&["?", "one", "C-j", "two", "M-Enter"]);
    pane.paste("three\n\tfour 漢字\n");
    pane.shows(&["› ?one\n  two\n  three\n", "four 漢字"]);
    pane.paste(&"x".repeat(1 << 20));
    pane.shows(&["That was not pasted"]);
    pane.say("five");
    pane.shows(&["Noted.", "Type a message"]);
    pane.press(&["dropped", "C-c", "Up"]);
    pane.shows(&["› dropped"]);
    pane.press(&["Up", "!", "Enter"]);
    pane.until(|screen| screen.matches("Noted.").count() == 2);
    let message = "?one\ntwo\nthree\n\tfour 漢字\nfive";
    assert_eq!(model.requests()[1].said("user"), [message, &format!("{message}!")]);
}

#[test]
fn enter_steers_and_tab_queues_and_what_waits_is_edited_moved_and_removed() {
    let laptop = Machine::founder();
    let mut first = Reply::calls(&[("list_directory", json!({"path": "."}).to_string())]);
    first.chunks.insert(1, "⏸".into());
    let model = Model::start([first, Reply::text("First done."), Reply::text("Second done.")]);
    let pane = Pane::run(&laptop, &manifest(model.definition(), &[json!({"kind": "filesystem"})]));
    pane.say("Begin");
    eventually("the model is asked", || model.requests().len() == 1);
    pane.press(&["later", "Tab", "unwanted", "Tab", "sooner", "Tab"]);
    pane.shows(&["↳ next   later\n↳ next   unwanted\n↳ next   sooner"]);

    pane.press(&["draft", "C-q"]);
    pane.shows(&["❯ next   later", "d removes"]);
    pane.press(&["Down", "d"]);
    pane.shows(&["  next   later\n❯ next   sooner"]);
    pane.press(&["Tab"]);
    pane.shows(&["❯ steers sooner"]);
    pane.press(&["Down", "Enter"]);
    pane.shows(&["Editing a queued message", "› later"]);
    pane.say(", edited");
    pane.shows(&["↳ next   later, edited", "› draft"]);
    pane.say(" that steers");
    pane.shows(&["↳ steers draft that steers"]);

    model.go_on();
    pane.shows(&["First done.", "Second done."]);
    let requests = model.requests();
    assert_eq!(requests[1].said("user"), ["Begin", "sooner", "draft that steers"]);
    assert_eq!(requests[2].said("user")[3..], ["later, edited"]);
}

#[test]
fn a_failure_shows_its_message_and_an_id_that_the_log_knows() {
    let laptop = Machine::founder();
    let model = Model::start([Reply::refusal(401, "no entry")]);
    let pane = Pane::run(&laptop, &manifest(model.definition(), &[]));
    pane.say("Hello");
    pane.shows(&["correlation id "]);
    let screen = pane.loses("Working");
    let ids: Vec<_> =
        screen.lines().filter_map(|row| row.split("correlation id ").nth(1)).collect();
    assert!(ids.len() == 1 && screen.contains("✗ "), "{screen}");
    assert!(laptop.run(&["logs", ids[0]]).ok().stdout.contains("no entry"));
}

#[test]
fn an_agents_commands_are_listed_and_completed() {
    let laptop = Machine::founder();
    let pane = Pane::run(&laptop, &manifest(crate::providers::agents::faulty::model(), &[]));
    pane.shows(&["/ commands"]);
    pane.press(&["/"]);
    pane.shows(&["/model", "Review it"]);
    pane.press(&["model l", "Tab"]);
    pane.shows(&["› /model large"]);
    pane.press(&["Enter"]);
    pane.shows(&["The model is now large."]);
}
