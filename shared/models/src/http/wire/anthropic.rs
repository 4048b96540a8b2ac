//! Anthropic's Messages API.

use std::collections::HashMap;

use outrigger_manifest::Effort;
use outrigger_wire::v1::ToolCall;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Decoder, Request, declaration, parse, rejected, thinking_budget, without_nulls};
use crate::http::answer::{Answer, Finish};
use crate::http::failure::Failure;
use crate::http::message::{AssistantMessage, CallResult, Image, Message, Part};
use crate::http::replay::{Extra, digest};

/// `max_tokens` is required. Every model that has not said how much it can write is asked for this.
const DEFAULT_OUTPUT_TOKENS: u32 = 32_000;
/// The most that is asked for by default.
const MAX_OUTPUT_TOKENS: u32 = 64_000;
const MIN_THINKING_BUDGET: u32 = 1024;

/// Sets `prefix` to the digest of the system prompt, the tools and the messages.
pub(super) fn encode(request: &Request<'_>, prefix: &mut String) -> Value {
    let Request { model, dialect, .. } = request;
    let mut system = json!(request.instructions().map(|text| [text_block(text)]));
    let mut tools = request.tools(|tool| declaration(tool, "input_schema"));
    let mut hasher = Sha256::new_with_prefix(format!("{system}{tools}"));
    let mut messages: Vec<(&str, Vec<Value>)> = Vec::new();
    // Whether the turn has a step, and the first of them has lost its thinking.
    let mut turn_lacks_thinking = None;
    for message in request.messages {
        let (role, blocks) = match message {
            Message::User(user) => ("user", with_images(&user.text, &user.images)),
            Message::Results(results) => ("user", results.iter().map(tool_result).collect()),
            Message::Assistant(step) => {
                // Thinking is bound to all that came before it, and is refused once that differs.
                let is_bound_here = step.prefix == digest(hasher.clone());
                let has_thinking = is_bound_here && step.opaque().next().is_some();
                turn_lacks_thinking.get_or_insert(!has_thinking);
                let blocks = blocks(step, is_bound_here);
                if step.calls().next().is_none() {
                    turn_lacks_thinking = None;
                }
                ("assistant", blocks)
            }
        };
        hasher.update(format!("{role}{}", json!(blocks)));
        match messages.last_mut().filter(|(last, _)| *last == role) {
            Some((_, earlier)) => earlier.extend(blocks),
            None => messages.push((role, blocks)),
        }
    }
    *prefix = digest(hasher);

    if !dialect.refuses_cache_control {
        // The API looks only 20 blocks back for a cached prefix, so the last request's end is marked too.
        let users = messages.iter_mut().rev().filter(|(role, _)| *role == "user").take(2);
        let fixed = system.as_array_mut().or(tools.as_array_mut());
        for block in
            users.map(|(_, blocks)| blocks).chain(fixed).filter_map(|blocks| blocks.last_mut())
        {
            block["cache_control"] = json!({"type": "ephemeral"});
        }
    }
    let messages =
        messages.into_iter().map(|(role, blocks)| json!({"role": role, "content": blocks}));
    // The output shares the window with a history that may fill four fifths of it.
    let default_tokens =
        dialect.max_output.map_or(DEFAULT_OUTPUT_TOKENS, |limit| limit.min(MAX_OUTPUT_TOKENS));
    let default_tokens =
        request.window.map_or(default_tokens, |window| default_tokens.min(window / 5));
    let max_tokens = model.sampling.max_output_tokens.unwrap_or(default_tokens);
    // Newer models refuse to be told not to think, so that is never said.
    let effort = request.effort().filter(|effort| *effort != Effort::None);
    let (thinking, output_config) = match effort {
        Some(effort) if !dialect.needs_thinking_budget => {
            (json!({"type": "adaptive", "display": "summarized"}), json!({"effort": effort}))
        }
        Some(effort) if max_tokens > MIN_THINKING_BUDGET && turn_lacks_thinking != Some(true) => {
            let budget = thinking_budget(effort).min(max_tokens / 4 * 3).max(MIN_THINKING_BUDGET);
            (json!({"type": "enabled", "budget_tokens": budget}), Value::Null)
        }
        _ => (Value::Null, Value::Null),
    };
    without_nulls([
        ("model", json!(model.wire_name)),
        ("stream", json!(true)),
        ("max_tokens", json!(max_tokens)),
        ("system", system),
        ("tools", tools),
        ("messages", messages.collect()),
        ("thinking", thinking),
        ("output_config", output_config),
        ("temperature", json!(model.sampling.temperature)),
        ("top_p", json!(model.sampling.top_p)),
        ("top_k", json!(model.sampling.top_k)),
    ])
}

fn text_block(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn blocks(step: &AssistantMessage, keeps_thinking: bool) -> Vec<Value> {
    let block = |part: &Part| match part {
        Part::Opaque(block) => keeps_thinking.then(|| block.clone()),
        Part::Text { text, .. } => Some(text_block(text)),
        Part::Call(call) => Some(
            json!({"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}),
        ),
    };
    step.parts.iter().filter_map(block).collect()
}

fn with_images(text: &str, images: &[Image]) -> Vec<Value> {
    let images = images.iter().map(|image| {
        let source =
            json!({"type": "base64", "media_type": image.media_type, "data": image.base64});
        json!({"type": "image", "source": source})
    });
    [text_block(text)].into_iter().chain(images).collect()
}

fn tool_result(result: &CallResult) -> Value {
    // A failed result may hold only text.
    let content = if result.images.is_empty() || result.is_error {
        json!(result.text)
    } else {
        with_images(&result.text, &result.images).into()
    };
    without_nulls([
        ("type", json!("tool_result")),
        ("tool_use_id", json!(result.call_id)),
        ("content", content),
        ("is_error", json!(result.is_error.then_some(true))),
    ])
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Event {
    MessageStart {
        message: Value,
    },
    ContentBlockStart {
        index: u64,
        content_block: Value,
    },
    ContentBlockDelta {
        index: u64,
        delta: Delta,
    },
    MessageDelta {
        delta: Stop,
        usage: Option<Value>,
    },
    MessageStop,
    Error {
        error: Value,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
#[serde(tag = "type")]
enum Delta {
    #[serde(rename = "text_delta")]
    Text { text: String },
    #[serde(rename = "thinking_delta")]
    Thinking { thinking: String },
    #[serde(rename = "signature_delta")]
    Signature { signature: String },
    #[serde(rename = "input_json_delta")]
    Arguments { partial_json: String },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct Stop {
    stop_reason: Option<String>,
    stop_details: Option<Value>,
}

#[derive(Default)]
pub(super) struct AnthropicDecoder {
    /// These map a block's index in the stream to its index in the answer.
    thinking: HashMap<u64, usize>,
    calls: HashMap<u64, usize>,
    /// The input that a call started with, which stands if no deltas follow.
    inputs: Vec<(usize, String)>,
    /// The API counts cached tokens apart from the others.
    uncached_tokens: Option<u64>,
}

impl Decoder for AnthropicDecoder {
    fn decode(&mut self, data: &str, answer: &mut Answer) -> Result<(), Failure> {
        match parse(data)? {
            Event::MessageStart { message } => self.record_usage(&message["usage"], answer),
            Event::ContentBlockStart { index, content_block } => {
                self.start_block(index, content_block, answer)
            }
            Event::ContentBlockDelta { index, delta } => {
                match (delta, self.thinking.get(&index), self.calls.get(&index)) {
                    (Delta::Text { text }, ..) => answer.push_text(&text),
                    (Delta::Thinking { thinking }, Some(position), _) => {
                        answer.push_reasoning(&thinking);
                        answer.extend_opaque(*position, "thinking", &thinking);
                    }
                    (Delta::Signature { signature }, Some(position), _) => {
                        answer.extend_opaque(*position, "signature", &signature);
                    }
                    (Delta::Arguments { partial_json }, _, Some(position)) => {
                        answer.extend_arguments(*position, &partial_json);
                    }
                    _ => {}
                }
            }
            Event::MessageDelta { delta, usage } => {
                self.record_usage(&usage.unwrap_or_default(), answer);
                let details = delta.stop_details.unwrap_or_default();
                let reason = details["explanation"].as_str().unwrap_or("stop reason: refusal");
                match delta.stop_reason.as_deref() {
                    Some("refusal") => {
                        answer.finish(Finish::Failed(Failure::Refused(reason.into())))
                    }
                    Some("max_tokens" | "model_context_window_exceeded") => {
                        answer.finish(Finish::OutputLimit)
                    }
                    Some(_) => answer.finish(Finish::Complete),
                    None => {}
                }
            }
            Event::MessageStop => {
                answer.finish(Finish::Complete);
                answer.is_over = true;
            }
            Event::Error { error } => return Err(rejected(&error)),
            Event::Other => {}
        }
        Ok(())
    }

    fn finish(&mut self, answer: &mut Answer) {
        for (position, input) in self.inputs.drain(..) {
            if answer.calls[position].arguments_json.is_empty() {
                answer.extend_arguments(position, &input);
            }
        }
    }
}

impl AnthropicDecoder {
    fn start_block(&mut self, index: u64, block: Value, answer: &mut Answer) {
        let member = |name: &str| block[name].as_str().unwrap_or_default();
        match member("type") {
            "text" => {
                answer.begin_text();
                answer.push_text(member("text"));
            }
            "tool_use" => {
                let call = ToolCall {
                    call_id: member("id").into(),
                    name: member("name").into(),
                    ..Default::default()
                };
                let position = answer.push_call(call, Extra::new());
                self.calls.insert(index, position);
                self.inputs
                    .push((position, block.get("input").map_or("{}".into(), Value::to_string)));
            }
            "thinking" | "redacted_thinking" => {
                answer.push_reasoning(member("thinking"));
                self.thinking.insert(index, answer.push_opaque(block));
            }
            _ => {}
        }
    }

    /// Each report has the totals so far, and may leave out those that have not changed.
    fn record_usage(&mut self, reported: &Value, answer: &mut Answer) {
        let count = |member: &str| reported[member].as_u64();
        let usage = &mut answer.usage;
        self.uncached_tokens = count("input_tokens").or(self.uncached_tokens);
        usage.output_tokens = count("output_tokens").or(usage.output_tokens);
        usage.cache_read_tokens = count("cache_read_input_tokens").or(usage.cache_read_tokens);
        usage.cache_write_tokens =
            count("cache_creation_input_tokens").or(usage.cache_write_tokens);
        let cached = usage.cache_read_tokens().saturating_add(usage.cache_write_tokens());
        usage.input_tokens = self.uncached_tokens.map(|uncached| uncached.saturating_add(cached));
    }
}
