//! `genai`'s stream in our terms.

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use genai::chat::{ChatStreamEvent, ContentPart, StopReason, StreamEnd};
use outrigger_wire::v1::{StepCompleted, ToolCall, Usage};
use outrigger_wire::{Code, Error, Operation};
use serde_json::Value;

use super::{refusal, unreachable};
use crate::{Event, Step};

pub(super) fn translate(
    source: BoxStream<'static, genai::Result<ChatStreamEvent>>,
    machine: String,
) -> Step {
    let batches = stream::unfold(Some((source, machine)), |state| async {
        let (mut source, machine) = state?;
        let delta = match source.next().await {
            Some(Ok(ChatStreamEvent::Chunk(chunk))) => Some(Event::Text(chunk.content)),
            Some(Ok(ChatStreamEvent::ReasoningChunk(chunk))) => {
                Some(Event::Reasoning(chunk.content))
            }
            Some(Ok(ChatStreamEvent::End(end))) => {
                return Some((ending(end).map(Ok).collect(), None));
            }
            // Tool calls come again at the end, whole.
            Some(Ok(_)) => None,
            Some(Err(error)) => return Some((vec![Err(failure(&error, &machine))], None)),
            None => {
                let message = format!(
                    "The answer to `{machine}` ended before it was whole. Check that the endpoint \
                     is the API's base URL, and send the message again."
                );
                return Some((vec![Err(Operation::Model.error(Code::Unavailable, message))], None));
            }
        };
        Some((Vec::from_iter(delta.map(Ok)), Some((source, machine))))
    });
    batches.flat_map(stream::iter).boxed()
}

fn ending(end: StreamEnd) -> impl Iterator<Item = Event> {
    let truncated = matches!(end.captured_stop_reason, Some(StopReason::MaxTokens(_)));
    let usage = end.captured_usage.as_ref().map(usage).filter(|usage| *usage != Usage::default());
    let is_thought = |part: &&ContentPart| {
        matches!(
            part,
            ContentPart::ThoughtSignature(_)
                | ContentPart::ReasoningContent(_)
                | ContentPart::Custom(_)
        )
    };
    let thoughts: Vec<_> = end
        .captured_content
        .iter()
        .flat_map(|content| content.parts())
        .filter(is_thought)
        .collect();
    let provider_data = if thoughts.is_empty() {
        Vec::new()
    } else {
        serde_json::json!(thoughts).to_string().into()
    }
    .into();
    let calls = end.captured_into_tool_calls().into_iter().flatten().map(|call| {
        let arguments_json = match call.fn_arguments {
            // What genai could not parse.
            Value::String(text) => text,
            parsed => parsed.to_string(),
        };
        Event::ToolCall(ToolCall { call_id: call.call_id, name: call.fn_name, arguments_json })
    });
    let completed = Event::Completed(StepCompleted { truncated, provider_data });
    calls.chain(usage.map(Event::Usage)).chain([completed])
}

fn usage(reported: &genai::chat::Usage) -> Usage {
    let count = |tokens: Option<i32>| u64::try_from(tokens?).ok();
    let (input, output) = (&reported.prompt_tokens_details, &reported.completion_tokens_details);
    Usage {
        input_tokens: count(reported.prompt_tokens),
        output_tokens: count(reported.completion_tokens),
        cache_read_tokens: count(input.as_ref().and_then(|input| input.cached_tokens)),
        cache_write_tokens: count(input.as_ref().and_then(|input| input.cache_creation_tokens)),
        reasoning_tokens: count(output.as_ref().and_then(|output| output.reasoning_tokens)),
        ..Default::default()
    }
}

/// The error with the HTTP response in it, if there was one.
pub(super) fn unwrapped(error: &genai::Error) -> &genai::Error {
    match error {
        genai::Error::WebStream { error: inner, .. } => inner.downcast_ref().unwrap_or(error),
        _ => error,
    }
}

fn failure(error: &genai::Error, machine: &str) -> Error {
    match (unwrapped(error).status(), error) {
        (Some(status), _) => {
            refusal(status.as_u16(), &unwrapped(error).to_string(), machine).because(error)
        }
        (None, genai::Error::WebStream { error, .. }) => unreachable(machine).because(&**error),
        (None, _) => unreachable(machine).because(error),
    }
}
