//! One agent's step, and the responses that its caller has yet to read.

use std::collections::VecDeque;

use outrigger_wire::v1::converse_response::Kind as Said;
use outrigger_wire::v1::{ConverseResponse, StepCompleted, Usage};
use outrigger_wire::{Code, Error, Operation};

use super::calls::Call;
use super::subagents::Subagent;
use crate::failure::Unfinished;

/// A hook must never wait for a slow reader, so deltas that wait are joined up to this size.
const JOINED_BYTES: usize = 16 << 10;
const MAX_UNREAD: usize = 1024;

#[derive(Default)]
pub(super) struct Agent {
    pub(super) outbox: Outbox,
    pub(super) step: Option<Step>,
    /// Of the newest step.
    pub(super) attempt: u64,
    pub(super) calls: Vec<Call>,
    /// A step has been asked for on this CLI.
    pub(super) has_stepped: bool,
    /// From a turn's start to the end of its step with no calls.
    pub(super) is_in_turn: bool,
    /// The CLI will make another model request without being told to.
    pub(super) is_running: bool,
    /// Its model requests are refused.
    pub(super) is_abandoned: bool,
    /// What was used between steps, as for compaction.
    pub(super) unreported: Option<Usage>,
    pub(super) subagent: Subagent,
}

#[derive(Default)]
pub(super) struct Step {
    pub(super) gate: Gate,
    /// Of the newest model request.
    pub(super) failure: Option<Error>,
    /// The message under way has come in deltas.
    pub(super) has_streamed: bool,
    /// A message with no calls has come.
    pub(super) has_answered: bool,
    pub(super) has_text: bool,
    /// Why the newest answer is not whole. The CLI may yet ask the model for the rest.
    pub(super) unfinished: Option<Unfinished>,
    /// The CLI has been told to go on with no new input.
    pub(super) was_nudged: bool,
}

/// Which of the agent's model requests may pass.
#[derive(Default, PartialEq)]
pub(super) enum Gate {
    #[default]
    Shut,
    /// The CLI is being prepared.
    Opening,
    /// The one with this tag, which shows that it has the newest input.
    For(String),
    Open,
    /// Any, and one has.
    Passed,
}

impl Agent {
    pub(super) fn begin(&mut self, attempt: u64) {
        (self.attempt, self.step) = (attempt, Some(Step::default()));
        (self.has_stepped, self.is_in_turn) = (true, true);
        if let Some(usage) = self.unreported.take() {
            self.say(Said::Usage(usage));
        }
    }

    /// The step, once the model has been asked for it.
    pub(super) fn asked_step(&mut self) -> Option<&mut Step> {
        self.step.as_mut().filter(|step| step.gate == Gate::Passed)
    }

    pub(super) fn say(&mut self, said: Said) {
        self.outbox.push(ConverseResponse { attempt: self.attempt, kind: Some(said) });
    }

    /// `has_calls`: the turn goes on.
    pub(super) fn complete(&mut self, has_calls: bool) {
        if self.step.take().is_some() {
            self.is_in_turn = has_calls;
            self.say(Said::Completed(StepCompleted::default()));
        }
    }

    /// Fails the step with the failure of its model request, or else with this one.
    pub(super) fn fail(&mut self, otherwise: Error) {
        if let Some(step) = self.step.take() {
            self.is_in_turn = false;
            self.say(Said::Failed(step.failure.unwrap_or(otherwise).publish()));
        }
    }
}

#[derive(Default)]
pub(super) struct Outbox {
    unread: VecDeque<ConverseResponse>,
    has_overflowed: bool,
}

impl Outbox {
    fn push(&mut self, response: ConverseResponse) {
        let last = self.unread.back_mut().filter(|last| last.attempt == response.attempt);
        match (last.and_then(|last| last.kind.as_mut()), &response.kind) {
            (Some(Said::Text(held)), Some(Said::Text(more)))
            | (Some(Said::Reasoning(held)), Some(Said::Reasoning(more)))
                if held.len() < JOINED_BYTES =>
            {
                held.push_str(more)
            }
            _ => {
                self.has_overflowed |= self.unread.len() >= MAX_UNREAD;
                self.unread.extend((!self.has_overflowed).then_some(response));
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.unread.is_empty()
    }

    pub(super) fn next(&mut self) -> Option<Result<ConverseResponse, Error>> {
        let message = "Copilot said more than its caller has read. Send the message again.";
        let overflow = || Err(Operation::Model.error(Code::LimitExceeded, message));
        self.unread.pop_front().map(Ok).or_else(|| self.has_overflowed.then(overflow))
    }
}
