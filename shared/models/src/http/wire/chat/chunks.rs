//! The chunks of a Chat Completions answer.

use outrigger_wire::v1::{ToolCall, Usage};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::dispatcher;
use crate::http::answer::{Answer, Finish, append};
use crate::http::failure::Failure;
use crate::http::replay::Extra;
use crate::http::wire::{Decoder, arguments_text, parse, present_members, rejected};

#[derive(Deserialize)]
struct Chunk {
    choices: Option<Vec<Choice>>,
    usage: Option<Value>,
    x_groq: Option<Value>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Choice {
    delta: Option<Delta>,
    finish_reason: Option<String>,
    error: Option<Value>,
}

#[derive(Default, Deserialize)]
struct Delta {
    /// Text, or from Mistral a list of typed parts.
    content: Option<Value>,
    refusal: Option<String>,
    /// DeepSeek's name for reasoning, under which it must be replayed.
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    /// OpenRouter's signed or encrypted reasoning, which must be replayed.
    reasoning_details: Option<Vec<Extra>>,
    /// Gemini's thought signature.
    extra_content: Option<Value>,
    tool_calls: Option<Vec<CallDelta>>,
}

#[derive(Deserialize)]
struct CallDelta {
    index: Option<u64>,
    id: Option<String>,
    function: Option<FunctionDelta>,
    extra_content: Option<Value>,
}

#[derive(Default, Deserialize)]
struct FunctionDelta {
    name: Option<String>,
    arguments: Option<Value>,
}

pub(in crate::http::wire) struct ChatDecoder {
    dispatcher: Option<String>,
    /// The index that the stream gave each call, if it gave one.
    indexes: Vec<Option<u64>>,
    /// The members that are replayed with the message.
    replayed: Extra,
    details: Vec<Extra>,
}

impl Decoder for ChatDecoder {
    fn decode(&mut self, data: &str, answer: &mut Answer) -> Result<(), Failure> {
        if data.trim() == "[DONE]" {
            answer.finish(Finish::Complete);
            answer.is_over = true;
            return Ok(());
        }
        let chunk: Chunk = parse(data)?;
        if let Some(reported) = chunk.usage.or_else(|| chunk.x_groq?.get("usage").cloned()) {
            answer.usage = usage(&reported);
        }
        let mut choice = chunk.choices.into_iter().flatten().next();
        if let Some(error) = chunk.error.or_else(|| choice.as_mut()?.error.take()) {
            return Err(rejected(&error));
        }
        let Some(choice) = choice else { return Ok(()) };
        self.apply_delta(choice.delta.unwrap_or_default(), answer);
        let Some(reason) = choice.finish_reason.filter(|reason| !reason.is_empty()) else {
            return Ok(());
        };
        let cause = format!("finish reason: {reason}");
        answer.finish(match reason.to_lowercase().as_str() {
            "length" | "model_length" | "max_tokens" => Finish::OutputLimit,
            "refusal" => Finish::Failed(Failure::Refused(cause)),
            // Gemini adds its own reason after a colon.
            other if other.starts_with("content_filter") || other == "sensitive" => {
                Finish::Failed(Failure::Filtered(cause))
            }
            other
                if other.contains("error")
                    || other.contains("malformed")
                    || other == "insufficient_system_resource" =>
            {
                Finish::Failed(Failure::Aborted(cause))
            }
            _ => Finish::Complete,
        });
        Ok(())
    }

    fn finish(&mut self, answer: &mut Answer) {
        if !self.details.is_empty() {
            self.replayed.insert("reasoning_details".into(), json!(self.details));
        }
        if !self.replayed.is_empty() {
            answer.push_opaque(std::mem::take(&mut self.replayed).into());
        }
        let dispatched =
            answer.calls.iter_mut().filter(|call| Some(&call.name) == self.dispatcher.as_ref());
        dispatched.for_each(dispatcher::unwrap);
    }
}

impl ChatDecoder {
    pub(in crate::http::wire) fn new(dispatcher: Option<String>) -> Self {
        Self { dispatcher, indexes: Vec::new(), replayed: Extra::new(), details: Vec::new() }
    }

    fn apply_delta(&mut self, delta: Delta, answer: &mut Answer) {
        if let Some(more) = &delta.reasoning_content {
            append(&mut self.replayed, "reasoning_content", more);
        }
        answer.push_reasoning(&delta.reasoning_content.or(delta.reasoning).unwrap_or_default());
        for detail in delta.reasoning_details.into_iter().flatten() {
            answer.bytes +=
                detail.values().filter_map(Value::as_str).map(str::len).max().unwrap_or(1);
            self.add_detail(detail);
        }
        self.replayed.extend(present_members([("extra_content", json!(delta.extra_content))]));
        match delta.content {
            Some(Value::String(text)) => answer.push_text(&text),
            Some(Value::Array(parts)) => {
                for part in parts {
                    for thought in part["thinking"].as_array().into_iter().flatten() {
                        answer.push_reasoning(thought["text"].as_str().unwrap_or_default());
                    }
                    answer.push_text(part["text"].as_str().unwrap_or_default());
                }
            }
            _ => {}
        }
        if let Some(refusal) = delta.refusal.filter(|text| !text.is_empty()) {
            answer.push_text(&refusal);
            answer.finish(Finish::Failed(Failure::Refused(String::new())));
        }
        for call in delta.tool_calls.into_iter().flatten() {
            self.add_call(call, answer);
        }
    }

    /// A block of readable reasoning comes in pieces, the last of which has its signature.
    fn add_detail(&mut self, detail: Extra) {
        let continues = |last: &&mut Extra| {
            let is_signed =
                last.get("signature").is_some_and(|value| value.is_string() && value != "");
            ["type", "index"].iter().all(|member| last.get(*member) == detail.get(*member))
                && !detail.contains_key("data")
                && !is_signed
        };
        let Some(last) = self.details.last_mut().filter(continues) else {
            return self.details.push(detail);
        };
        for (member, value) in detail {
            match (member.as_str(), value) {
                ("text" | "summary", Value::String(more)) => append(last, &member, &more),
                (_, Value::Null) => {}
                (_, value) => {
                    last.insert(member, value);
                }
            }
        }
    }

    /// Some servers send no index, or the same index or id for every call, so a name that cannot
    /// belong to the call before it starts a new one.
    fn add_call(&mut self, delta: CallDelta, answer: &mut Answer) {
        let function = delta.function.unwrap_or_default();
        let id = delta.id.unwrap_or_default();
        let name = function.name.unwrap_or_default();
        let arguments = arguments_text(function.arguments.unwrap_or_default());
        let extra = present_members([("extra_content", json!(delta.extra_content))]);
        let earlier = match delta.index {
            Some(_) => self.indexes.iter().rposition(|index| *index == delta.index),
            None => answer.calls.iter().rposition(|call| id.is_empty() || call.call_id == id),
        };
        let is_another = |call: &ToolCall| {
            let differs = |old: &str, new: &str| !old.is_empty() && !new.is_empty() && old != new;
            let could_start = delta.index.is_none() || arguments.starts_with('{');
            let has_ended = || {
                call.arguments_json.ends_with('}')
                    && serde_json::from_str::<IgnoredAny>(&call.arguments_json).is_ok()
            };
            !name.is_empty()
                && (differs(&call.call_id, &id)
                    || differs(&call.name, &name)
                    || (could_start && has_ended()))
        };
        let Some(position) = earlier.filter(|position| !is_another(&answer.calls[*position]))
        else {
            self.indexes.push(delta.index);
            answer.push_call(ToolCall { call_id: id, name, arguments_json: arguments }, extra);
            return;
        };
        let call = &mut answer.calls[position];
        for (old, new) in [(&mut call.call_id, id), (&mut call.name, name)] {
            if old.is_empty() {
                *old = new;
            }
        }
        answer.extend_arguments(position, &arguments);
        if !extra.is_empty() {
            answer.sign_call(position, extra);
        }
    }
}

fn usage(reported: &Value) -> Usage {
    let input = reported["prompt_tokens"].as_u64();
    let details = &reported["prompt_tokens_details"];
    // xAI and Gemini count reasoning in the total, but not in the completion.
    let rest = reported["total_tokens"]
        .as_u64()
        .zip(input)
        .and_then(|(all, input)| all.checked_sub(input));
    Usage {
        input_tokens: input,
        output_tokens: reported["completion_tokens"].as_u64().max(rest),
        cache_read_tokens: details["cached_tokens"]
            .as_u64()
            .or(reported["prompt_cache_hit_tokens"].as_u64()),
        cache_write_tokens: details["cache_write_tokens"].as_u64(),
        reasoning_tokens: reported["completion_tokens_details"]["reasoning_tokens"].as_u64(),
        // With the user's own key behind OpenRouter, this is only its fee.
        cost_usd: reported["cost"]
            .as_f64()
            .filter(|cost| *cost >= 0.0 && reported["is_byok"] != true),
        cost_estimated: false,
    }
}
