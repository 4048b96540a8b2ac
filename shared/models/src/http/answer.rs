//! An answer as it arrives, in the same terms for every wire.

use outrigger_wire::limits;
use outrigger_wire::v1::{ToolCall, Usage};
use serde_json::Value;

use super::failure::Fault;
use super::replay::{Extra, Slot};
use crate::Event;

/// The caller holds a step to its exact limit. This one bounds what is kept here until the end.
const MAX_BYTES: usize = 2 * limits::ITEM_BYTES;
/// What a slot counts for, beside its content.
const SLOT_BYTES: usize = 32;

/// Why the model stopped.
#[derive(Debug)]
pub(super) enum Finish {
    Whole,
    OutputLimit,
    Failed(Fault),
}

#[derive(Default)]
pub(super) struct Answer {
    /// Text and reasoning that have not been passed on yet.
    pub(super) deltas: Vec<Event>,
    pub(super) slots: Vec<Slot>,
    pub(super) calls: Vec<ToolCall>,
    pub(super) usage: Usage,
    pub(super) finish: Option<Finish>,
    /// The stream has said that nothing follows.
    pub(super) is_over: bool,
    /// All that has come. It grows whenever the model makes progress.
    pub(super) bytes: usize,
    text_bytes: usize,
}

impl Answer {
    /// Continues the last text, unless something else has come since or it has been signed.
    pub(super) fn text(&mut self, text: &str) {
        if text.is_empty() {
            return;
        }
        if !matches!(self.slots.last(), Some(Slot::Text { extra, .. }) if extra.is_empty()) {
            self.begin_text();
        }
        self.show(text);
        if let Some(Slot::Text { end, .. }) = self.slots.last_mut() {
            *end = self.text_bytes;
        }
    }

    /// Starts a text that goes back as a part of its own.
    pub(super) fn begin_text(&mut self) {
        let (start, end) = (self.text_bytes, self.text_bytes);
        self.push(Slot::Text { start, end, extra: Extra::new() }, 0);
    }

    /// The same, for one that people should read as a new paragraph.
    pub(super) fn begin_message(&mut self) {
        if self.text_bytes > 0 {
            self.show("\n\n");
        }
        self.begin_text();
    }

    /// Gives the last text the members that go back on it.
    pub(super) fn sign_text(&mut self, members: Extra) {
        self.bytes += size(&members);
        let last = self.slots.iter_mut().rfind(|slot| matches!(slot, Slot::Text { .. }));
        if let Some(Slot::Text { extra, .. }) = last {
            *extra = members;
        }
    }

    fn show(&mut self, text: &str) {
        self.bytes += text.len();
        self.text_bytes += text.len();
        self.deltas.push(Event::Text(text.into()));
    }

    pub(super) fn reasoning(&mut self, text: &str) {
        if !text.is_empty() {
            self.bytes += text.len();
            self.deltas.push(Event::Reasoning(text.into()));
        }
    }

    /// Keeps something that must go back as it is, and gives its place.
    pub(super) fn keep(&mut self, value: Value) -> usize {
        let bytes = value.to_string().len();
        self.push(Slot::Opaque(value), bytes);
        self.slots.len() - 1
    }

    /// Appends to a string member of what is kept at `place`.
    pub(super) fn extend_kept(&mut self, place: usize, member: &str, more: &str) {
        self.bytes += more.len();
        if let Some(Slot::Opaque(Value::Object(kept))) = self.slots.get_mut(place) {
            append(kept, member, more);
        }
    }

    /// Adds a call, and gives its place among the calls.
    pub(super) fn call(&mut self, call: ToolCall, extra: Extra) -> usize {
        let bytes = call.call_id.len() + call.name.len() + call.arguments_json.len() + size(&extra);
        self.push(Slot::Call(extra), bytes);
        self.calls.push(call);
        self.calls.len() - 1
    }

    pub(super) fn extend_arguments(&mut self, place: usize, more: &str) {
        self.bytes += more.len();
        if let Some(call) = self.calls.get_mut(place) {
            call.arguments_json += more;
        }
    }

    /// Adds members that go back on the call at `place`.
    pub(super) fn sign_call(&mut self, place: usize, members: Extra) {
        self.bytes += size(&members);
        let mut calls = self.slots.iter_mut().filter(|slot| matches!(slot, Slot::Call(_)));
        if let Some(Slot::Call(extra)) = calls.nth(place) {
            extra.extend(members);
        }
    }

    fn push(&mut self, slot: Slot, bytes: usize) {
        self.bytes += SLOT_BYTES + bytes;
        self.slots.push(slot);
    }

    /// A failure is not undone by an ordinary end after it.
    pub(super) fn finish(&mut self, finish: Finish) {
        if !matches!(self.finish, Some(Finish::Failed(_) | Finish::OutputLimit)) {
            self.finish = Some(finish);
        }
    }

    pub(super) fn check_size(&self) -> Result<(), Fault> {
        if self.bytes > MAX_BYTES || self.calls.len() > limits::STEP_CALLS {
            return Err(Fault::TooLarge);
        }
        Ok(())
    }
}

pub(super) fn append(object: &mut Extra, member: &str, more: &str) {
    match object.get_mut(member) {
        Some(Value::String(text)) => *text += more,
        _ => drop(object.insert(member.into(), more.into())),
    }
}

fn size(members: &Extra) -> usize {
    members.iter().map(|(name, value)| name.len() + value.to_string().len()).sum()
}
