//! A provider without a model, which streams the last message back. `/tool NAME {json}` makes that
//! call instead, and the call's result is then the last message. `/ask TEXT` asks that question,
//! and streams the answer.

use std::sync::Arc;

use futures::StreamExt;
use outrigger_wire::v1::modal_response::Answer;
use outrigger_wire::v1::{
    ContentPart, HistoryItem, Modal, ModalKind, ModalResponse, Role, Sender, StepCompleted,
    ToolCall, ToolResult,
};

use crate::{Event, Prompt, Provider, Step};

/// A message with more words than this is sent several words to a delta.
const MAX_DELTAS: usize = 1024;

pub(crate) struct Echo;

impl Provider for Echo {
    fn step(&self, prompt: Arc<Prompt>) -> Step {
        let last =
            prompt.history.iter().rfind(|item| matches!(item.role(), Role::User | Role::Tool));
        let text = last
            .filter(|item| item.role() == Role::User)
            .map(HistoryItem::text)
            .unwrap_or_default();
        let Some(question) = text.strip_prefix("/ask ") else {
            return completed(last.map(answer).unwrap_or_default());
        };
        let modal = Modal {
            kind: ModalKind::Freeform.into(),
            prompt: question.into(),
            ..Default::default()
        };
        futures::stream::iter([Ok(Event::Question(modal))]).boxed()
    }

    fn resume(&self, response: ModalResponse) -> Option<Step> {
        let text = match response.answer {
            Some(Answer::Text(text)) => text,
            _ => "The question was declined.".into(),
        };
        Some(completed(vec![Event::Text(text)]))
    }
}

fn completed(mut events: Vec<Event>) -> Step {
    events.push(Event::Completed(StepCompleted::default()));
    futures::stream::iter(events).map(Ok).boxed()
}

fn answer(item: &HistoryItem) -> Vec<Event> {
    // The first part of a guest's message says whose it is.
    let parts = item.parts.iter().skip((item.sender() == Sender::Guest).into());
    let said: String = parts.filter_map(ContentPart::as_text).collect();
    if let Some(call) = said.trim().strip_prefix("/tool ").map(str::trim_start) {
        let (name, arguments) = call.split_once(char::is_whitespace).unwrap_or((call, "{}"));
        let call_id = format!("call-{}", item.index);
        let name = name.into();
        return vec![Event::ToolCall(ToolCall { call_id, name, arguments_json: arguments.into() })];
    }
    let text: String = item.tool_results().map(ToolResult::text).chain([said]).collect();
    let words: Vec<_> = text.split_inclusive(' ').collect();
    let pieces = words.chunks(words.len().div_ceil(MAX_DELTAS).max(1));
    pieces.map(|words| Event::Text(words.concat())).collect()
}
