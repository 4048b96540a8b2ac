//! The calls of one step. They run in the model's order, and only read-only neighbours overlap.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};

use outrigger_wire::v1::{ToolCall, ToolResult};
use prost::Message;

use super::Chat;
use crate::Effect;

/// A call that a model has made.
#[derive(Clone, Debug)]
pub struct ModelCall {
    pub call: ToolCall,
    /// It changes nothing, so it may run beside another such call.
    pub is_read_only: bool,
}

/// How far a turn has come, from which its driver tells whether it is stuck.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Progress {
    /// The steps whose calls have all had their results.
    pub steps: u32,
    /// How many of the last steps made the same calls and got the same results.
    pub repeats: u32,
    /// A digest of the last step's calls and results.
    last: u64,
}

#[derive(Default)]
pub(super) struct Calls {
    /// Those that have not been handed to the driver.
    waiting: VecDeque<ModelCall>,
    /// The ids of those that have and lack a result, each with a digest of the call.
    running: Vec<(String, u64)>,
    /// The sum of a digest of each call with its result, which their order does not change.
    digest: u64,
}

fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Calls {
    pub(super) fn add(&mut self, mut made: ModelCall, item_id: &str) {
        // Some servers send no ids, or the same one for every call.
        while made.call.call_id.is_empty()
            || self.waiting().any(|it| it.call_id == made.call.call_id)
        {
            made.call.call_id += &format!("{item_id}-{}", self.waiting.len());
        }
        self.waiting.push_back(made);
    }

    pub(super) fn waiting(&self) -> impl Iterator<Item = &ToolCall> {
        self.waiting.iter().map(|made| &made.call)
    }

    /// False if no running call has this result's id.
    pub(super) fn finish(&mut self, result: &ToolResult) -> bool {
        let Some(index) = self.running.iter().position(|(id, _)| *id == result.call_id) else {
            return false;
        };
        let (_, call) = self.running.remove(index);
        let content = Vec::from_iter(result.content.iter().map(Message::encode_to_vec));
        self.digest = self.digest.wrapping_add(digest((call, result.outcome, content)));
        true
    }

    /// The calls that may start now.
    fn start_next(&mut self) -> Vec<ToolCall> {
        if !self.running.is_empty() {
            return Vec::new();
        }
        let overlapping = self.waiting.iter().take_while(|made| made.is_read_only).count();
        let count = overlapping.max(1).min(self.waiting.len());
        let calls = Vec::from_iter(self.waiting.drain(..count).map(|made| made.call));
        let described =
            |it: &ToolCall| (it.call_id.clone(), digest((&it.name, &it.arguments_json)));
        self.running = calls.iter().map(described).collect();
        calls
    }
}

impl Progress {
    pub(super) fn count(&mut self, calls: &Calls) {
        let repeats = if self.last == calls.digest { self.repeats + 1 } else { 1 };
        *self = Self { steps: self.steps + 1, repeats, last: calls.digest };
    }
}

impl Chat {
    pub fn progress(&self) -> Progress {
        self.progress
    }

    pub(super) fn start_calls(&mut self) {
        let Some(step) = &mut self.step else { return };
        let attempt = step.attempt;
        for call in step.calls.start_next() {
            self.set_held(&call.call_id, false);
            self.output.effects.push(Effect::Call { attempt, call });
        }
    }

    /// Records whether a call is being kept from its tool. A call is released in a commit that comes
    /// before it is sent, so one that is stored as held did not run.
    pub(super) fn set_held(&mut self, call_id: &str, is_held: bool) {
        let Some(turn) = &mut self.head.turn else { return };
        turn.held.retain(|id| id != call_id);
        turn.held.extend(is_held.then(|| call_id.into()));
    }
}
