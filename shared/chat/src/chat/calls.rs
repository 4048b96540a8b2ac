//! The calls of one step. They run in the model's order, and only read-only neighbours overlap.

use std::hash::{DefaultHasher, Hash, Hasher};

use outrigger_wire::v1::{ToolCall, ToolResult};
use prost::Message;

use super::Chat;
use crate::Effect;

/// A call that a model has made.
#[derive(Clone, Debug)]
pub struct ModelCall {
    pub call: ToolCall,
    pub concurrency: Concurrency,
}

/// When a call may start.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Concurrency {
    /// The call starts once all earlier calls have their results.
    Exclusive,
    /// The call changes nothing, so it may overlap with earlier read-only calls.
    ReadOnly,
    /// The call starts at once. An agent runs it, and orders it among the others itself.
    ByAgent,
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
    /// The calls that have no result yet, each with whether it has been handed to the driver.
    open: Vec<(ModelCall, bool)>,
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
            || self.open().any(|open| open.call_id == made.call.call_id)
        {
            made.call.call_id += &format!("{item_id}-{}", self.open.len());
        }
        self.open.push((made, false));
    }

    pub(super) fn open(&self) -> impl Iterator<Item = &ToolCall> {
        self.open.iter().map(|(made, _)| &made.call)
    }

    /// Returns false if no running call has this result's id.
    pub(super) fn finish(&mut self, result: &ToolResult) -> bool {
        let is_meant = |(made, has_started): &(ModelCall, bool)| {
            *has_started && made.call.call_id == result.call_id
        };
        let Some(index) = self.open.iter().position(is_meant) else { return false };
        let ToolCall { name, arguments_json, .. } = self.open.remove(index).0.call;
        let content = Vec::from_iter(result.content.iter().map(Message::encode_to_vec));
        self.digest =
            self.digest.wrapping_add(digest((name, arguments_json, result.outcome, content)));
        true
    }

    /// Marks the calls that may start now as started, and returns them.
    fn start_next(&mut self) -> Vec<ToolCall> {
        let mut started = Vec::new();
        let mut follows_only_reads = true;
        for (place, (made, has_started)) in self.open.iter_mut().enumerate() {
            let may_start = match made.concurrency {
                Concurrency::Exclusive => place == 0,
                Concurrency::ReadOnly => follows_only_reads,
                Concurrency::ByAgent => true,
            };
            follows_only_reads &= made.concurrency == Concurrency::ReadOnly;
            if may_start && !std::mem::replace(has_started, true) {
                started.push(made.call.clone());
            }
        }
        started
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
