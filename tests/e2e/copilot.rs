//! The real Copilot CLI: offline against the scripted model, and with a token against a stand-in for GitHub.

mod contained;
mod github;
mod on_hosts;
mod subagents;
mod tools;
mod turns;

use outrigger_client::v1::ToolOutcome;
use outrigger_client::v1::modal_response::Answer;
use serde_json::{Value, json};

use crate::support::*;

const OWN_TOOLS: &str = "github-cli-builtin-tools";

fn calls(calls: &[(&str, Value)]) -> Reply {
    Reply::calls(&Vec::from_iter(calls.iter().map(|(name, input)| (*name, input.to_string()))))
}

/// A reply of one delta, which ends for this reason.
fn finishing(delta: &Value, reason: &str) -> Reply {
    let chunk = |delta: &Value, reason: Option<&str>| {
        let choice = json!({"index": 0, "delta": delta, "finish_reason": reason});
        format!("data: {}\n\n", json!({"id": "c", "choices": [choice]}))
    };
    let start = chunk(&json!({"role": "assistant"}), None);
    let end = [chunk(&json!({}), Some(reason)), "data: [DONE]\n\n".into()];
    Reply::raw(200, "text/event-stream", [[start, chunk(delta, None)], end].concat())
}

fn bash(command: &str) -> (&'static str, Value) {
    ("bash", json!({"command": command, "description": "A step"}))
}

/// Copilot's own tools, with no approvals.
fn unasked() -> Value {
    json!({"kind": OWN_TOOLS, "approvalMode": {"kind": "never"}})
}

async fn respond(viewer: &mut Attachment, modal: &v1::Modal, answer: Answer) {
    let response = v1::ModalResponse { modal_id: modal.id.clone(), answer: Some(answer) };
    viewer.command(Do::ModalResponse(response)).await.unwrap();
}

/// Every stored result's tool, outcome and text, in the order of their call ids.
async fn results(client: &Client, id: &str) -> Vec<(String, ToolOutcome, String)> {
    let history = client.history(id, 0..u64::MAX).await.unwrap();
    let steps = history.chunk_by(|a, b| a.role() == b.role());
    let sorted = steps.flat_map(|items| {
        let mut results: Vec<_> = items.iter().flat_map(v1::HistoryItem::tool_results).collect();
        results.sort_by_key(|result| &result.call_id);
        results
    });
    sorted.map(|result| (result.name.clone(), result.outcome(), result.text())).collect()
}

/// The roles of a request's messages after the system's, a letter each.
fn roles(request: &Request) -> String {
    let messages = request.body["messages"].as_array().unwrap().iter().skip(1);
    messages.map(|message| &message["role"].as_str().unwrap()[..1]).collect()
}

fn offered(request: &Request) -> Vec<&str> {
    let tools = request.body["tools"].as_array().into_iter().flatten();
    tools.map(|tool| tool["function"]["name"].as_str().unwrap()).collect()
}

/// The node's processes whose command line has this in it.
fn running(machine: &Machine, part: &str) -> Vec<i32> {
    let has_it = |pid: &i32| {
        std::fs::read_to_string(format!("/proc/{pid}/cmdline"))
            .is_ok_and(|line| line.contains(part))
    };
    descendants(machine.pid()).into_iter().filter(has_it).collect()
}
