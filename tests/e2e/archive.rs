//! Export, import and repinning.

use serde_json::{Value, json};

use crate::subagents;
use crate::support::*;

fn lines(entries: &[Value]) -> String {
    entries.iter().map(|entry| format!("{entry}\n")).collect()
}

fn import(machine: &Machine, text: &str) -> Ran {
    machine.run(&["import", &machine.write("session.jsonl", text)])
}

#[tokio::test(flavor = "multi_thread")]
async fn a_session_goes_to_another_mesh_whole_and_goes_on_there() {
    let (laptop, other) = (Machine::founder(), Machine::founder());
    let mut agent = subagents::parent_of(echo(), &[]);
    agent["template"]["tools"].as_array_mut().unwrap().push(fixture(&laptop));
    let (client, mut viewer) = laptop.open(&agent).await;
    let id = viewer.session_id().to_owned();
    let child = subagents::create(&mut viewer, "Grüße \u{1b}[2J\r\n").await;
    subagents::wait(&mut viewer, &child).await;
    call(&mut viewer, "flood", json!({"bytes": 5_000_000})).await;
    viewer.enqueue("/tool hang {}").await.unwrap();
    until_state(&mut viewer, |state| {
        state.history.last().unwrap().tool_calls().any(|call| call.name == "hang")
    })
    .await;
    viewer.command(input("next", "queued")).await.unwrap();

    let exported = laptop.run(&["export", &id]).ok().stdout;
    let copy = import(&other, &exported).ok().stdout.trim().to_owned();
    assert_ne!(copy, id);
    let there = other.client();
    let (before, after) = (
        client.history(&id, 0..u64::MAX).await.unwrap(),
        there.history(&copy, 0..u64::MAX).await.unwrap(),
    );
    assert!(before == after[..before.len()]);
    assert_eq!(
        after[before.len()].tool_results().next().unwrap().outcome(),
        v1::ToolOutcome::Cancelled
    );
    let large = after.iter().flat_map(|item| item.references()).next().unwrap();
    assert!(there.content(&copy, &large.content_id).await.unwrap() == vec![b'x'; 5_000_000]);

    let mut resumed = there.attach(&copy, AttachIntent::Start).await.unwrap();
    assert_eq!(next!(resumed, TurnCompleted).final_text, "queued");
    let new_child = resumed.state().subagents[0].session_id.clone();
    assert_eq!(texts(&there, &new_child).await, texts(&client, &child).await);
    let history = there.history(&copy, 0..u64::MAX).await.unwrap();
    assert_eq!(
        history.iter().map(|item| &item.id).collect::<std::collections::BTreeSet<_>>().len(),
        history.len()
    );
}

#[test]
fn a_file_as_people_save_it_is_read_and_a_damaged_one_imports_nothing() {
    let laptop = Machine::founder();
    laptop.run(&["run", "echo", "-p", "One two"]).ok();
    let text = laptop.run(&["export", &laptop.session("id")]).ok().stdout;
    let entries = values(&text);
    let changed = |line: usize, member: &str, value: Value| {
        let mut entries = entries.clone();
        entries[line][member] = value;
        lines(&entries)
    };
    let without = |line| lines(&[&entries[..line], &entries[line + 1..]].concat());
    let damaged = [
        (String::new(), "cut short"),
        (text[..text.len() / 2].into(), "Line"),
        (lines(&entries[..1]), "cut short"),
        (without(entries.len() - 1), "cut short"),
        (without(entries.len() - 2), "counts other entries"),
        (without(2), "not the next item"),
        (text.repeat(2), "after the end"),
        (changed(0, "compiled-policy", json!({})), "compiled-policy"),
        (changed(0, "archive-version", json!(2)), "upgrade"),
        (changed(1, "state", json!({"usage": {"costUsd": -1}})), "negative usage"),
        (changed(1, "state", json!({"activityTime": "1969-01-01T00:00:00Z"})), "time"),
    ];
    for (text, cause) in damaged {
        import(&laptop, &text).fails(&[cause]);
    }
    assert_eq!(laptop.run(&["sessions", "--json"]).json().as_array().unwrap().len(), 1);

    let saved = format!("\u{feff}{}\r\n", text.replace('\n', " \r\n"));
    let copy = import(&laptop, &saved).ok().stdout;
    assert_eq!(values(&laptop.run(&["export", copy.trim()]).ok().stdout)[1..], entries[1..]);

    let bare =
        json!({"definition": entries[0]["definition"], "host-profile-entity-id": "far-away"});
    let copy = import(&laptop, &bare.to_string()).ok().stdout;
    let record = values(&laptop.run(&["export", copy.trim()]).ok().stdout).remove(0);
    assert_eq!(record["executor-bindings"]["session"]["entity-id"], "far-away");
}

#[test]
fn repin_accepts_an_edited_profile_in_a_running_session() {
    let laptop = Machine::founder();
    let profile = |mode| {
        laptop.write("home/catalog/mine.json", json!({"filesystem-paths": [{"source-path": "${working-directory}", "access-mode": mode}]}))
    };
    profile("read-only");
    laptop
        .run_agent(
            &manifest(echo(), &[json!({"kind": "filesystem", "trust-profile": "mine"})]),
            &["-p", "Hi"],
        )
        .ok();
    profile("read-write");
    let write = [
        "run",
        "--continue",
        "--background",
        "-p",
        r#"/tool write_file {"path": "made", "content": ""}"#,
    ];
    laptop.run(&write).fails(&["trust-profile-stale", "outrigger repin"]);

    assert_eq!(laptop.run(&["repin", "--all", "--json"]).ok().json()[0]["profile"], "mine");
    laptop.run(&write).ok();
    assert!(laptop.path("work/made").exists());
    laptop.run(&["stop", &laptop.session("id")]).ok();
    assert_eq!(laptop.run(&["repin", &laptop.session("id"), "--json"]).ok().json(), json!([]));
}
