use serde_json::{Value, json};

use super::{State, list, require};
use crate::support::*;

/// The real server refuses none of this: it loses the history in silence.
pub(super) fn reply(
    Request { path, body, .. }: &Request,
    state: &mut State,
) -> Result<Reply, String> {
    require(path == "/api/chat", "Not Found")?;
    require(body["truncate"] == false && body["shift"] == false, "Old messages would be dropped.")?;
    require(
        body["options"]["num_ctx"] == 40960,
        "The model would be loaded with a small context.",
    )?;
    for call in list(&body["messages"]).iter().flat_map(|message| list(&message["tool_calls"])) {
        require(call["function"]["arguments"].is_object(), "cannot unmarshal string into a map")?;
    }
    let say = state.next();
    let calls = say
        .calls
        .iter()
        .map(|(name, arguments)| json!({"function": {"name": name, "arguments": arguments}}));
    let thinking = [json!({"thinking": "thought-"}), json!({"thinking": state.steps.to_string()})];
    Ok(chat(
        &[&thinking[..], &[json!({"content": say.text, "tool_calls": Value::from_iter(calls)})]]
            .concat(),
        "stop",
    ))
}

pub(crate) fn chat(messages: &[Value], done_reason: &str) -> Reply {
    let lines = messages.iter().map(|message| json!({"message": message, "done": false}));
    let end = json!({"message": {"content": ""}, "done": true, "done_reason": done_reason, "prompt_eval_count": 11, "eval_count": 7});
    Reply::raw(
        200,
        "application/x-ndjson",
        lines.chain([end]).map(|line| format!("{line}\n")).collect(),
    )
}
