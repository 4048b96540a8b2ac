//! OpenAI's Chat Completions API, which most other servers speak in a dialect of their own.

mod chunks;
mod dispatcher;

use serde_json::{Value, json};

pub(super) use self::chunks::ChatDecoder;
use self::dispatcher::Dispatcher;
use super::{NO_SIGNATURE, Request, function_tool, list_or_null, with_extra, without_nulls};
use crate::http::message::{
    AssistantMessage, Call, CallResult, FILLER_REPLY, Image, Message, UserMessage,
};

/// Sets `dispatcher_name` if there are more tools than the API takes.
pub(super) fn encode(request: &Request<'_>, dispatcher_name: &mut Option<String>) -> Value {
    let Request { model, api, dialect, .. } = request;
    let sampling = &model.sampling;
    let dispatcher = Dispatcher::new(&request.prompt.tools);
    *dispatcher_name = dispatcher.name();
    let instructions = request.instructions().map(String::from);
    let system: Vec<_> = instructions.into_iter().chain(dispatcher.instructions()).collect();
    let mut messages = Vec::new();
    if !system.is_empty() {
        messages.push(json!({"role": "system", "content": system.join("\n\n")}));
    }
    for message in request.messages {
        match message {
            Message::User(said) => messages.push(user(said)),
            Message::Assistant(step) => messages.push(assistant(step, request, &dispatcher)),
            Message::Results(all) => messages.extend(results(all, dialect.needs_alternation)),
        }
    }
    // OpenAI's reasoning models refuse the older name, and many other servers ignore the newer.
    let is_openai = api.wire == outrigger_manifest::Wire::Responses
        && (model.has_own_endpoint() || api.endpoint.is_none());
    let output_limit = if is_openai == dialect.swaps_output_limit {
        "max_tokens"
    } else {
        "max_completion_tokens"
    };
    let asks_for_caching = api.needs_cache_control && !dialect.refuses_cache_control;
    without_nulls([
        ("model", json!(model.wire_name)),
        ("stream", json!(true)),
        ("stream_options", json!({"include_usage": true})),
        ("tools", list_or_null(dispatcher.declared().iter().map(function_tool).collect())),
        ("messages", messages.into()),
        ("prompt_cache_key", json!(is_openai.then(|| request.cache_key()))),
        ("cache_control", json!(asks_for_caching.then(|| json!({"type": "ephemeral"})))),
        ("reasoning_effort", json!(request.openai_effort())),
        ("temperature", json!(sampling.temperature)),
        ("top_p", json!(sampling.top_p)),
        ("top_k", json!(sampling.top_k)),
        ("frequency_penalty", json!(sampling.frequency_penalty)),
        ("presence_penalty", json!(sampling.presence_penalty)),
        (output_limit, json!(sampling.max_output_tokens)),
    ])
}

fn assistant(
    step: &AssistantMessage,
    Request { dialect, .. }: &Request<'_>,
    dispatcher: &Dispatcher<'_>,
) -> Value {
    let tool_call = |(index, call): (usize, &Call)| {
        let (name, arguments) = dispatcher.as_called(call);
        let function = json!({"name": name, "arguments": arguments.to_string()});
        let mut sent = with_extra(
            json!({"id": call.id, "type": "function", "function": function}),
            &call.extra,
        );
        if dialect.needs_signatures && index == 0 && call.extra.is_empty() {
            sent["extra_content"] = json!({"google": {"thought_signature": NO_SIGNATURE}});
        }
        sent
    };
    let mut message = without_nulls([
        ("role", json!("assistant")),
        ("tool_calls", list_or_null(step.calls().enumerate().map(tool_call).collect())),
        ("reasoning_content", json!(dialect.needs_reasoning.then_some(&step.reasoning))),
    ]);
    // This is how the API itself writes a step of calls alone, and some servers refuse an empty text.
    message["content"] = json!(Some(step.text()).filter(|text| !text.is_empty()));
    for opaque in step.opaque().filter_map(Value::as_object) {
        if !(dialect.refuses_reasoning && opaque.contains_key("reasoning_content")) {
            message = with_extra(message, opaque);
        }
    }
    message
}

fn results(results: &[CallResult], needs_alternation: bool) -> Vec<Value> {
    let result = |result: &CallResult| json!({"role": "tool", "tool_call_id": result.call_id, "content": result.text});
    let mut messages: Vec<_> = results.iter().map(result).collect();
    if let Some(images) = UserMessage::showing(results) {
        if needs_alternation {
            messages.push(json!({"role": "assistant", "content": FILLER_REPLY}));
        }
        messages.push(user(&images));
    }
    messages
}

fn user(UserMessage { text, images }: &UserMessage) -> Value {
    if images.is_empty() {
        return json!({"role": "user", "content": text});
    }
    let image =
        |image: &Image| json!({"type": "image_url", "image_url": {"url": image.data_url()}});
    let content =
        [json!({"type": "text", "text": text})].into_iter().chain(images.iter().map(image));
    json!({"role": "user", "content": Vec::from_iter(content)})
}
