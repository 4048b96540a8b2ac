//! Ollama's own API. Its Chat Completions endpoint cannot be told how much context to load.

use outrigger_manifest::{Effort, Thinking};
use outrigger_wire::v1::{ToolCall, Usage};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Decoder, Request, arguments_text, function_tool, list_or_null, parse, rejected, without_nulls,
};
use crate::http::answer::{Answer, Finish};
use crate::http::failure::Failure;
use crate::http::message::{Message, UserMessage};
use crate::http::replay::Extra;

pub(super) fn encode(request: &Request<'_>) -> Value {
    let Request { model, dialect, .. } = request;
    let sampling = &model.sampling;
    let system = request.instructions().map(|text| json!({"role": "system", "content": text}));
    let think = sampling.thinking.map(|thinking| {
        if thinking == Thinking::Level(Effort::None) { Thinking::Switched(false) } else { thinking }
    });
    let num_ctx = sampling.num_ctx.or(model.context_window).map(u32::from).or(dialect.num_ctx);
    let options = without_nulls([
        ("temperature", json!(sampling.temperature)),
        ("top_p", json!(sampling.top_p)),
        ("top_k", json!(sampling.top_k)),
        ("frequency_penalty", json!(sampling.frequency_penalty)),
        ("presence_penalty", json!(sampling.presence_penalty)),
        ("num_predict", json!(sampling.max_output_tokens)),
        ("num_ctx", json!(num_ctx)),
    ]);
    without_nulls([
        ("model", json!(model.wire_name)),
        ("stream", json!(true)),
        // Otherwise what does not fit is dropped in silence, from the prompt and during the answer.
        ("truncate", json!(false)),
        ("shift", json!(false)),
        ("tools", request.tools(function_tool)),
        (
            "messages",
            system.into_iter().chain(request.messages.iter().flat_map(messages)).collect(),
        ),
        ("options", options),
        ("think", json!(think)),
        ("keep_alive", json!(sampling.keep_alive)),
    ])
}

fn user(UserMessage { text, images }: &UserMessage) -> Value {
    let images = list_or_null(images.iter().map(|image| json!(image.base64)).collect());
    without_nulls([("role", json!("user")), ("content", json!(text)), ("images", images)])
}

fn messages(message: &Message) -> Vec<Value> {
    match message {
        Message::User(message) => vec![user(message)],
        Message::Assistant(step) => {
            let calls = step.calls().map(
                |call| json!({"id": call.id, "function": {"name": call.name, "arguments": call.arguments}}),
            );
            vec![without_nulls([
                ("role", json!("assistant")),
                ("content", json!(step.text())),
                ("thinking", json!(step.opaque().find_map(|opaque| opaque.get("thinking")))),
                ("tool_calls", list_or_null(calls.collect())),
            ])]
        }
        Message::Results(results) => {
            let image_message = UserMessage::showing(results).as_ref().map(user);
            let results = results.iter().map(|result| {
                json!({"role": "tool", "tool_call_id": result.call_id, "tool_name": result.name, "content": result.text})
            });
            results.chain(image_message).collect()
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Chunk {
    message: Delta,
    done: bool,
    done_reason: String,
    prompt_eval_count: Option<u64>,
    eval_count: Option<u64>,
    error: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Delta {
    content: String,
    thinking: String,
    tool_calls: Option<Vec<Call>>,
}

#[derive(Deserialize)]
struct Call {
    id: Option<String>,
    function: Function,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Function {
    name: String,
    arguments: Value,
}

#[derive(Default)]
pub(super) struct OllamaDecoder {
    /// The index of the answer's slot that holds the thinking to replay.
    thinking: Option<usize>,
}

impl Decoder for OllamaDecoder {
    fn decode(&mut self, data: &str, answer: &mut Answer) -> Result<(), Failure> {
        let chunk: Chunk = parse(data)?;
        if let Some(error) = chunk.error {
            return Err(rejected(&error));
        }
        let Delta { content, thinking, tool_calls } = chunk.message;
        if !thinking.is_empty() {
            let index = *self.thinking.get_or_insert_with(|| answer.push_opaque(json!({})));
            answer.push_reasoning(&thinking);
            answer.extend_opaque(index, "thinking", &thinking);
        }
        answer.push_text(&content);
        for Call { id, function: Function { name, arguments } } in tool_calls.into_iter().flatten()
        {
            let call = ToolCall {
                call_id: id.unwrap_or_default(),
                name,
                arguments_json: arguments_text(arguments),
            };
            answer.push_call(call, Extra::new());
        }
        if chunk.done {
            let input_tokens = chunk.prompt_eval_count;
            let output_tokens = chunk.eval_count;
            answer.usage = Usage { input_tokens, output_tokens, ..Default::default() };
            answer.finish(if chunk.done_reason == "length" {
                Finish::OutputLimit
            } else {
                Finish::Complete
            });
            answer.is_over = true;
        }
        Ok(())
    }
}
