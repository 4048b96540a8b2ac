//! Reports an agent's turn as steps, with no I/O.
//!
//! All that the agent says goes into one queue. A step takes from it up to the next call, and ends
//! with that call. So calls are reported one at a time, even if the agent runs several at once.

mod reports;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use agent_client_protocol::RawJsonRpcId;
use agent_client_protocol::v1::schema::{PermissionOptionId, ToolCallId};
use outrigger_wire::v1::call_update::Kind as Update;
use outrigger_wire::v1::converse_response::Kind as Response;
use outrigger_wire::v1::{
    CallUpdate, ConverseResponse, RunCall, StepCompleted, ToolCall, ToolOutcome, ToolResult,
};
use serde_json::json;
use tokio::sync::oneshot;
use tokio::time::Instant;

pub(crate) use self::reports::{Context, Reports, TooMuch};
use crate::HostPolicy;
use crate::call::Outcome;
use crate::rpc::Outbox;

/// With this many entries in the queue, the agent's output is not read.
const QUEUED_ENTRIES: usize = 32;
/// Streamed text is joined up to this size while it waits.
const TEXT_BYTES: usize = 64 << 10;
/// How long a running call may keep later entries waiting. They may be what it waits for.
const OVERTAKE_AFTER: Duration = Duration::from_secs(2);
const STILL_RUNNING: &str =
    "It is still running. The agent reports it again if it ends in this turn.";

enum Entry {
    Text(String),
    Thought(String),
    Call(Box<Call>),
}

struct Call {
    call: ToolCall,
    /// The agent's own id, while its reports belong to this entry.
    key: Option<ToolCallId>,
    waiter: Option<Waiter>,
    /// The agent does not wait for a decision, so a refusal comes too late.
    is_unasked: bool,
    outcome: Option<Outcome>,
}

/// Who waits for the caller's decision on a call.
enum Waiter {
    Permission {
        id: RawJsonRpcId,
        allow: Option<PermissionOptionId>,
        reject: Option<PermissionOptionId>,
    },
    /// It is a call of one of the caller's tools.
    Tool(oneshot::Sender<ToolResult>),
}

enum Phase {
    /// The caller has not asked for a step.
    Waiting,
    Step,
    /// The step has ended with this call, and the caller has not sent its result.
    Call {
        call: Box<Call>,
        progress: Progress,
    },
}

#[derive(PartialEq)]
enum Progress {
    Undecided,
    Running,
    Reported,
}

/// The agent has run a call that the session does not allow.
pub(crate) struct RanUnasked;

pub(crate) struct Turn {
    policy: Arc<dyn HostPolicy>,
    attempt: u64,
    phase: Phase,
    queue: VecDeque<Entry>,
    /// Since when the queue has waited behind a running call.
    blocked_since: Option<Instant>,
    responses: VecDeque<ConverseResponse>,
}

impl Waiter {
    /// With no decision, the request is answered as cancelled.
    fn answer(self, is_allowed: Option<bool>, outbox: &mut Outbox) {
        let Self::Permission { id, allow, reject } = self else { return };
        let outcome =
            match is_allowed.and_then(|is_allowed| if is_allowed { allow } else { reject }) {
                Some(option) => json!({"outcome": "selected", "optionId": option}),
                None => json!({"outcome": "cancelled"}),
            };
        outbox.respond(&id, json!({"outcome": outcome}));
    }
}

impl Call {
    fn finish(&mut self, outcome: Outcome, outbox: &mut Outbox) {
        self.key = None;
        self.outcome = Some(outcome);
        if let Some(waiter) = self.waiter.take() {
            waiter.answer(None, outbox);
        }
    }
}

impl Turn {
    pub(crate) fn new(policy: Arc<dyn HostPolicy>) -> Self {
        Self {
            policy,
            attempt: 0,
            phase: Phase::Waiting,
            queue: VecDeque::new(),
            blocked_since: None,
            responses: VecDeque::new(),
        }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.queue.len() >= QUEUED_ENTRIES
    }

    /// Whether the caller waits for a step, and has been given all that there is.
    pub(crate) fn is_drained(&self) -> bool {
        matches!(self.phase, Phase::Step) && self.queue.is_empty()
    }

    pub(crate) fn begin_step(&mut self, attempt: u64) {
        self.attempt = attempt;
        self.phase = Phase::Step;
    }

    pub(crate) fn respond(&mut self, response: Response) {
        self.responses.push_back(ConverseResponse { attempt: self.attempt, kind: Some(response) });
    }

    pub(crate) fn end_step(&mut self, last: Response) {
        self.respond(last);
        self.phase = Phase::Waiting;
    }

    pub(crate) fn say(&mut self, more: &str, is_thought: bool) {
        match (self.queue.back_mut(), is_thought) {
            (Some(Entry::Text(text)), false) | (Some(Entry::Thought(text)), true)
                if text.len() < TEXT_BYTES =>
            {
                text.push_str(more);
            }
            (_, false) => self.queue.push_back(Entry::Text(more.into())),
            (_, true) => self.queue.push_back(Entry::Thought(more.into())),
        }
    }

    pub(crate) fn call_tool(&mut self, call: ToolCall, reply: oneshot::Sender<ToolResult>) {
        let waiter = Some(Waiter::Tool(reply));
        self.add(Call { call, key: None, waiter, is_unasked: false, outcome: None });
    }

    fn add(&mut self, call: Call) {
        self.queue.push_back(Entry::Call(call.into()));
    }

    /// The call whose result the caller waits for, and then those in the queue.
    fn calls(&mut self) -> impl Iterator<Item = &mut Call> {
        let open = match &mut self.phase {
            Phase::Call { call, .. } => Some(&mut **call),
            _ => None,
        };
        let queued = self.queue.iter_mut().filter_map(|entry| match entry {
            Entry::Call(call) => Some(&mut **call),
            _ => None,
        });
        open.into_iter().chain(queued)
    }

    fn find(&mut self, key: &ToolCallId) -> Option<&mut Call> {
        self.calls().find(|call| call.key.as_ref() == Some(key))
    }

    fn update(&mut self, update: Update) {
        if let Phase::Call { call, .. } = &self.phase {
            let call_id = call.call.call_id.clone();
            self.respond(Response::CallUpdate(CallUpdate { call_id, kind: Some(update) }));
        }
    }

    fn show_progress(&mut self, key: &ToolCallId, line: String) {
        if matches!(&self.phase, Phase::Call { call, progress: Progress::Running } if call.key.as_ref() == Some(key))
        {
            self.update(Update::Progress(line));
        }
    }

    /// Handles the caller's leave to run a call. Returns the call's key if this machine refuses it.
    pub(crate) fn run(&mut self, run: &RunCall, outbox: &mut Outbox) -> Option<ToolCallId> {
        let Phase::Call { call, progress: progress @ Progress::Undecided } = &mut self.phase else {
            return None;
        };
        if run.attempt != self.attempt || run.call_id != call.call.call_id {
            return None;
        }
        let input = serde_json::from_str(&call.call.arguments_json).unwrap_or_default();
        let is_allowed = self.policy.allows(&call.call.name, &input);
        if is_allowed && call.waiter.is_some() && !run.approved {
            self.update(Update::NeedsApproval(true));
            return None;
        }
        *progress = Progress::Running;
        if let Some(waiter) = call.waiter.take() {
            waiter.answer(Some(is_allowed), outbox);
        }
        if is_allowed {
            return None;
        }
        let text = "A trust profile of the agent's machine does not allow this call.";
        call.outcome = Some((ToolOutcome::Denied, text.into()));
        call.key.take()
    }

    /// Handles a result that the caller has stored. Returns the call's key if it was refused.
    pub(crate) fn settle(
        &mut self,
        result: &ToolResult,
        outbox: &mut Outbox,
    ) -> Result<Option<ToolCallId>, RanUnasked> {
        let Phase::Call { call, .. } = &mut self.phase else { return Ok(None) };
        if call.call.call_id != result.call_id {
            return Ok(None);
        }
        let refused = match call.waiter.take() {
            // The agent may have stopped waiting.
            Some(Waiter::Tool(reply)) => reply.send(result.clone()).ok().and(None),
            Some(waiter) => {
                waiter.answer(Some(false), outbox);
                call.key.take()
            }
            None if call.is_unasked && result.outcome() == ToolOutcome::Denied => {
                return Err(RanUnasked);
            }
            None => None,
        };
        self.phase = Phase::Waiting;
        self.blocked_since = None;
        Ok(refused)
    }

    /// The agent has ended its turn, so no call that is left gets a decision or a result from it.
    pub(crate) fn close_calls(&mut self, outbox: &mut Outbox) {
        for call in self.calls().filter(|call| call.key.is_some()) {
            let outcome = match call.waiter {
                Some(_) => {
                    (ToolOutcome::Cancelled, "The agent ended its turn first. It did not run.")
                }
                None => (ToolOutcome::Succeeded, "It was still running when the turn ended."),
            };
            call.finish((outcome.0, outcome.1.into()), outbox);
        }
    }

    /// Drops all that the caller has not been told, and refuses all that waits for it.
    pub(crate) fn abandon(&mut self, outbox: &mut Outbox) {
        for waiter in self.calls().filter_map(|call| call.waiter.take()) {
            waiter.answer(None, outbox);
        }
        *self = Self::new(self.policy.clone());
    }

    /// When [`Turn::next_response`] has more to give without any other input.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.blocked_since.map(|since| since + OVERTAKE_AFTER)
    }

    pub(crate) fn next_response(&mut self, now: Instant) -> Option<ConverseResponse> {
        match &mut self.phase {
            _ if !self.responses.is_empty() => {}
            Phase::Step => match self.queue.pop_front()? {
                Entry::Text(text) => self.respond(Response::Text(text)),
                Entry::Thought(text) => self.respond(Response::Reasoning(text)),
                Entry::Call(call) => {
                    self.respond(Response::ToolCall(call.call.clone()));
                    self.respond(Response::Completed(StepCompleted::default()));
                    self.phase = Phase::Call { call, progress: Progress::Undecided };
                }
            },
            Phase::Call { call, progress: progress @ Progress::Running } => {
                if call.outcome.is_none() && self.queue.is_empty() {
                    self.blocked_since = None;
                    return None;
                }
                let is_overtaken = now >= *self.blocked_since.get_or_insert(now) + OVERTAKE_AFTER;
                let provisional =
                    is_overtaken.then(|| (ToolOutcome::Succeeded, STILL_RUNNING.into()));
                let (outcome, text) = call.outcome.take().or(provisional)?;
                let result = call.call.result(outcome, text);
                call.key = None;
                *progress = Progress::Reported;
                self.blocked_since = None;
                self.update(Update::Result(result));
            }
            Phase::Call { .. } | Phase::Waiting => {}
        }
        self.responses.pop_front()
    }
}

#[cfg(test)]
mod tests;
