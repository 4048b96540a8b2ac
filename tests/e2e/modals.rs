//! Approvals, questions and MCP forms.

use outrigger_client::v1::modal_response::Answer;
use serde_json::{Value, json};

use crate::support::*;

fn guarded() -> Value {
    manifest(echo(), &[json!({"kind": "filesystem", "approvalMode": {"kind": "always"}})])
}

fn write(name: &str) -> String {
    format!("/tool write_file {}", json!({"path": name, "content": ""}))
}

fn respond(modal: &v1::Modal, answer: Answer) -> Do {
    Do::ModalResponse(v1::ModalResponse { modal_id: modal.id.clone(), answer: Some(answer) })
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_waits_for_the_first_answer_and_one_for_the_session_lasts() {
    let laptop = Machine::founder();
    let (client, mut first) = laptop.open(&guarded()).await;
    let id = first.session_id().to_owned();
    for (name, option, is_made) in
        [("a", "refuse", false), ("b", "once", true), ("c", "session", true)]
    {
        first.enqueue(&write(name)).await.unwrap();
        let modal = next!(first, ModalRaised);
        assert!(
            client.status(&id).await.unwrap().waiting && !laptop.path("work").join(name).exists()
        );
        let mut second = client.attach(&id, AttachIntent::Attach).await.unwrap();
        assert_eq!(second.state().modals, std::slice::from_ref(&modal));
        second.command(respond(&modal, Answer::OptionId(option.into()))).await.unwrap();
        first.command(respond(&modal, Answer::OptionId("once".into()))).await.unwrap_err();
        next!(first, TurnCompleted);
        assert_eq!(laptop.path("work").join(name).exists(), is_made);
    }
    laptop.run(&["stop", &id]).ok();
    laptop.run(&["send", &id, "--wait", &write("d")]).ok();
    assert!(laptop.path("work/d").exists());

    let mut again = client.attach(&id, AttachIntent::Start).await.unwrap();
    again.enqueue(r#"/tool read_file {"path": "d"}"#).await.unwrap();
    next!(again, ModalRaised);
    again.command(Do::Interrupt(v1::Interrupt {})).await.unwrap();
    next!(again, TurnCompleted);
    assert!(again.state().modals.is_empty() && !client.status(&id).await.unwrap().waiting);
}

#[tokio::test(flavor = "multi_thread")]
async fn lines_answer_approvals_questions_and_forms() {
    let laptop = Machine::founder();
    let mut agent = guarded();
    agent["template"]["tools"].as_array_mut().unwrap().push(fixture(&laptop));
    let (_, id) = laptop.create(&agent).await;
    let form = json!({"type": "object", "required": ["age", "ok", "size"], "properties": {
        "age": {"type": "integer", "minimum": 0},
        "nick": {"type": "string"},
        "ok": {"type": "boolean"},
        "size": {"type": "string", "enum": ["small", "large"]},
    }});
    let form = format!("/tool form {form}");
    let lines = [
        &write("made"),
        "yes",
        "1",
        "/ask Name?",
        "Ada",
        &form,
        "old",
        "-1",
        "36",
        "/1",
        "2",
        "2",
        &form,
        "/decline",
    ];
    let mut attached = laptop.start(&["attach", &id]);
    attached.write(&lines.join("\n"));
    let ran = attached.wait().ok();

    assert!(laptop.path("work/made").exists());
    let said: Vec<_> = ran.stdout.lines().collect();
    assert_eq!(said[1], "Ada");
    let accepted =
        json!({"action": "accept", "content": {"age": 36, "ok": false, "size": "large"}});
    assert_eq!(values(&said[2..].concat()), [accepted, json!({"action": "decline"})]);
    for shown in [
        "? Allow `write_file`",
        r#"{"path":"made""#,
        "Type a number",
        "`odd` asks: Who?",
        "Try again",
    ] {
        assert!(ran.stderr.contains(shown), "{shown}: {}", ran.stderr);
    }
}

#[test]
fn with_nobody_to_ask_no_modal_waits_and_continue_takes_the_flags_anew() {
    let laptop = Machine::founder();
    laptop.run(&["run", "--continue", "-p", "Hi"]).fails(&["not-found", "--continue"]);
    let asked = laptop.run_agent(&guarded(), &["--yes", "--json", "-p", "/ask Name?"]).ok();
    assert!(asked.frames("modalRaised").is_empty() && asked.stdout.contains("declined"));
    laptop.run(&["run", "echo", "--cwd", "/", "-p", "Elsewhere"]).ok();

    laptop.run(&["run", "--continue", "-p", &write("a")]).fails(&["not approved"]);
    laptop.run(&["run", "--continue", "--yes", "-p", &write("b")]).ok();
    assert!(!laptop.path("work/a").exists() && laptop.path("work/b").exists());
    assert_eq!(laptop.run(&["sessions", "--json"]).json().as_array().unwrap().len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_real_servers_form_is_filled_in() {
    let laptop = Machine::founder();
    let command = tool("npm/node_modules/.bin/mcp-server-everything");
    let connection = json!({"kind": "stdio", "command": command, "args": ["stdio"]});
    let server = json!({"kind": "mcp", "serverName": "all", "connection": connection, "trust-profile": "read-only"});
    let (_, mut viewer) = laptop.open(&manifest(echo(), &[server])).await;
    viewer.enqueue("/tool trigger-elicitation-request {}").await.unwrap();
    let said = loop {
        let modal = match until(&mut viewer, Some).await {
            Seen::ModalRaised(modal) => modal,
            Seen::TurnCompleted(turn) => break turn.final_text,
            _ => continue,
        };
        // The first option is a choice, or else leaves out a field that is not required.
        let answer = modal
            .options
            .first()
            .map_or(Answer::Text("Ada".into()), |option| Answer::OptionId(option.id.clone()));
        viewer.command(respond(&modal, answer)).await.unwrap();
    };
    assert!(said.contains(r#""name": "Ada""#) && said.contains(r#""check": true"#), "{said}");
}
