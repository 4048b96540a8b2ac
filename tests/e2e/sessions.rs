//! Turns, tool calls and their checks.

use serde_json::json;

use crate::support::*;

#[test]
fn an_interrupt_cancels_the_call_and_keeps_the_server_and_a_sound_history() {
    let laptop = Machine::founder();
    let model = Model::start([
        Reply::calls(&[("greet", String::new()), ("hang", "{}".into())]),
        Reply::calls(&[("cancelled", "{}".into())]),
        Reply::text("Half ⏸ way"),
        Reply::text("Fine."),
    ]);
    let mut run = laptop.start_agent(
        &manifest(model.definition(), &[fixture(&laptop)]),
        &["--background", "--json", "-p", "Go"],
    );
    run.expect("hello");
    let id = laptop.session("id");
    laptop.run(&["interrupt", &id]).ok();
    run.wait().fails(&["interrupted"]);

    let mut again = laptop.start(&["send", &id, "--wait", "Again"]);
    again.expect("Half");
    laptop.run(&["interrupt", &id]).ok();
    again.wait().fails(&["cut short"]);
    assert_eq!(laptop.run(&["send", &id, "--wait", "Once more"]).ok().stdout, "Fine.\n");

    let last = model.requests().remove(3);
    let results = last.said("tool");
    assert!(
        results[0] == "hello" && results[1].contains("may have acted") && results[2] == "1",
        "{results:?}"
    );
    assert_eq!(last.said("assistant")[2], "Half ");
}

#[test]
fn a_bad_call_is_told_to_the_model_and_the_turn_goes_on() {
    let laptop = Machine::founder();
    let flood = |bytes: usize| ("flood", json!({"bytes": bytes}).to_string());
    let model = Model::start([
        Reply::calls(&[("nonesuch", "{}".into())]),
        Reply::calls(&[("greet", "{\"open".into())]),
        Reply::calls(&[("crash", "{}".into())]),
        Reply::calls(&[flood(1 << 20)]),
        Reply::calls(&[flood(5 << 20)]),
        Reply::text("Done."),
    ]);
    let mut tool = fixture(&laptop);
    tool["allowedTools"] = json!(["greet", "flood"]);
    laptop.run_agent(&manifest(model.definition(), &[tool]), &["-p", "Go"]).ok();

    let last = model.requests().remove(5);
    let results = last.said("tool");
    assert!(results[0].contains("no tool") && results[2].contains("no tool"));
    assert!(
        results[1].contains("not a JSON object")
            && results[4].ends_with("start of 5242880 bytes.]")
    );
    assert_eq!(results[3].len(), 1 << 20);
    assert_eq!(last.body["tools"].as_array().unwrap().len(), 2);
}

#[test]
fn a_call_passes_the_profiles_schemas_and_then_its_approval() {
    let laptop = Machine::founder();
    let write = r#"/tool write_file {"path": "made", "content": ""}"#;
    let agent =
        manifest(echo(), &[json!({"kind": "filesystem", "approvalMode": {"kind": "always"}})]);

    let denied =
        laptop.run_agent(&agent, &["--trust-profile", "no-tool", "--yes", "-p", write]).ok();
    assert!(denied.stdout.contains("does not allow"), "{denied:#?}");
    laptop.run_agent(&agent, &["-p", write]).fails(&["not approved", "--yes"]);
    assert!(!laptop.path("work/made").exists());
    laptop.run_agent(&agent, &["--yes", "-p", write]).ok();
    assert!(laptop.path("work/made").exists());
}

#[test]
fn a_reader_that_falls_behind_the_replay_buffer_still_prints_the_exact_answer() {
    let laptop = Machine::founder();
    let words: String = (0..30_000).map(|number| format!("{number:029} ")).collect();
    let model = Model::start([Reply::text(&format!("Start ⏸ {words}"))]);
    let mut run = laptop.start_agent(&manifest(model.definition(), &[]), &["-p", "Go"]);
    run.expect("Start");
    model.go_on();
    eventually("the turn is over", || {
        laptop.run(&["sessions", "--json"]).json()[0]["busy"] == false
    });
    assert!(run.wait().ok().stdout == format!("Start {words}\n"));
}

#[test]
fn a_member_finds_and_drives_a_session_that_another_machine_owns() {
    let laptop = Machine::founder();
    let phone = laptop.enrol(Machine::new(), &["phone", "--mine"]);
    phone.run(&["run", "echo", "--on", "laptop", "-p", "First"]).ok();
    let id = phone.session("id");
    assert_eq!((phone.session("owner"), phone.session("title")), ("laptop".into(), "First".into()));

    assert!(phone.run(&["send", &id[..4], "Second"]).ok().stdout.contains("stopped"));
    let mut attached = phone.start(&["attach", &id]);
    attached.write("Third\r\n\nFourth");
    assert_eq!(attached.wait().ok().stdout, "First\nSecond\nThird\nFourth\n");
}
