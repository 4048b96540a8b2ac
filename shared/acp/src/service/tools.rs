//! The session's other tools, as the MCP server that an agent is given. The caller checks and runs
//! each call.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use outrigger_wire::VERSION;
use outrigger_wire::v1::content_part::Kind as Part;
use outrigger_wire::v1::{ToolDefinition, ToolOutcome, ToolResult};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::call::{SERVER_NAME, new_call};
use crate::service::{ServiceEvent, Shared};

/// The newest comes first.
const PROTOCOL_VERSIONS: [&str; 3] = ["2025-11-25", "2025-06-18", "2025-03-26"];
/// A call may wait long for an approval, and progress keeps the agent from giving up on it.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);

fn event_stream(messages: impl Stream<Item = Value> + Send + 'static) -> Response {
    let event = |mut message: Value| {
        message["jsonrpc"] = "2.0".into();
        format!("event: message\ndata: {message}\n\n")
    };
    // The comment gets the response's head sent.
    let events = stream::iter([": open\n\n".to_owned()]).chain(messages.map(event));
    ([(CONTENT_TYPE, "text/event-stream")], Body::from_stream(events.map(Ok::<_, Infallible>)))
        .into_response()
}

/// Announces each change of the tools.
pub(crate) async fn listen(State(Shared { mut tools, .. }): State<Shared>) -> Response {
    tools.mark_unchanged();
    event_stream(stream::unfold(tools, async |mut tools| {
        tools.changed().await.ok()?;
        Some((json!({"method": "notifications/tools/list_changed"}), tools))
    }))
}

pub(crate) async fn answer(State(shared): State<Shared>, body: Bytes) -> Response {
    let Ok(request @ Value::Object(_)) = serde_json::from_slice(&body) else {
        return StatusCode::BAD_REQUEST.into_response();
    };
    let (Some(id), Some(method)) = (request.get("id"), request["method"].as_str()) else {
        return StatusCode::ACCEPTED.into_response();
    };
    let params = &request["params"];
    let tools = shared.tools.borrow().clone();
    let (member, value) = match method {
        "initialize" => {
            let version =
                PROTOCOL_VERSIONS.into_iter().find(|version| params["protocolVersion"] == *version);
            let result = json!({
                "protocolVersion": version.unwrap_or(PROTOCOL_VERSIONS[0]),
                "capabilities": {"tools": {"listChanged": true}},
                "serverInfo": {"name": SERVER_NAME, "version": VERSION},
            });
            ("result", result)
        }
        "ping" => ("result", json!({})),
        "tools/list" => ("result", json!({"tools": Vec::from_iter(tools.iter().map(describe))})),
        "tools/call" => match tools.iter().find(|tool| params["name"] == tool.name) {
            Some(tool) => return call(&shared, &tool.name, &request).await,
            None => ("error", json!({"code": -32602, "message": "There is no tool of that name."})),
        },
        _ => ("error", json!({"code": -32601, "message": "Method not found"})),
    };
    let answer = json!({"jsonrpc": "2.0", "id": id, member: value});
    ([(CONTENT_TYPE, "application/json")], answer.to_string()).into_response()
}

fn describe(tool: &ToolDefinition) -> Value {
    let schema = serde_json::from_str(&tool.input_schema_json).unwrap_or(json!({"type": "object"}));
    json!({"name": tool.name, "description": tool.description, "inputSchema": schema})
}

async fn call(shared: &Shared, name: &str, request: &Value) -> Response {
    let (reply, result) = oneshot::channel();
    let call = new_call(name, request["params"].get("arguments").unwrap_or(&json!({})));
    // If the conversation is over, the reply is dropped with the event.
    drop(shared.events.send(ServiceEvent::Call(call, reply)).await);
    let id = request["id"].clone();
    let token = request["params"]["_meta"].get("progressToken").cloned();
    event_stream(stream::unfold(Some((result, id, token, 1)), async |waiting| {
        let (mut result, id, token, count) = waiting?;
        tokio::select! {
            result = &mut result => Some((json!({"id": id, "result": to_mcp(result.ok())}), None)),
            () = tokio::time::sleep(PROGRESS_INTERVAL), if token.is_some() => {
                let params = json!({"progressToken": token, "progress": count});
                let progress = json!({"method": "notifications/progress", "params": params});
                Some((progress, Some((result, id, token, count + 1))))
            }
        }
    }))
}

fn to_mcp(result: Option<ToolResult>) -> Value {
    let Some(result) = result else {
        let text = json!({"type": "text", "text": "The turn is over. The call may have acted."});
        return json!({"content": [text], "isError": true});
    };
    let image = |part: &outrigger_wire::v1::ContentPart| match &part.kind {
        Some(Part::Media(media)) if media.media_type.starts_with("image/") => {
            let data = BASE64_STANDARD.encode(&media.data);
            Some(json!({"type": "image", "mimeType": media.media_type, "data": data}))
        }
        _ => None,
    };
    let text = json!({"type": "text", "text": result.text()});
    let content = Vec::from_iter([text].into_iter().chain(result.content.iter().filter_map(image)));
    json!({"content": content, "isError": result.outcome() != ToolOutcome::Succeeded})
}
