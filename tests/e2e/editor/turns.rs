//! What a turn looks like in an editor.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::client::Editor;
use crate::support::*;

#[test]
fn thoughts_and_text_stream_before_the_turn_ends_with_its_usage() {
    let mut reply = Reply::text(&format!("Half {PAUSE} whole."));
    reply.chunks.insert(1, chunk(&json!({"reasoning_content": "Hmm."}), None));
    let (laptop, model) = (Machine::founder(), Model::start([reply, Reply::text("Again.")]));
    let mut definition = model.definition();
    definition["options"] = json!({"contextWindow": 100_000});
    let (mut editor, session) = Editor::with(&laptop, &manifest(definition, &[]), &[]);

    let prompt = editor.prompt(&session, "Go");
    editor.wait_for("Half");
    assert_eq!(editor.text(&session, "agent_thought_chunk"), "Hmm.");
    model.go_on();
    let usage = json!({"totalTokens": 18, "inputTokens": 11, "outputTokens": 7});
    assert_eq!(editor.result(&prompt), json!({"stopReason": "end_turn", "usage": usage}));
    assert_eq!(editor.text(&session, "agent_message_chunk"), "Half whole.");
    assert_eq!(editor.text(&session, "user_message_chunk"), "");

    editor.turn(&session, "More");
    let context = json!({"sessionUpdate": "usage_update", "used": 18, "size": 100_000});
    assert_eq!(editor.updates(&session, "usage_update"), [context.clone(), context]);
}

#[test]
fn usage_is_shown_against_a_window_that_the_endpoint_reports() {
    let listed = json!({"data": [{"id": "scripted", "max_model_len": 40_000}]});
    let model = Model::start([Reply::text("Read.")]).describing("/v1/models", listed);
    let laptop = Machine::founder();
    let (mut editor, session) = Editor::with(&laptop, &manifest(model.definition(), &[]), &[]);
    editor.turn(&session, &"word ".repeat(3000));
    let context = json!({"sessionUpdate": "usage_update", "used": 18, "size": 40_000});
    assert_eq!(editor.updates(&session, "usage_update"), [context]);
}

#[test]
fn a_call_has_a_kind_a_place_a_diff_and_a_result_and_a_plan_is_a_plan() {
    let laptop = Machine::founder();
    let file = laptop.write("project/a.txt", "one\n");
    let agent = laptop.write("agent.json", manifest(echo(), &[json!({"kind": "filesystem"})]));
    let mut editor = Editor::start(&laptop, &[&agent]);
    let created =
        editor.call("session/new", json!({"cwd": laptop.path("project"), "mcpServers": []}));
    let session = created["sessionId"].as_str().unwrap();

    let edit = r#"/tool edit_file {"path": "./a.txt", "old_text": "one", "new_text": "two"}"#;
    let diff = json!({"type": "diff", "path": file, "oldText": "one", "newText": "two"});
    for (status, keeps_diff) in [("completed", true), ("failed", false)] {
        editor.turn(session, edit);
        let call = editor.updates(session, "tool_call").remove(0);
        assert_eq!([&call["kind"], &call["title"]], ["edit", "edit_file ./a.txt"]);
        assert_eq!(
            [&call["locations"], &call["content"]],
            [&json!([{"path": file}]), &json!([diff])]
        );
        let result = editor.updates(session, "tool_call_update").pop().unwrap();
        assert_eq!(
            [&result["toolCallId"], &result["status"]],
            [&call["toolCallId"], &json!(status)]
        );
        assert_eq!(result["content"][0] == diff, keeps_diff, "{result}");
    }
    assert_eq!(laptop.read("project/a.txt"), "two\n");
    editor.call("session/close", json!({"sessionId": session}));
    editor.call("session/load", editor.opening(session));
    assert_eq!(editor.updates(session, "tool_call")[0]["content"], json!([diff]));

    let entries = json!([{"content": "Read", "priority": "high", "status": "in_progress"}]);
    editor.turn(session, &format!("/tool plan {}", json!({"entries": entries})));
    assert_eq!(editor.updates(session, "plan")[0]["entries"], entries);
    assert_eq!(editor.updates(session, "tool_call").len(), 0);
}

#[test]
fn a_change_in_a_folder_that_only_its_machine_knows_is_shown_as_text() {
    let (laptop, _worker) = Machine::pair();
    let agent = manifest(echo(), &[json!({"kind": "filesystem"})]);
    let (mut editor, session) = Editor::with(&laptop, &agent, &["--tools-on", "worker"]);
    editor.turn(&session, &super::write("new.txt"));
    let call = editor.updates(&session, "tool_call").remove(0);
    assert_eq!(call["content"][0]["content"]["text"], "```diff\n+made\n```");
    assert_eq!(call["locations"], Value::Null);
}

#[test]
fn links_and_embedded_files_reach_the_model_and_a_broken_picture_is_refused() {
    let laptop = Machine::founder();
    let (mut editor, session) = Editor::with(&laptop, &manifest(echo(), &[]), &[]);
    let prompt = json!([
        {"type": "text", "text": "Compare"},
        {"type": "resource_link", "name": "a.rs", "uri": "file:///p/a.rs"},
        {"type": "text", "text": " with "},
        {"type": "resource", "resource": {"uri": "file:///p/b.rs", "text": "fn b() {}"}},
    ]);
    let id = editor.send("session/prompt", json!({"sessionId": session, "prompt": prompt}));
    assert_eq!(
        editor.finish(&session, &id),
        "Compare [a.rs](file:///p/a.rs) with <file:///p/b.rs>\n\n<file:///p/b.rs>:\n```\nfn b() {}\n```"
    );
    let image = json!([{"type": "image", "data": "AA==", "mimeType": "image/png"}]);
    editor.refused(
        "session/prompt",
        json!({"sessionId": session, "prompt": image}),
        -32602,
        "only text",
    );
}

#[test]
fn a_picture_reaches_the_model() {
    let (laptop, model) = (Machine::founder(), Model::start([Reply::text("Seen.")]));
    let (mut editor, session) = Editor::with(&laptop, &manifest(model.definition(), &[]), &[]);
    let data = BASE64_STANDARD.encode(std::fs::read(picture(&laptop, "shot.png", 4)).unwrap());
    let prompt = json!([{"type": "image", "data": data, "mimeType": "image/png"}]);
    let id = editor.send("session/prompt", json!({"sessionId": session, "prompt": prompt}));
    assert_eq!(editor.finish(&session, &id), "Seen.");
    assert!(model.requests()[0].body.to_string().contains(&format!("image/png;base64,{data}")));
}

#[test]
fn a_second_prompt_waits_for_its_turn_and_a_cancel_ends_both_for_good() {
    let paused = |word| Reply::text(&format!("{word} {PAUSE} done. "));
    let model = Model::start([
        paused("First"),
        Reply::text("Second."),
        paused("Third"),
        Reply::text("Last."),
    ]);
    let laptop = Machine::founder();
    let (mut editor, session) = Editor::with(&laptop, &manifest(model.definition(), &[]), &[]);

    let first = editor.prompt(&session, "a");
    editor.wait_for("First");
    let second = editor.prompt(&session, "b");
    // A session takes requests in order, so the prompt is queued once this is answered.
    editor.call("session/set_mode", json!({"sessionId": session, "modeId": "ask"}));
    model.go_on();
    editor.result(&first);
    assert_eq!(editor.finish(&session, &second), "First done. Second.");

    let running = editor.prompt(&session, "c");
    editor.wait_for("Third");
    let queued = editor.prompt(&session, "never");
    editor.cancel(&session);
    for prompt in [running, queued] {
        assert_eq!(editor.result(&prompt)["stopReason"], "cancelled");
    }
    editor.cancel(&session);
    assert!(editor.turn(&session, "d").ends_with("Last."));
    assert_eq!(model.requests()[3].said("user"), ["a", "b", "c", "d"]);
}

#[test]
fn a_failed_turn_is_an_error_with_its_cause_and_the_session_goes_on() {
    let model = Model::start([Reply::refusal(400, "No such shape"), Reply::text("Fine.")]);
    let laptop = Machine::founder();
    let (mut editor, session) = Editor::with(&laptop, &manifest(model.definition(), &[]), &[]);
    let prompt = editor.prompt(&session, "Go");
    let error = editor.response(&prompt)["error"].take();
    assert!(error["message"].as_str().unwrap().contains("No such shape"), "{error}");
    assert_eq!(error["data"]["operation"], "model");
    assert_eq!(editor.text(&session, "agent_message_chunk").matches("**Outrigger:**").count(), 1);
    assert_eq!(editor.turn(&session, "Again"), "Fine.");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_connection_leaves_no_gap_and_no_repeat() {
    let bind = || tokio::net::TcpListener::bind("127.0.0.1:0");
    let way_in = bind().await.unwrap();
    let advertised = way_in.local_addr().unwrap().to_string();
    let node = bind().await.unwrap().local_addr().unwrap().to_string();
    let carrier = Carrier::start(way_in, node.clone());
    let mut server = Machine::new();
    server.write("home/config.toml", "reconnect-grace = '1h'");
    server.up(&["--name", "server", "--listen", &node, "--advertise", &advertised]);
    let laptop = Machine::new();
    let token = server.run(&["invite", "laptop", "--mine", "--role", "client"]).ok().stdout;
    laptop.run(&["join", token.trim()]).ok();

    let model = Model::start([Reply::text(&format!("one two {PAUSE} three four"))]);
    let agent = manifest(model.definition(), &[]);
    let (mut editor, session) = Editor::with(&laptop, &agent, &["--on", "server"]);
    let prompt = editor.prompt(&session, "Count");
    editor.wait_for("two");
    assert_eq!(editor.call("session/list", json!({}))["sessions"][0]["sessionId"], session);
    carrier.cut();
    eventually("the link is cut", || {
        let listing = editor.send("session/list", json!({}));
        editor.response(&listing)["result"]["sessions"][0].is_null()
    });
    model.go_on();
    carrier.mend();
    assert_eq!(editor.finish(&session, &prompt), "one two three four");
}

#[test]
fn bad_input_gets_an_error_and_harms_no_session() {
    let laptop = Machine::founder();
    let (mut editor, session) = Editor::with(&laptop, &manifest(echo(), &[]), &[]);
    let huge = "x".repeat(9 << 20);
    for (line, code, words) in [
        ("garbage \u{1b}", -32700, "not JSON"),
        ("[1]", -32600, "one JSON object"),
        ("{}", -32600, "`method`"),
        (r#"{"id": {}, "method": "initialize"}"#, -32600, "`id`"),
        (&huge, -32600, "8 MiB"),
    ] {
        editor.process.write(&format!("{line}\n\n"));
        editor.fails(&Value::Null, code, words);
    }
    editor.process.write("{\"id\": 77, \"result\": {}}\n{\"method\": \"unheard/of\"}\n");
    editor.cancel("unknown");

    editor.refused("unheard/of", json!({}), -32601, "unheard/of");
    editor.refused("session/new", json!({"cwd": 1}), -32602, "not valid");
    editor.refused("session/new", json!({"cwd": "here", "mcpServers": []}), -32602, "absolute");
    editor.refused("session/list", json!({"cursor": "?"}), -32602, "cursor");
    editor.refused(
        "session/set_mode",
        json!({"sessionId": session, "modeId": "x"}),
        -32602,
        "`ask`",
    );
    for unknown in ["", &session[..8], "00000000-0000-4000-8000-000000000000"] {
        editor.refused("session/load", editor.opening(unknown), -32002, "No session");
        let prompt = editor.prompt(unknown, "Hello");
        editor.fails(&prompt, -32002, "not open");
    }
    for (text, words) in [(" ", "empty"), (&huge[..2 << 20], "1 MiB")] {
        let prompt = editor.prompt(&session, text);
        editor.fails(&prompt, -32602, words);
    }
    assert_eq!(editor.turn(&session, "Still here"), "Still here");
    assert_eq!(editor.process.wait().ok().stdout, "");
}

#[test]
fn a_servers_image_and_its_progress_are_shown_in_their_calls() {
    let laptop = Machine::founder();
    let (mut editor, session) =
        Editor::with(&laptop, &manifest(echo(), &[fixture(&laptop)]), &["--yes"]);
    editor.turn(&session, r#"/tool draw {"bytes": 3}"#);
    let drawn = editor.updates(&session, "tool_call_update").pop().unwrap();
    let image = json!({"type": "image", "data": "eHh4", "mimeType": "image/png"});
    assert_eq!(drawn["content"][1]["content"], image);

    let prompt = editor.prompt(&session, "/tool crawl {}");
    editor.wait_for("1 of 4 A start");
    editor.cancel(&session);
    assert_eq!(editor.result(&prompt)["stopReason"], "cancelled");
    assert_eq!(editor.updates(&session, "tool_call_update").pop().unwrap()["status"], "failed");
}

#[test]
fn a_crash_of_the_owner_fails_the_prompt_and_the_next_one_goes_on() {
    let model = Model::start([Reply::text(&format!("Half {PAUSE} lost")), Reply::text("Anew.")]);
    let mut laptop = Machine::founder();
    let (mut editor, session) = Editor::with(&laptop, &manifest(model.definition(), &[]), &[]);
    let prompt = editor.prompt(&session, "Go");
    editor.wait_for("Half");
    laptop.node = None;
    laptop.up(&[]);
    editor.fails(&prompt, -32603, "its owner failed");
    let text = editor.turn(&session, "Again");
    assert!(text.ends_with("Anew.") && text.matches("Half").count() == 1, "{text}");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_editor_that_stops_reading_holds_nobody_up_and_then_misses_nothing() {
    let laptop = Machine::founder();
    let (mut editor, session) = Editor::with(&laptop, &manifest(echo(), &[]), &[]);
    let mut viewer = laptop.client().attach(&session, AttachIntent::Attach).await.unwrap();
    // These are more bytes than the pipes and the owner's replay buffer hold together.
    let texts = Vec::from_iter((0..12).map(|turn| format!("{turn:x}").repeat(500_000)));
    for text in &texts {
        turn(&mut viewer, text).await;
    }
    assert!(editor.turn(&session, "End") == texts.concat() + "End");
    assert!(editor.text(&session, "user_message_chunk") == texts.concat());
}
