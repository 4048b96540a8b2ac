//! Making, listing, loading and leaving sessions from an editor.

use std::collections::BTreeSet;

use rustix::process::Signal;
use serde_json::json;

use super::client::Editor;
use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_load_replays_more_than_a_snapshot_holds_and_a_resume_replays_nothing() {
    let laptop = Machine::founder();
    let (_, mut viewer) = laptop.open(&manifest(echo(), &[])).await;
    let session = viewer.session_id().to_owned();
    // A snapshot has at most 1 MiB of history.
    let texts = Vec::from_iter(["a", "b", "c"].map(|letter| letter.repeat(300_000)));
    for text in &texts {
        turn(&mut viewer, text).await;
    }
    assert_ne!(viewer.state().history_start, 0);
    viewer.detach().await.unwrap();

    let mut editor = Editor::start(&laptop, &[]);
    for _ in 0..2 {
        editor.call("session/load", editor.opening(&session));
        assert!(editor.text(&session, "user_message_chunk") == texts.concat());
        assert!(editor.text(&session, "agent_message_chunk") == texts.concat());
    }
    editor.call("session/close", json!({"sessionId": session}));
    assert_eq!(laptop.session("state"), "stopped");
    let prompt = editor.prompt(&session, "Closed");
    editor.fails(&prompt, -32002, "not open");

    editor.call("session/resume", editor.opening(&session));
    assert_eq!(editor.turn(&session, "Back"), "Back");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_list_spans_machines_comes_in_pages_and_is_filtered_by_folder() {
    let laptop = Machine::founder();
    let desk = laptop.enrol(Machine::new(), &["desk", "--mine"]);
    let mut all = BTreeSet::new();
    let client = laptop.client();
    for _ in 0..52 {
        let source = Some(v1::create_session_request::Source::ManifestName("echo".into()));
        let request = v1::CreateSessionRequest { source, ..Default::default() };
        all.insert(client.create_session(request).await.unwrap().session.unwrap().session_id);
    }
    desk.run(&["run", "echo", "-p", "On the desk"]).ok();
    let far = desk.session("id");
    all.insert(far.clone());

    let mut editor = Editor::start(&laptop, &[]);
    let first = editor.call("session/list", json!({}));
    let second = editor.call("session/list", json!({"cursor": first["nextCursor"]}));
    assert!(second["nextCursor"].is_null());
    let listed =
        [&first, &second].map(|page| page["sessions"].as_array().unwrap().clone()).concat();
    assert_eq!(listed.len(), 53);
    assert_eq!(
        BTreeSet::from_iter(listed.iter().map(|it| it["sessionId"].as_str().unwrap().into())),
        all
    );
    assert_eq!(
        [&listed[0]["title"], &listed[0]["_meta"]["outrigger"]["machine"]],
        ["On the desk", "desk"]
    );

    let of_folder = editor.call("session/list", json!({"cwd": desk.path("work")}));
    assert_eq!(of_folder["sessions"], json!([listed[0]]));
    editor.call("session/load", editor.opening(&far));
    assert_eq!(editor.turn(&far, ", from afar"), "On the desk, from afar");
}

#[test]
fn several_sessions_show_other_viewers_turns_and_are_released_when_the_editor_leaves() {
    let laptop = Machine::founder();
    let (mut editor, first) = Editor::with(&laptop, &manifest(echo(), &[]), &[]);
    let second = editor.create();
    let prompts = [editor.prompt(&first, "one 1"), editor.prompt(&second, "two 2")];
    assert_eq!(editor.finish(&second, &prompts[1]), "two 2");
    assert_eq!(editor.finish(&first, &prompts[0]), "one 1");

    laptop.run(&["send", &first, "--wait", "From elsewhere"]).ok();
    assert_eq!(editor.turn(&first, "!"), "From elsewhere!");
    assert_eq!(editor.text(&first, "user_message_chunk"), "From elsewhere");

    editor.process.wait().ok();
    let states = || {
        let sessions = laptop.run(&["sessions", "--json"]).ok().json();
        Vec::from_iter(sessions.as_array().unwrap().iter().map(|it| it["state"].clone()))
    };
    assert_eq!(states(), ["stopped", "stopped"]);

    let (mut kept, _) = Editor::with(&laptop, &manifest(echo(), &[]), &["--background"]);
    kept.call("session/resume", kept.opening(&first));
    kept.process.signal(Signal::TERM);
    kept.process.wait().ok();
    assert_eq!(states().iter().filter(|state| **state == "running").count(), 1);
}

#[test]
fn an_editor_follows_its_session_through_a_stop_a_takeover_and_a_delete() {
    let laptop = Machine::founder();
    let desk = laptop.enrol(Machine::new(), &["desk", "--mine"]);
    let (mut editor, session) = Editor::with(&laptop, &manifest(echo(), &[]), &[]);
    editor.turn(&session, "Before");
    let stop = |editor: &mut Editor| {
        laptop.run(&["stop", &session]).ok();
        editor.wait_for("stopped on request");
        editor.text(&session, "agent_message_chunk");
    };
    stop(&mut editor);
    assert_eq!(editor.turn(&session, "Restarted"), "Restarted");

    stop(&mut editor);
    let mut terminal = laptop.start(&["attach", &session]);
    terminal.write("Elsewhere\n");
    terminal.expect("Elsewhere");
    editor.wait_for("Elsewhere");
    terminal.wait().ok();
    assert!(editor.turn(&session, "!").ends_with("Elsewhere!"));

    desk.run(&["takeover", &session]).ok();
    editor.wait_for("moved to another owner");
    assert!(editor.turn(&session, "Moved").ends_with("owner.\n\nMoved"));

    desk.run(&["sessions", "delete", &session]).ok();
    editor.wait_for("A message starts it again");
    let prompt = editor.prompt(&session, "Gone");
    editor.fails(&prompt, -32002, "No session");
}

#[test]
fn the_editors_servers_are_named_and_never_started_and_a_missing_model_is_explained() {
    let laptop = Machine::founder();
    let marker = laptop.text_path("work/started");
    let server =
        json!({"name": "toucher", "command": "/usr/bin/touch", "args": [marker], "env": []});
    let request = json!({"cwd": laptop.path("work"), "mcpServers": [server]});
    Editor::start(&laptop, &[]).refused(
        "session/new",
        request.clone(),
        -32602,
        "No model is chosen",
    );

    let mut editor = Editor::start(&laptop, &["echo"]);
    let created = editor.call("session/new", request);
    let session = created["sessionId"].as_str().unwrap();
    assert_eq!(editor.text(session, "agent_message_chunk"), "", "an update came before the id");
    assert!(
        editor.turn(session, "Hi").contains("does not use the editor's MCP servers (`toucher`)")
    );
    assert!(!laptop.path("work/started").exists());
}

#[test]
fn an_editor_never_restarts_the_node_and_hears_of_a_stale_key() {
    let (mut laptop, model) = (Machine::new(), Model::answering(|_| Reply::text("Hi.")));
    let mut definition = model.definition();
    definition["connection"]["apiKey"] = "${TEAM_API_KEY}".into();
    let agent = manifest(definition, &[]);
    laptop.env = vec![("TEAM_API_KEY", "first".into())];
    laptop.run_agent(&agent, &["-p", "Go"]).ok();

    laptop.env.clear();
    let (mut editor, session) = Editor::with(&laptop, &agent, &[]);
    assert_eq!(editor.turn(&session, "Go"), "Hi.");
    assert_eq!(model.requests()[1].headers["authorization"], "Bearer first");
    editor.process.wait().ok();

    laptop.env = vec![("TEAM_API_KEY", "second".into())];
    let mut editor = Editor::start(&laptop, &[&laptop.text_path("agent.json")]);
    let request = json!({"cwd": laptop.path("work"), "mcpServers": []});
    editor.refused("session/new", request, -32603, "another TEAM_API_KEY");
    editor.call("session/resume", editor.opening(&session));
    editor.wait_for("another TEAM_API_KEY");
}
