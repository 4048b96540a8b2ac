//! One agent's step, and the responses that its caller has yet to read.

use std::collections::VecDeque;

use outrigger_wire::v1::converse_response::Kind as Response;
use outrigger_wire::v1::{ConverseResponse, StepCompleted, Usage};
use outrigger_wire::{Code, Error, Operation};

use super::calls::Call;
use super::subagents::Subagent;
use crate::failure::Unfinished;

/// A hook must never wait for a slow reader, so unread deltas are merged up to this size.
const MAX_MERGED_BYTES: usize = 16 << 10;
const MAX_UNREAD: usize = 1024;

#[derive(Default)]
pub(super) struct Agent {
    pub(super) outbox: Outbox,
    pub(super) step: Option<StepState>,
    /// The attempt number of the newest step.
    pub(super) attempt: u64,
    pub(super) calls: Vec<Call>,
    /// A step has been asked for on this CLI.
    pub(super) has_stepped: bool,
    /// This is true from the start of a turn to the end of its step with no calls.
    pub(super) is_in_turn: bool,
    /// The CLI will make another model request without being told to.
    pub(super) is_running: bool,
    /// Its model requests are refused.
    pub(super) is_abandoned: bool,
    /// Usage between steps, as for compaction, which the next step reports.
    pub(super) unreported_usage: Option<Usage>,
    pub(super) subagent: Subagent,
}

#[derive(Default)]
pub(super) struct StepState {
    pub(super) gate: Gate,
    /// The error of the newest model request.
    pub(super) failure: Option<Error>,
    /// The message under way has come in deltas.
    pub(super) has_streamed: bool,
    /// A message with no calls has come.
    pub(super) has_answered: bool,
    pub(super) has_text: bool,
    /// Why the newest answer is not whole. The CLI may yet ask the model for the rest.
    pub(super) unfinished: Option<Unfinished>,
    /// The CLI has been told to go on with no new input.
    pub(super) was_continued: bool,
}

/// Which of the agent's model requests may pass.
#[derive(Default, PartialEq)]
pub(super) enum Gate {
    #[default]
    Closed,
    /// The CLI is being prepared.
    Opening,
    /// Only the request with this tag may pass, since it has the newest input.
    AwaitingTag(String),
    Open,
    /// Any request may pass, and one already has.
    Passed,
}

impl Agent {
    pub(super) fn begin(&mut self, attempt: u64) {
        self.attempt = attempt;
        self.step = Some(StepState::default());
        self.has_stepped = true;
        self.is_in_turn = true;
        if let Some(usage) = self.unreported_usage.take() {
            self.send(Response::Usage(usage));
        }
    }

    /// The step, once the model has been asked for it.
    pub(super) fn requested_step(&mut self) -> Option<&mut StepState> {
        self.step.as_mut().filter(|step| step.gate == Gate::Passed)
    }

    pub(super) fn send(&mut self, kind: Response) {
        self.outbox.push(ConverseResponse { attempt: self.attempt, kind: Some(kind) });
    }

    /// Completes the step. If it has calls, the turn goes on.
    pub(super) fn complete(&mut self, has_calls: bool) {
        if self.step.take().is_some() {
            self.is_in_turn = has_calls;
            self.send(Response::Completed(StepCompleted::default()));
        }
    }

    /// Fails the step with its model request's error, or else with `fallback`.
    pub(super) fn fail(&mut self, fallback: Error) {
        if let Some(step) = self.step.take() {
            self.is_in_turn = false;
            self.send(Response::Failed(step.failure.unwrap_or(fallback).publish()));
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
            (Some(Response::Text(text)), Some(Response::Text(more)))
            | (Some(Response::Reasoning(text)), Some(Response::Reasoning(more)))
                if text.len() < MAX_MERGED_BYTES =>
            {
                text.push_str(more)
            }
            _ => {
                self.has_overflowed |= self.unread.len() >= MAX_UNREAD;
                if !self.has_overflowed {
                    self.unread.push_back(response);
                }
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.unread.is_empty()
    }

    pub(super) fn next(&mut self) -> Option<Result<ConverseResponse, Error>> {
        let message = "Copilot's output was not read fast enough. Send the message again.";
        let overflow = || Err(Operation::Model.error(Code::LimitExceeded, message));
        self.unread.pop_front().map(Ok).or_else(|| self.has_overflowed.then(overflow))
    }
}
