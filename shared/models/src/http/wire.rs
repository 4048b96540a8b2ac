//! One adapter for each API: it encodes a request, and decodes the events of the answer.

mod anthropic;
mod chat;
mod gemini;
mod ollama;
mod responses;

use outrigger_manifest::{Api, Effort, Model, Thinking, Wire};
use outrigger_wire::v1::ToolDefinition;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Method, RequestBuilder};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use tokio_util::bytes::Bytes;

use super::answer::Answer;
use super::failure::Failure;
use super::learned::Dialect;
use super::message::Message;
use super::rejection::Rejection;
use super::replay::{self, Extra};
use super::{Endpoint, schema};
use crate::Prompt;

/// Google's stand-in for the signature of a call that its model did not make.
const NO_SIGNATURE: &str = "skip_thought_signature_validator";

/// All that goes into a request.
pub(super) struct Request<'a> {
    pub(super) model: &'a Model,
    pub(super) api: &'static Api,
    /// The prompt's history is not used here: `messages` holds it.
    pub(super) prompt: &'a Prompt,
    pub(super) messages: &'a [Message],
    pub(super) dialect: &'a Dialect,
    /// The context window in tokens, if it is known.
    pub(super) window: Option<u32>,
}

pub(super) struct EncodedRequest {
    pub(super) wire: Wire,
    pub(super) body: Bytes,
    /// The digest that the answer's thinking will be bound to, on a wire that binds it.
    pub(super) prefix: String,
    /// The function through which the tools past the wire's limit are called, if there are any.
    dispatcher: Option<String>,
}

pub(super) trait Decoder: Send {
    /// Decodes the data of one event into `answer`.
    fn decode(&mut self, data: &str, answer: &mut Answer) -> Result<(), Failure>;

    /// Completes `answer` after the last event.
    fn finish(&mut self, _answer: &mut Answer) {}
}

pub(super) fn encode(wire: Wire, request: &Request<'_>) -> EncodedRequest {
    let mut prefix = String::new();
    let mut dispatcher = None;
    let mut body = match wire {
        Wire::Anthropic => anthropic::encode(request, &mut prefix),
        Wire::Responses => responses::encode(request),
        Wire::ChatCompletions => chat::encode(request, &mut dispatcher),
        Wire::Gemini => gemini::encode(request),
        Wire::Ollama => ollama::encode(request),
    };
    for (parent, member) in
        request.dialect.omitted.iter().filter_map(|pointer| pointer.rsplit_once('/'))
    {
        if let Some(Value::Object(map)) = body.pointer_mut(parent) {
            map.shift_remove(member);
        }
    }
    EncodedRequest { wire, body: body.to_string().into(), prefix, dispatcher }
}

pub(super) fn decoder(sent: &EncodedRequest) -> Box<dyn Decoder> {
    match sent.wire {
        Wire::Anthropic => Box::<anthropic::AnthropicDecoder>::default(),
        Wire::Responses => Box::<responses::ResponsesDecoder>::default(),
        Wire::ChatCompletions => Box::new(chat::ChatDecoder::new(sent.dispatcher.clone())),
        Wire::Gemini => Box::new(gemini::GeminiDecoder),
        Wire::Ollama => Box::<ollama::OllamaDecoder>::default(),
    }
}

impl EncodedRequest {
    pub(super) fn post(&self, endpoint: &Endpoint, model: &Model) -> RequestBuilder {
        let post = |segments: &[&str]| endpoint.request(Method::POST, segments, &[]);
        let request = match self.wire {
            Wire::Anthropic => post(&["messages"]),
            Wire::Responses => post(&["responses"]),
            Wire::ChatCompletions => post(&["chat", "completions"]),
            Wire::Ollama => post(&["api", "chat"]),
            Wire::Gemini => {
                let method = format!("{}:streamGenerateContent", bare_name(&model.wire_name));
                endpoint.request(Method::POST, &["models", &method], &[("alt", "sse")])
            }
        };
        let request = request.header(CONTENT_TYPE, "application/json").body(self.body.clone());
        if self.wire == Wire::Ollama {
            request
        } else {
            request.header(ACCEPT, "text/event-stream")
        }
    }
}

/// Google writes a model's name both with and without its collection.
pub(super) fn bare_name(name: &str) -> &str {
    name.strip_prefix("models/").unwrap_or(name)
}

impl Request<'_> {
    fn instructions(&self) -> Option<&str> {
        Some(self.prompt.instructions.as_str()).filter(|text| !text.trim().is_empty())
    }

    /// Returns a key that is the same for all of a session's requests, but does not reveal its id.
    fn cache_key(&self) -> String {
        replay::digest(Sha256::new_with_prefix(&self.prompt.session_id))
    }

    /// How hard the model is to think. `None` leaves that to the model.
    fn effort(&self) -> Option<Effort> {
        self.model.sampling.thinking.map(|thinking| match thinking {
            Thinking::Level(effort) => effort,
            Thinking::Switched(true) => Effort::Medium,
            Thinking::Switched(false) => Effort::None,
        })
    }

    /// OpenAI's models that cannot think refuse even to be told not to, so `false` sends nothing.
    fn openai_effort(&self) -> Option<Effort> {
        self.effort().filter(|_| self.model.sampling.thinking != Some(Thinking::Switched(false)))
    }

    /// Declares each tool with `declare`. No tools give null, since APIs refuse an empty list.
    fn tools(&self, declare: impl Fn(&ToolDefinition) -> Value) -> Value {
        list_or_null(self.prompt.tools.iter().map(declare).collect())
    }
}

/// The tokens of thinking that stand for an effort, on a model that has no levels.
fn thinking_budget(effort: Effort) -> u32 {
    match effort {
        Effort::None => 0,
        Effort::Low => 1024,
        Effort::Medium => 8000,
        Effort::High => 24000,
    }
}

/// A tool's name, its description if it has one, and its schema under the name `schema_member`.
fn declaration(tool: &ToolDefinition, schema_member: &'static str) -> Value {
    without_nulls([
        ("name", json!(tool.name)),
        ("description", json!(Some(&tool.description).filter(|text| !text.is_empty()))),
        (schema_member, schema::portable(&tool.input_schema_json)),
    ])
}

/// A tool as Chat Completions and Ollama take it.
fn function_tool(tool: &ToolDefinition) -> Value {
    json!({"type": "function", "function": declaration(tool, "parameters")})
}

fn list_or_null(items: Vec<Value>) -> Value {
    if items.is_empty() { Value::Null } else { items.into() }
}

fn present_members(all: impl IntoIterator<Item = (&'static str, Value)>) -> Map<String, Value> {
    let present = all.into_iter().filter(|(_, value)| !value.is_null());
    present.map(|(name, value)| (name.into(), value)).collect()
}

fn without_nulls(all: impl IntoIterator<Item = (&'static str, Value)>) -> Value {
    present_members(all).into()
}

fn with_extra(mut object: Value, extra: &Extra) -> Value {
    if let Value::Object(map) = &mut object {
        map.extend(extra.clone());
    }
    object
}

/// Arguments come as JSON text from most servers, and as an object from some.
fn arguments_text(arguments: Value) -> String {
    match arguments {
        Value::String(text) => text,
        Value::Null => String::new(),
        object => object.to_string(),
    }
}

fn parse<T: DeserializeOwned>(data: &str) -> Result<T, Failure> {
    serde_json::from_str(data).map_err(|error| {
        Failure::Truncated(format!(
            "an event cannot be read: {:?} at column {}",
            error.classify(),
            error.column()
        ))
    })
}

/// Wraps an error that arrived as an event.
fn rejected(error: &Value) -> Failure {
    Failure::Rejected(Rejection::new(None, &json!({"error": error}).to_string()))
}
