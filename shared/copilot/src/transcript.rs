//! Writes a history as the file from which the CLI resumes a session.

use std::io::{self, Write};
use std::time::SystemTime;

use outrigger_wire::v1::{HistoryItem, Role, ToolCall, ToolOutcome, ToolResult};
use serde_json::{Map, Value, json};
use uuid::Uuid;

pub(crate) fn write(
    mut file: impl Write,
    session_id: &str,
    history: &[HistoryItem],
) -> io::Result<()> {
    let now = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
    let start = json!({
        "sessionId": session_id, "version": 1, "producer": "outrigger", "copilotVersion": "1.0.0",
        "startTime": now,
    });
    for (kind, data) in
        [("session.start", start)].into_iter().chain(history.iter().flat_map(events))
    {
        let event = json!({"type": kind, "data": data, "id": Uuid::new_v4(), "timestamp": now, "parentId": null});
        writeln!(file, "{event}")?;
    }
    file.flush()
}

fn events(item: &HistoryItem) -> Vec<(&'static str, Value)> {
    let content = item.text();
    let calls: Vec<_> = item.tool_calls().map(tool_request).collect();
    match item.role() {
        Role::User => vec![("user.message", json!({"content": content}))],
        Role::Assistant if !content.is_empty() || !calls.is_empty() => {
            let message =
                json!({"messageId": Uuid::new_v4(), "content": content, "toolRequests": calls});
            vec![("assistant.message", message)]
        }
        Role::Tool => item
            .tool_results()
            .map(|result| ("tool.execution_complete", completion_data(result)))
            .collect(),
        Role::Assistant | Role::Notice | Role::Unspecified => Vec::new(),
    }
}

fn tool_request(call: &ToolCall) -> Value {
    // APIs refuse a history with malformed arguments. The call's result says what was wrong.
    let arguments: Map<_, _> = serde_json::from_str(&call.arguments_json).unwrap_or_default();
    json!({"toolCallId": call.call_id, "name": call.name, "arguments": arguments})
}

fn completion_data(result: &ToolResult) -> Value {
    let id = &result.call_id;
    let text = result.text();
    match result.outcome() {
        ToolOutcome::Succeeded => {
            json!({"toolCallId": id, "success": true, "result": {"content": text}})
        }
        _ => json!({"toolCallId": id, "success": false, "error": {"message": text}}),
    }
}
