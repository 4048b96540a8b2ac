//! An answer as it arrives, in the same terms for every wire.

use outrigger_wire::limits;
use outrigger_wire::v1::{ToolCall, Usage};
use serde_json::Value;

use super::failure::Failure;
use super::replay::{Extra, Slot};
use crate::Event;

/// The caller enforces a step's exact size limit. This one only bounds memory until then.
const MAX_BYTES: usize = 2 * limits::ITEM_BYTES;
/// The overhead that each slot adds to the size of an answer.
const SLOT_BYTES: usize = 32;

/// Why the model stopped.
#[derive(Debug)]
pub(super) enum Finish {
    Complete,
    OutputLimit,
    Failed(Failure),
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
    /// The size of all that has arrived. It grows whenever the model makes progress.
    pub(super) bytes: usize,
    text_bytes: usize,
}

impl Answer {
    /// Continues the last text, unless something else has come since or it has been signed.
    pub(super) fn push_text(&mut self, text: &str) {
        if text.is_empty() {
            return;
        }
        if !matches!(self.slots.last(), Some(Slot::Text { extra, .. }) if extra.is_empty()) {
            self.begin_text();
        }
        self.emit_text(text);
        if let Some(Slot::Text { end, .. }) = self.slots.last_mut() {
            *end = self.text_bytes;
        }
    }

    /// Starts a text that is replayed as a part of its own.
    pub(super) fn begin_text(&mut self) {
        let start = self.text_bytes;
        let end = self.text_bytes;
        self.push(Slot::Text { start, end, extra: Extra::new() }, 0);
    }

    /// Like [`Self::begin_text`], but shown to people as a new paragraph.
    pub(super) fn begin_message(&mut self) {
        if self.text_bytes > 0 {
            self.emit_text("\n\n");
        }
        self.begin_text();
    }

    /// Sets the members that are replayed with the last text.
    pub(super) fn sign_text(&mut self, members: Extra) {
        self.bytes += size(&members);
        let last = self.slots.iter_mut().rfind(|slot| matches!(slot, Slot::Text { .. }));
        if let Some(Slot::Text { extra, .. }) = last {
            *extra = members;
        }
    }

    fn emit_text(&mut self, text: &str) {
        self.bytes += text.len();
        self.text_bytes += text.len();
        self.deltas.push(Event::Text(text.into()));
    }

    pub(super) fn push_reasoning(&mut self, text: &str) {
        if !text.is_empty() {
            self.bytes += text.len();
            self.deltas.push(Event::Reasoning(text.into()));
        }
    }

    /// Stores a value that must be replayed unchanged, and returns its slot's index.
    pub(super) fn push_opaque(&mut self, value: Value) -> usize {
        let bytes = value.to_string().len();
        self.push(Slot::Opaque(value), bytes);
        self.slots.len() - 1
    }

    /// Appends to a string member of the opaque value in slot `index`.
    pub(super) fn extend_opaque(&mut self, index: usize, member: &str, more: &str) {
        self.bytes += more.len();
        if let Some(Slot::Opaque(Value::Object(object))) = self.slots.get_mut(index) {
            append(object, member, more);
        }
    }

    /// Adds a call, and returns its index among the calls.
    pub(super) fn push_call(&mut self, call: ToolCall, extra: Extra) -> usize {
        let bytes = call.call_id.len() + call.name.len() + call.arguments_json.len() + size(&extra);
        self.push(Slot::Call(extra), bytes);
        self.calls.push(call);
        self.calls.len() - 1
    }

    pub(super) fn extend_arguments(&mut self, index: usize, more: &str) {
        self.bytes += more.len();
        if let Some(call) = self.calls.get_mut(index) {
            call.arguments_json += more;
        }
    }

    /// Adds members that are replayed with the call at `index`.
    pub(super) fn sign_call(&mut self, index: usize, members: Extra) {
        self.bytes += size(&members);
        let mut calls = self.slots.iter_mut().filter(|slot| matches!(slot, Slot::Call(_)));
        if let Some(Slot::Call(extra)) = calls.nth(index) {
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

    pub(super) fn check_size(&self) -> Result<(), Failure> {
        if self.bytes > MAX_BYTES || self.calls.len() > limits::STEP_CALLS {
            return Err(Failure::TooLarge);
        }
        Ok(())
    }
}

pub(super) fn append(object: &mut Extra, member: &str, more: &str) {
    match object.get_mut(member) {
        Some(Value::String(text)) => *text += more,
        _ => {
            object.insert(member.into(), more.into());
        }
    }
}

fn size(members: &Extra) -> usize {
    members.iter().map(|(name, value)| name.len() + value.to_string().len()).sum()
}
