//! Approvals, questions and the approval mode in an editor.

use serde_json::{Value, json};

use super::client::Editor;
use super::{guarded, write};
use crate::subagents::parent_of;
use crate::support::*;

fn kinds(request: &Value) -> Vec<&Value> {
    request["params"]["options"].as_array().unwrap().iter().map(|option| &option["kind"]).collect()
}

#[test]
fn only_an_offered_option_approves_and_every_argument_is_revealed() {
    let laptop = Machine::founder();
    let (mut editor, session) = Editor::with(&laptop, &guarded(echo()), &[]);
    let selected = |id| json!({"outcome": "selected", "optionId": id});
    let refusals =
        [selected("option:refuse"), selected("yes"), json!({"outcome": "cancelled"}), json!(7)];
    for outcome in refusals {
        let prompt = editor.prompt(&session, &write("refused"));
        let request = editor.permission();
        editor.reply(&request, outcome);
        editor.finish(&session, &prompt);
        assert_eq!(editor.updates(&session, "tool_call_update").pop().unwrap()["status"], "failed");
    }
    assert!(!laptop.path("work/refused").exists());

    let prompt = editor.prompt(&session, &write("a\u{200b}b"));
    let request = editor.permission();
    let card = &request["params"]["toolCall"];
    assert_eq!(
        card["toolCallId"],
        editor.updates(&session, "tool_call").pop().unwrap()["toolCallId"]
    );
    let shown = card["content"][1]["content"]["text"].as_str().unwrap();
    assert!(shown.contains("path: a\\u{200b}b\ncontent: made"), "{shown}");
    assert_eq!(kinds(&request), ["allow_once", "allow_always", "reject_once"]);
    editor.choose(&request, "Allow for this session");
    editor.finish(&session, &prompt);
    editor.turn(&session, &write("unasked"));
    assert!(laptop.path("work/a\u{200b}b").exists() && laptop.path("work/unasked").exists());

    let prompt = editor.prompt(&session, r#"/tool read_file {"path": "unasked"}"#);
    assert_eq!(editor.permission()["params"]["toolCall"]["kind"], "other");
    editor.cancel(&session);
    assert_eq!(editor.result(&prompt)["stopReason"], "cancelled");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_that_another_viewer_answers_is_withdrawn_and_a_late_answer_does_nothing() {
    let laptop = Machine::founder();
    let (mut editor, session) = Editor::with(&laptop, &guarded(echo()), &[]);
    let mut viewer = laptop.client().attach(&session, AttachIntent::Attach).await.unwrap();
    let prompt = editor.prompt(&session, &write("first"));
    let stale = editor.permission();
    let modal_id = next!(viewer, ModalRaised).id;
    let answer = Some(v1::modal_response::Answer::OptionId("once".into()));
    viewer.command(Do::ModalResponse(v1::ModalResponse { modal_id, answer })).await.unwrap();
    let withdrawal = editor.take(|message| message["method"] == "$/cancel_request");
    assert_eq!(withdrawal["params"]["requestId"], stale["id"]);
    editor.finish(&session, &prompt);

    let prompt = editor.prompt(&session, &write("second"));
    let request = editor.permission();
    editor.choose(&stale, "Allow once");
    editor.choose(&request, "Refuse");
    editor.finish(&session, &prompt);
    assert!(laptop.path("work/first").exists() && !laptop.path("work/second").exists());
}

#[test]
fn a_freeform_question_is_answered_by_the_next_message_or_declined() {
    let laptop = Machine::founder();
    let (mut editor, session) = Editor::with(&laptop, &manifest(echo(), &[]), &[]);
    let prompt = editor.prompt(&session, "/ask Which colour?");
    let request = editor.permission();
    assert_eq!(request["params"]["toolCall"]["title"], "Which colour?");
    editor.choose(&request, "Type an answer");
    assert!(editor.finish(&session, &prompt).contains("Your next message is the answer."));
    assert_eq!(editor.turn(&session, "Teal"), "Teal");

    let prompt = editor.prompt(&session, "/ask Which size?");
    let request = editor.permission();
    editor.choose(&request, "Decline");
    assert_eq!(editor.finish(&session, &prompt), "The question was declined.");
}

#[test]
fn a_subagents_approval_names_it_and_can_be_given() {
    let laptop = Machine::founder();
    let agent =
        parent_of(echo(), &[json!({"kind": "filesystem", "approvalMode": {"kind": "always"}})]);
    let (mut editor, session) = Editor::with(&laptop, &agent, &[]);
    let task = json!({"name": "helper", "text": write("below")});
    editor.turn(&session, &format!("/tool agent_session_create {task}"));
    let request = editor.permission();
    let card = &request["params"]["toolCall"];
    assert!(card["title"].as_str().unwrap().starts_with("The subagent "), "{card}");
    assert_eq!(
        card["toolCallId"],
        editor.updates(&session, "tool_call").pop().unwrap()["toolCallId"]
    );
    editor.choose(&request, "Allow once");
    eventually("the subagent writes", || laptop.path("work/below").exists());
}

#[test]
fn a_sandbox_asks_about_a_host() {
    let (laptop, site) = (Machine::founder(), Site::at("127.0.0.1"));
    let shell = json!({"kind": "shell", "trust-profile": "dev", "approvalMode": {"kind": "never"}});
    let (mut editor, session) =
        Editor::with(&laptop, &manifest(echo(), &[shell]), &["--trust-profile", "dev"]);
    let command = format!("curl -sSf --proxytunnel http://{}/", site.address);
    let prompt = editor.prompt(&session, &format!("/tool shell {}", json!({"command": command})));
    let request = editor.permission();
    assert!(request["params"]["toolCall"]["title"].as_str().unwrap().contains(&site.address));
    assert_eq!(kinds(&request), ["allow_once", "allow_always", "allow_always", "reject_once"]);
    assert!(site.heard().is_empty());
    editor.choose(&request, "Allow once");
    editor.finish(&session, &prompt);
    assert!(!site.heard().is_empty());
    let call = editor.updates(&session, "tool_call").remove(0);
    assert_eq!([&call["kind"], &call["title"]], ["execute", &command]);
}

#[test]
fn yes_holds_for_the_editors_turns_until_a_mode_is_set_from_either_side() {
    let laptop = Machine::founder();
    let mut editor =
        Editor::start(&laptop, &[&laptop.write("agent.json", guarded(echo())), "--yes"]);
    let created = editor.call("session/new", json!({"cwd": laptop.path("work"), "mcpServers": []}));
    assert_eq!(created["modes"]["currentModeId"], "allow");
    let session = created["sessionId"].as_str().unwrap();
    editor.turn(session, &write("allowed"));
    assert_eq!(laptop.session("approvals"), "ask");

    editor.call("session/set_mode", json!({"sessionId": session, "modeId": "refuse"}));
    assert_eq!(laptop.session("approvals"), "refuse");
    editor.turn(session, &write("refused"));
    assert!(laptop.path("work/allowed").exists() && !laptop.path("work/refused").exists());

    laptop.run(&["approvals", session, "ask"]).ok();
    editor.wait_for("current_mode_update");
    assert_eq!(editor.updates(session, "current_mode_update")[0]["currentModeId"], "ask");
}

#[test]
fn a_servers_form_is_filled_in_by_choosing() {
    let laptop = Machine::founder();
    let (mut editor, session) = Editor::with(&laptop, &manifest(echo(), &[fixture(&laptop)]), &[]);
    let size = json!({"type": "string", "enum": ["small", "large"]});
    let form = json!({"type": "object", "properties": {"size": size}, "required": ["size"]});
    let prompt = editor.prompt(&session, &format!("/tool form {form}"));
    let request = editor.permission();
    assert_eq!(kinds(&request), ["allow_once", "allow_once", "reject_once"]);
    editor.choose(&request, "large");
    assert!(editor.finish(&session, &prompt).contains(r#"{"size": "large"}"#));
}
