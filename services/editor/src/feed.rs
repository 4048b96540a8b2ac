//! A session's conversation as ACP updates. An update cannot be taken back, so each piece is given
//! once, however often a snapshot repeats it. There is no I/O here.

use std::collections::{BTreeMap, BTreeSet};

use outrigger_viewer::attachment;
use outrigger_viewer::call::ToolCard;
use outrigger_viewer::format::brief;
use outrigger_viewer::placement::MachineNames;
use outrigger_viewer::transcript::{self, TranscriptRow};
use outrigger_wire::v1::content_part::Kind as Part;
use outrigger_wire::v1::{HistoryItem, Role, Snapshot};
use outrigger_wire::{Error, limits};

use crate::acp::{self, ContentBlock, SessionUpdate, ToolCallUpdateFields};
use crate::{calls, errors, markdown};

/// How much of a streaming item the editor has.
#[derive(Clone, Copy, Default)]
struct StreamPosition {
    part: usize,
    bytes: usize,
}

enum OpenCall {
    Shown(Box<acp::ToolCall>),
    /// It was shown as a plan, so its result has nowhere to go.
    Plan,
}

#[derive(Default)]
pub(crate) struct Feed {
    /// The index of the next history item to give.
    next_index: u64,
    streams: BTreeMap<String, StreamPosition>,
    /// The calls that have no result yet, by the model's id for them.
    open_calls: BTreeMap<String, OpenCall>,
    /// The correlation id of the latest error, which a frame of its own may repeat.
    last_error: String,
    /// The editor's own inputs that are not in the history yet. It shows those already.
    pub(crate) own_inputs: BTreeSet<String>,
    pub(crate) updates: Vec<SessionUpdate>,
}

impl Feed {
    pub(crate) fn next_index(&self) -> u64 {
        self.next_index
    }

    /// Starts again at this index of the history.
    pub(crate) fn restart_at(&mut self, next_index: u64) {
        let own_inputs = std::mem::take(&mut self.own_inputs);
        *self = Self { next_index, own_inputs, ..Self::default() };
    }

    pub(crate) fn item(&mut self, item: &HistoryItem, state: &Snapshot) {
        if item.index < self.next_index {
            return;
        }
        self.next_index = item.index + 1;
        if item.role() == Role::Assistant {
            self.stream(item);
            self.streams.remove(&item.id);
        }
        let is_own_input = self.own_inputs.remove(&item.id);
        for row in transcript::rows(item, &[], &MachineNames::default()) {
            match row {
                TranscriptRow::Input { author, text } if !is_own_input => {
                    let text = author.map_or(text.into(), |author| format!("{author}: {text}"));
                    self.updates.push(SessionUpdate::UserMessageChunk(chunk(&item.id, &*text)));
                }
                TranscriptRow::Attachment(file) if !is_own_input => {
                    let shown = calls::image(file)
                        .unwrap_or_else(|| format!(" [{}]", attachment::label(file)).into());
                    self.updates.push(SessionUpdate::UserMessageChunk(chunk(&item.id, shown)));
                }
                TranscriptRow::Notice(text) => self.note(text),
                TranscriptRow::Tool(card) => self.call(&card, state),
                TranscriptRow::Media(media) => match calls::image(media) {
                    Some(image) => {
                        self.updates.push(SessionUpdate::AgentMessageChunk(chunk(&item.id, image)));
                    }
                    None => {
                        self.note(&format!("Content of type {} is not shown.", media.media_type))
                    }
                },
                TranscriptRow::Reference(large) => {
                    self.note(&format!("{} bytes are too many to show.", large.size_bytes));
                }
                TranscriptRow::Error { error, .. } => self.error(&error.clone().into()),
                TranscriptRow::Incomplete => self.note("That answer was cut short."),
                TranscriptRow::Input { .. }
                | TranscriptRow::Attachment(_)
                | TranscriptRow::Answer(_)
                | TranscriptRow::Reasoning { .. } => {}
            }
        }
        if item.index == 0 && item.role() == Role::User {
            let title =
                acp::SessionInfoUpdate::new().title(brief(&item.text(), limits::TITLE_CHARS));
            self.updates.push(SessionUpdate::SessionInfoUpdate(title));
        }
    }

    /// Gives the text and the reasoning of an item that the editor does not have yet.
    pub(crate) fn stream(&mut self, item: &HistoryItem) {
        let position = self.streams.entry(item.id.clone()).or_default();
        for (index, part) in item.parts.iter().enumerate().skip(position.part) {
            let (text, update): (_, fn(_) -> _) = match &part.kind {
                Some(Part::Text(text)) => (text, SessionUpdate::AgentMessageChunk),
                Some(Part::Reasoning(text)) => (text, SessionUpdate::AgentThoughtChunk),
                _ => continue,
            };
            let given = if index == position.part { position.bytes } else { 0 };
            if let Some(rest) = text.get(given..).filter(|rest| !rest.is_empty()) {
                self.updates.push(update(chunk(&item.id, rest)));
            }
            *position = StreamPosition { part: index, bytes: text.len() };
        }
    }

    fn call(&mut self, card: &ToolCard, state: &Snapshot) {
        let Some(result) = card.result else {
            let open = if let Some(plan) = calls::plan(card) {
                self.updates.push(SessionUpdate::Plan(plan));
                OpenCall::Plan
            } else {
                let call = calls::describe(card, state);
                self.updates.push(SessionUpdate::ToolCall(call.clone()));
                OpenCall::Shown(call.into())
            };
            self.open_calls.insert(card.call_id.into(), open);
            return;
        };
        let call = match self.open_calls.remove(card.call_id) {
            Some(OpenCall::Shown(call)) => *call,
            Some(OpenCall::Plan) => return,
            // The call was made before the editor resumed the session.
            None => {
                let call = calls::describe(card, state);
                self.updates.push(SessionUpdate::ToolCall(call.clone()));
                call
            }
        };
        // An approval may have given the call another title and kind.
        let fields = calls::finish(&call, result).title(call.title).kind(call.kind);
        self.update_call(call.tool_call_id, fields);
    }

    pub(crate) fn open_call(&self, call_id: &str) -> Option<&acp::ToolCall> {
        match self.open_calls.get(call_id)? {
            OpenCall::Shown(call) => Some(call),
            OpenCall::Plan => None,
        }
    }

    pub(crate) fn progress(&mut self, call_id: &str, text: &str) {
        if let Some(call) = self.open_call(call_id) {
            let content = call.content.iter().cloned().chain([calls::code(text)]);
            let fields = ToolCallUpdateFields::new().content(Vec::from_iter(content));
            self.update_call(call.tool_call_id.clone(), fields);
        }
    }

    pub(crate) fn update_call(&mut self, id: acp::ToolCallId, fields: ToolCallUpdateFields) {
        self.updates.push(SessionUpdate::ToolCallUpdate(acp::ToolCallUpdate::new(id, fields)));
    }

    pub(crate) fn error(&mut self, error: &Error) {
        let id = &error.members().correlation_id;
        if id.is_empty() || *id != self.last_error {
            self.last_error.clone_from(id);
            self.note(&errors::describe(error));
        }
    }

    /// Puts a remark of Outrigger's own into the conversation, where every editor shows it.
    pub(crate) fn note(&mut self, text: &str) {
        let id = uuid::Uuid::new_v4().to_string();
        self.updates.push(SessionUpdate::AgentMessageChunk(chunk(&id, markdown::aside(text))));
    }
}

fn chunk(message_id: &str, content: impl Into<ContentBlock>) -> acp::ContentChunk {
    acp::ContentChunk::new(content.into()).message_id(acp::MessageId::new(message_id))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_snapshot_in_the_middle_of_an_item_repeats_and_skips_nothing() {
        let item = |thought: &str, text: Option<&str>| HistoryItem {
            id: "step".into(),
            role: Role::Assistant.into(),
            parts: [
                Some(Part::Reasoning(thought.into())),
                text.map(|text| Part::Text(text.into())),
            ]
            .into_iter()
            .flatten()
            .map(Into::into)
            .collect(),
            ..Default::default()
        };
        let mut feed = Feed::default();
        feed.stream(&item("Hé", None));
        feed.stream(&item("Hé", None));
        feed.stream(&item("Hém.", Some("One")));
        for _ in 0..2 {
            feed.item(&item("Hém.", Some("One two")), &Snapshot::default());
        }
        let given = feed.updates.iter().map(|update| {
            let update = json!(update);
            json!([update["sessionUpdate"], update["content"]["text"]])
        });
        let thought = |text| json!(["agent_thought_chunk", text]);
        let message = |text| json!(["agent_message_chunk", text]);
        assert_eq!(
            Vec::from_iter(given),
            [thought("Hé"), thought("m."), message("One"), message(" two")]
        );
    }
}
