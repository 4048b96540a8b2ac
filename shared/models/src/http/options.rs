//! A model's options in `genai`'s terms.

use genai::chat::{ChatOptions, ReasoningEffort};
use outrigger_manifest::{Effort, Model, Provider, Thinking};
use serde_json::{Map, Value, json};

pub(super) fn options(provider: Provider, model: &Model) -> ChatOptions {
    let (sampling, is_anthropic) = (&model.sampling, provider == Provider::Anthropic);
    let reasoning_effort = sampling.thinking.and_then(|thinking| match thinking {
        Thinking::Level(Effort::High) => Some(ReasoningEffort::High),
        Thinking::Level(Effort::Medium) | Thinking::Switched(true) => Some(ReasoningEffort::Medium),
        Thinking::Level(Effort::Low) => Some(ReasoningEffort::Low),
        // OpenAI's models that cannot think refuse even to be told not to.
        Thinking::Switched(false) if !is_anthropic => None,
        Thinking::Level(Effort::None) | Thinking::Switched(false) => Some(ReasoningEffort::Zero),
    });
    // These two APIs sign a step's reasoning, and want it back with the step's tool results.
    let is_thinking =
        reasoning_effort.as_ref().is_some_and(|effort| !matches!(effort, ReasoningEffort::Zero));
    let keeps_reasoning = is_anthropic || (model.uses_responses && is_thinking);
    let extra = [
        ("model", json!(model.wire_name)),
        ("top_k", json!(sampling.top_k)),
        ("frequency_penalty", json!(sampling.frequency_penalty)),
        ("presence_penalty", json!(sampling.presence_penalty)),
    ];
    ChatOptions {
        temperature: sampling.temperature,
        top_p: sampling.top_p,
        max_tokens: sampling.max_output_tokens,
        reasoning_effort,
        capture_usage: Some(true),
        capture_tool_calls: Some(true),
        capture_reasoning_content: Some(keeps_reasoning),
        extra_body: Some(without_nulls(extra)),
        ..Default::default()
    }
}

pub(super) fn without_nulls(members: impl IntoIterator<Item = (&'static str, Value)>) -> Value {
    members
        .into_iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(name, value)| (name.into(), value))
        .collect::<Map<_, _>>()
        .into()
}
