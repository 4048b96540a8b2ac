//! A day's work from a phone, and what goes wrong on the way.

use super::*;
use crate::tui::day::{keyed, typo};

fn a_day_from_a_phone_on_a_slow_link(programs: &[&str]) {
    let laptop = Machine::founder();
    let model =
        keyed(typo(&laptop).into_iter().chain(["⏸ Late.", "In the fork."].map(Reply::text)));
    play_in(programs, "day", &link(&laptop), |asked| match asked {
        "the endpoint" => format!("{}/v1", model.url),
        "the folder" => laptop.text_path("work"),
        "a picture" => picture(&laptop, "shot.png", 640),
        _ => laptop.write("work/.git/go", ""),
    });
    let steps =
        Vec::from_iter(model.requests().into_iter().filter(|request| !request.body.is_null()));
    let first = steps[0].body["messages"][1]["content"].to_string();
    assert!(first.contains("def greet") && first.contains("data:image/jpeg;base64,"));
    assert_eq!(first.matches("data:image/png;base64,").count(), 2);
    assert!(steps[2].said("tool")[1].ends_with("Keep those."));
    assert!(laptop.read("work/greet.py").contains("Helo"));
    assert_eq!(laptop.run(&["sessions", "--json"]).ok().json().as_array().unwrap().len(), 1);
}

#[test]
fn in_chromium() {
    a_day_from_a_phone_on_a_slow_link(&["chromium"]);
}

#[test]
fn in_firefox() {
    a_day_from_a_phone_on_a_slow_link(&["firefox-esr", "firefox"]);
}

#[test]
fn a_launch_is_checked_first_and_an_outage_is_told_once() {
    let (laptop, mut worker) = Machine::pair();
    let tools = ["filesystem", "shell"]
        .map(|kind| json!({"kind": kind, "executor": "far", "trust-profile": "ours"}));
    let profile = json!({"entity-types": ["llm-trust-profile"], "names": [["trust-profiles", "ours"]], "base-trust-profiles": ["dev"]});
    laptop.apply("laptop", "ours", &profile).ok();
    play("outage", &link(&laptop), |asked| {
        match asked {
            "an agent" => drop(laptop.apply("laptop", "far", &manifest(echo(), &tools)).ok()),
            "the profile" => drop(laptop.apply("worker", "ours", &profile).ok()),
            "the folder" => drop(worker.write("late/file", "")),
            "down" => worker.node = None,
            _ => worker.up(&[]),
        }
        String::new()
    });
    assert_eq!(laptop.run(&["sessions", "--json"]).ok().json().as_array().unwrap().len(), 1);
}

#[test]
fn many_sessions_are_paged_and_nobody_loses_their_place() {
    let laptop = Machine::founder();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let client = runtime.block_on(async { laptop.client() });
    let source = Some(v1::create_session_request::Source::ManifestName("echo".into()));
    let create = || {
        let request = v1::CreateSessionRequest { source: source.clone(), ..Default::default() };
        runtime.block_on(client.create_session(request)).unwrap().session.unwrap().session_id
    };
    (0..205).for_each(|_| drop(create()));
    let long = create();
    let say = |text: String| {
        let request = v1::PromptRequest { session_id: long.clone(), text, ..Default::default() };
        runtime.block_on(client.prompt(request)).unwrap().final_text
    };
    (0..30).for_each(|number| drop(say(format!("turn {number}."))));
    play("place", &link(&laptop), |asked| {
        if asked == "another session" { create() } else { say(asked.into()) }
    });
}
