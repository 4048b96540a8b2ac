//! OpenAI's Responses API. Nothing is stored there, so each request has the whole conversation.

use outrigger_manifest::Effort;
use outrigger_wire::v1::{ToolCall, Usage};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Decoder, Request, arguments_text, declaration, parse, present_members, rejected, with_extra,
    without_nulls,
};
use crate::http::answer::{Answer, Finish};
use crate::http::failure::Failure;
use crate::http::message::{Image, Message, Part, UserMessage};

pub(super) fn encode(request: &Request<'_>) -> Value {
    let sampling = &request.model.sampling;
    let tools = request.tools(|tool| {
        let mut declared = declaration(tool, "parameters");
        // A strict schema would have to require every property.
        declared["type"] = json!("function");
        declared["strict"] = json!(false);
        declared
    });
    let reasoning = request.openai_effort().map(|effort| {
        let summary = (effort != Effort::None).then_some("auto");
        without_nulls([("effort", json!(effort)), ("summary", json!(summary))])
    });
    without_nulls([
        ("model", json!(request.model.wire_name)),
        ("stream", json!(true)),
        ("store", json!(false)),
        ("include", json!(["reasoning.encrypted_content"])),
        ("prompt_cache_key", json!(request.cache_key())),
        ("instructions", json!(request.instructions())),
        ("tools", tools),
        ("input", request.messages.iter().flat_map(items).collect()),
        ("reasoning", json!(reasoning)),
        ("temperature", json!(sampling.temperature)),
        ("top_p", json!(sampling.top_p)),
        ("max_output_tokens", json!(sampling.max_output_tokens)),
    ])
}

fn user(UserMessage { text, images }: &UserMessage) -> Value {
    if images.is_empty() {
        return json!({"role": "user", "content": text});
    }
    let image = |image: &Image| json!({"type": "input_image", "image_url": image.data_url()});
    let content =
        [json!({"type": "input_text", "text": text})].into_iter().chain(images.iter().map(image));
    json!({"role": "user", "content": Vec::from_iter(content)})
}

fn items(message: &Message) -> Vec<Value> {
    match message {
        Message::User(message) => vec![user(message)],
        Message::Assistant(step) => step.parts.iter().map(item).collect(),
        Message::Results(results) => {
            let outputs = results.iter().map(|result| {
                json!({"type": "function_call_output", "call_id": result.call_id, "output": result.text})
            });
            outputs.chain(UserMessage::showing(results).as_ref().map(user)).collect()
        }
    }
}

fn item(part: &Part) -> Value {
    match part {
        Part::Opaque(reasoning) => reasoning.clone(),
        Part::Text { text, extra } => {
            let content = json!([{"type": "output_text", "text": text, "annotations": []}]);
            with_extra(json!({"type": "message", "role": "assistant", "content": content}), extra)
        }
        Part::Call(call) => {
            let arguments = json!(call.arguments).to_string();
            let item = json!({"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments});
            with_extra(item, &call.extra)
        }
    }
}

#[derive(Deserialize)]
#[serde(tag = "type")]
enum Event {
    #[serde(rename = "response.output_item.added")]
    ItemAdded,
    #[serde(rename = "response.output_item.done")]
    ItemDone { item: Value },
    #[serde(rename = "response.output_text.delta")]
    Text { delta: String },
    #[serde(rename = "response.refusal.delta")]
    Refusal { delta: String },
    #[serde(
        rename = "response.reasoning_summary_text.delta",
        alias = "response.reasoning_text.delta"
    )]
    Reasoning { delta: String },
    #[serde(rename = "response.reasoning_summary_part.done")]
    ReasoningDone,
    #[serde(rename = "response.function_call_arguments.delta")]
    Arguments { delta: String },
    #[serde(
        rename = "response.completed",
        alias = "response.incomplete",
        alias = "response.failed"
    )]
    End { response: Response },
    #[serde(rename = "error")]
    Error(Value),
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct Response {
    status: Option<String>,
    output: Option<Vec<Value>>,
    usage: Option<Value>,
    error: Option<Value>,
    incomplete_details: Option<Value>,
}

#[derive(Default)]
pub(super) struct ResponsesDecoder {
    /// The text of the message that is not yet done has come in deltas.
    is_streaming: bool,
    /// How many of the output's items have been decoded.
    decoded_items: usize,
    /// A reasoning item cannot be replayed, and without it the API refuses the ids of later items.
    has_lost_reasoning: bool,
}

impl Decoder for ResponsesDecoder {
    fn decode(&mut self, data: &str, answer: &mut Answer) -> Result<(), Failure> {
        match parse(data)? {
            Event::ItemAdded => answer.bytes += 1,
            Event::Arguments { delta } => answer.bytes += delta.len(),
            Event::ItemDone { item } => self.decode_item(item, answer),
            Event::Text { delta } => self.stream(&delta, answer),
            Event::Refusal { delta } => {
                self.stream(&delta, answer);
                answer.finish(Finish::Failed(Failure::Refused(String::new())));
            }
            Event::Reasoning { delta } => answer.push_reasoning(&delta),
            Event::ReasoningDone => answer.push_reasoning("\n\n"),
            Event::End { response } => self.end(response, answer)?,
            Event::Error(event) => return Err(rejected(event.get("error").unwrap_or(&event))),
            Event::Other => {}
        }
        Ok(())
    }
}

impl ResponsesDecoder {
    fn stream(&mut self, text: &str, answer: &mut Answer) {
        if !text.is_empty() && !std::mem::replace(&mut self.is_streaming, true) {
            answer.begin_message();
        }
        answer.push_text(text);
    }

    fn decode_item(&mut self, mut item: Value, answer: &mut Answer) {
        self.decoded_items += 1;
        let id = if self.has_lost_reasoning { Value::Null } else { item["id"].clone() };
        match item["type"].as_str().unwrap_or_default() {
            "reasoning" if item["encrypted_content"].is_string() => {
                if let Some(object) = item.as_object_mut() {
                    object.shift_remove("status");
                }
                answer.push_opaque(item);
            }
            "reasoning" => self.has_lost_reasoning = true,
            "message" => {
                let has_streamed = self.is_streaming;
                for part in item["content"].as_array().into_iter().flatten() {
                    if part["type"] == "refusal" {
                        answer.finish(Finish::Failed(Failure::Refused(String::new())));
                    }
                    let text = part["text"].as_str().or(part["refusal"].as_str());
                    self.stream(text.filter(|_| !has_streamed).unwrap_or_default(), answer);
                }
                if std::mem::take(&mut self.is_streaming) {
                    let status = json!(id.is_string().then_some("completed"));
                    answer.sign_text(present_members([
                        ("id", id),
                        ("status", status),
                        ("phase", item["phase"].take()),
                    ]));
                }
            }
            "function_call" => {
                let arguments_json = arguments_text(item["arguments"].take());
                let member = |name: &str| item[name].as_str().unwrap_or_default().into();
                let call =
                    ToolCall { call_id: member("call_id"), name: member("name"), arguments_json };
                answer.push_call(call, present_members([("id", id)]));
            }
            _ => {}
        }
    }

    fn end(&mut self, response: Response, answer: &mut Answer) -> Result<(), Failure> {
        answer.is_over = true;
        let usage = response.usage.unwrap_or_default();
        answer.usage = Usage {
            input_tokens: usage["input_tokens"].as_u64(),
            output_tokens: usage["output_tokens"].as_u64(),
            cache_read_tokens: usage["input_tokens_details"]["cached_tokens"].as_u64(),
            cache_write_tokens: usage["input_tokens_details"]["cache_write_tokens"].as_u64(),
            reasoning_tokens: usage["output_tokens_details"]["reasoning_tokens"].as_u64(),
            ..Default::default()
        };
        if let Some(error) = response.error {
            return Err(rejected(&error));
        }
        for item in response.output.into_iter().flatten().skip(self.decoded_items) {
            self.decode_item(item, answer);
        }
        let details = response.incomplete_details.unwrap_or_default();
        answer.finish(match (details["reason"].as_str(), response.status.as_deref()) {
            (Some("content_filter"), _) => {
                Finish::Failed(Failure::Filtered("reason: content_filter".into()))
            }
            (Some("max_output_tokens" | "max_tokens"), _) => Finish::OutputLimit,
            (None, None | Some("completed")) => Finish::Complete,
            (reason, status) => {
                Finish::Failed(Failure::Aborted(reason.or(status).unwrap_or_default().into()))
            }
        });
        Ok(())
    }
}
