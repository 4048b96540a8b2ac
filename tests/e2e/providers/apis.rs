//! Scripted endpoints that refuse what the real ones refuse, by the providers' own documentation.

pub(super) mod anthropic;
pub(super) mod chat;
pub(super) mod gemini;
pub(super) mod ollama;
pub(super) mod responses;

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::*;

/// One step of the model. Each thinks first, and signs that in its API's way.
#[derive(Clone, Default)]
pub(super) struct Say {
    pub(super) text: &'static str,
    pub(super) calls: Vec<(&'static str, Value)>,
}

pub(super) fn text(text: &'static str) -> Say {
    Say { text, calls: Vec::new() }
}

pub(super) fn calls(calls: &[(&'static str, Value)]) -> Say {
    Say { text: "", calls: calls.into() }
}

/// Whose rules an endpoint keeps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Rules {
    Anthropic,
    /// Responses, and Chat Completions only with no tools.
    OpenAi,
    Gemini,
    Ollama,
    DeepSeek,
    OpenRouter,
    Mistral,
    /// Gemini behind Chat Completions.
    GeminiChat,
}

impl Rules {
    pub(super) const ALL: [Self; 8] = [
        Self::Anthropic,
        Self::OpenAi,
        Self::Gemini,
        Self::Ollama,
        Self::DeepSeek,
        Self::OpenRouter,
        Self::Mistral,
        Self::GeminiChat,
    ];

    /// The provider's name, and the path of its base URL.
    fn provider(self) -> (&'static str, &'static str) {
        match self {
            Self::Anthropic => ("anthropic", "/v1"),
            Self::OpenAi | Self::GeminiChat => ("openai", "/v1"),
            Self::Gemini => ("gemini", ""),
            Self::Ollama => ("ollama", ""),
            Self::DeepSeek => ("deepseek", "/v1"),
            Self::OpenRouter => ("openrouter", "/v1"),
            Self::Mistral => ("mistral", "/v1"),
        }
    }
}

#[derive(Default)]
pub(super) struct State {
    script: VecDeque<Say>,
    /// How many steps it has answered.
    pub(super) steps: usize,
    /// The message of each refusal.
    pub(super) refusals: Vec<String>,
    pub(super) cache: anthropic::Cache,
}

impl State {
    fn next(&mut self) -> Say {
        self.steps += 1;
        self.script.pop_front().unwrap()
    }
}

pub(super) struct Api {
    pub(super) model: Model,
    pub(super) state: Arc<Mutex<State>>,
    rules: Rules,
}

impl Api {
    pub(super) fn start(rules: Rules, script: impl IntoIterator<Item = Say>) -> Self {
        let state = Arc::new(Mutex::new(State {
            script: script.into_iter().collect(),
            ..Default::default()
        }));
        let shared = state.clone();
        let model = Model::answering(move |request| {
            let state = &mut shared.lock().unwrap();
            let reply = match rules {
                Rules::Anthropic => anthropic::reply(request, state),
                Rules::OpenAi if request.path.ends_with("/responses") => {
                    responses::reply(request, state)
                }
                Rules::Gemini => gemini::reply(request, state),
                Rules::Ollama => ollama::reply(request, state),
                _ => chat::reply(request, state, rules),
            };
            reply.unwrap_or_else(|message| {
                state.refusals.push(message.clone());
                Reply::refusal(400, &message)
            })
        });
        let shown = json!({"model_info": {"general.architecture": "m", "m.context_length": 40960}});
        Self { model: model.describing("/api/show", shown), state, rules }
    }

    pub(super) fn definition(&self) -> Value {
        let (provider, path) = self.rules.provider();
        json!({"id": "m", "provider": provider, "connection": {"endpoint": format!("{}{path}", self.model.url)}})
    }

    pub(super) fn refusals(&self) -> Vec<String> {
        self.state.lock().unwrap().refusals.clone()
    }

    pub(super) fn last_body(&self) -> String {
        self.model.requests().pop().unwrap().body.to_string()
    }
}

/// Refuses with this message unless the rule holds.
fn require(holds: bool, message: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(message.into()) }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn digest(value: &impl ToString) -> String {
    let mut hasher = DefaultHasher::new();
    value.to_string().hash(&mut hasher);
    format!("{:x}", hasher.finish())
}

fn is_name(name: &Value) -> bool {
    name.as_str().is_some_and(|it| {
        !it.is_empty() && it.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
    })
}

fn check_schema(schema: &Value) -> Result<(), String> {
    let is_plain = ["oneOf", "anyOf", "allOf"].iter().all(|name| schema.get(name).is_none());
    require(
        is_plain && schema["type"] == "object",
        "input_schema does not support oneOf, allOf, or anyOf at the top level",
    )
}

pub(super) fn events(events: impl IntoIterator<Item = Value>) -> Reply {
    let event = |event: Value| match event["type"].as_str() {
        Some(kind) => format!("event: {kind}\ndata: {event}\n\n"),
        None => format!("data: {event}\r\n\r\n"),
    };
    Reply::raw(200, "text/event-stream", events.into_iter().map(event).collect())
}
