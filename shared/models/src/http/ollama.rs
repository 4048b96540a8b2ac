//! Ollama's own API. `genai`'s adapter for it cannot send `num_ctx` and several other options.

use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use genai::chat::{ChatStreamEvent, MessageContent, StreamChunk, StreamEnd, ToolCall, Usage};
use outrigger_manifest::{Effort, Model, Thinking};
use outrigger_wire::limits;
use outrigger_wire::v1::{HistoryItem, Role};
use serde_json::{Value, json};
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;

use super::messages::{CAPTION, groups, object};
use super::options::without_nulls;
use super::retry::Answer;
use super::target::Head;
use crate::Prompt;

pub(super) fn body(model: &Model, prompt: &Prompt) -> Value {
    let sampling = &model.sampling;
    let system = (!prompt.instructions.is_empty())
        .then(|| json!({"role": "system", "content": prompt.instructions}));
    let tools = prompt.tools.iter().map(|tool| {
        let function = json!({"name": tool.name, "description": tool.description, "parameters": object(&tool.input_schema_json)});
        json!({"type": "function", "function": function})
    });
    let history = groups(prompt).flat_map(|(items, images)| {
        let images: Vec<_> = images.into_iter().map(|(_, data)| data).collect();
        let shown = (!images.is_empty())
            .then(|| json!({"role": "user", "content": CAPTION, "images": images}));
        items.iter().flat_map(messages).chain(shown)
    });
    let think = sampling.thinking.map(|thinking| {
        if thinking == Thinking::Level(Effort::None) { Thinking::Switched(false) } else { thinking }
    });
    let options = without_nulls([
        ("temperature", json!(sampling.temperature)),
        ("top_p", json!(sampling.top_p)),
        ("top_k", json!(sampling.top_k)),
        ("frequency_penalty", json!(sampling.frequency_penalty)),
        ("presence_penalty", json!(sampling.presence_penalty)),
        ("num_predict", json!(sampling.max_output_tokens)),
        ("num_ctx", json!(sampling.num_ctx)),
    ]);
    without_nulls([
        ("model", json!(model.wire_name)),
        ("stream", json!(true)),
        ("messages", system.into_iter().chain(history).collect()),
        ("tools", if prompt.tools.is_empty() { Value::Null } else { tools.collect() }),
        ("options", options),
        ("think", json!(think)),
        ("keep_alive", json!(sampling.keep_alive)),
    ])
}

fn messages(item: &HistoryItem) -> Vec<Value> {
    match item.role() {
        Role::User => vec![json!({"role": "user", "content": item.text()})],
        Role::Assistant => {
            let calls = item.tool_calls().map(|call| json!({"function": {"name": call.name, "arguments": object(&call.arguments_json)}}));
            vec![json!({"role": "assistant", "content": item.text(), "tool_calls": calls.collect::<Value>()})]
        }
        Role::Tool => item.tool_results().map(|result| json!({"role": "tool", "tool_name": result.name, "content": result.text()})).collect(),
        Role::Notice | Role::Unspecified => Vec::new(),
    }
}

fn broken(cause: impl std::error::Error) -> genai::Error {
    genai::Error::Internal(outrigger_wire::chain(&cause))
}

/// The answer, as `genai` would give it.
pub(super) fn ask(client: &reqwest::Client, head: &Head, body: &Value) -> Answer {
    let request = head
        .headers
        .iter()
        .fold(client.post(head.url.clone()), |request, (name, value)| request.header(name, value));
    let answer = request.json(body).send().map_err(broken).and_then(|response| async {
        let (status, headers) = (response.status(), Box::new(response.headers().clone()));
        let bytes = StreamReader::new(response.bytes_stream().map_err(std::io::Error::other));
        let mut lines =
            FramedRead::new(bytes, LinesCodec::new_with_max_length(limits::MESSAGE_BYTES))
                .map_err(broken);
        if !status.is_success() {
            let body = lines.next().await.and_then(Result::ok).unwrap_or_default();
            return Err(genai::Error::HttpError {
                status,
                canonical_reason: String::new(),
                body,
                headers,
            });
        }
        let mut calls = Vec::new();
        let events = lines.map(move |line| events(&line?, &mut calls));
        Ok(events.map_ok(|events| stream::iter(events).map(Ok)).try_flatten())
    });
    answer.try_flatten_stream().boxed()
}

fn events(line: &str, calls: &mut Vec<ToolCall>) -> genai::Result<Vec<ChatStreamEvent>> {
    let chunk: Value = if line.trim().is_empty() {
        Value::Null
    } else {
        serde_json::from_str(line).map_err(broken)?
    };
    if !chunk["error"].is_null() || calls.len() > limits::STEP_CALLS {
        return Err(genai::Error::Internal(format!(
            "after {} calls: {}",
            calls.len(),
            chunk["error"]
        )));
    }
    let message = &chunk["message"];
    calls.extend(message["tool_calls"].as_array().into_iter().flatten().map(|call| ToolCall {
        call_id: call["id"].as_str().unwrap_or_default().into(),
        fn_name: call["function"]["name"].as_str().unwrap_or_default().into(),
        fn_arguments: call["function"]["arguments"].clone(),
        thought_signatures: None,
    }));
    let text = |member: &str| {
        message[member]
            .as_str()
            .filter(|text| !text.is_empty())
            .map(|text| StreamChunk { content: text.into() })
    };
    let count = |member: &str| chunk[member].as_i64().and_then(|count| count.try_into().ok());
    let end = (chunk["done"] == true).then(|| StreamEnd {
        captured_usage: Some(Usage {
            prompt_tokens: count("prompt_eval_count"),
            completion_tokens: count("eval_count"),
            ..Default::default()
        }),
        captured_stop_reason: chunk["done_reason"].as_str().map(|reason| reason.to_owned().into()),
        captured_content: Some(MessageContent::from_tool_calls(std::mem::take(calls))),
        ..Default::default()
    });
    let events = [
        text("thinking").map(ChatStreamEvent::ReasoningChunk),
        text("content").map(ChatStreamEvent::Chunk),
        end.map(ChatStreamEvent::End),
    ];
    Ok(events.into_iter().flatten().collect())
}
