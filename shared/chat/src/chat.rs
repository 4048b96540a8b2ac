//! One session: its state, and how its runtime starts and stops.

mod approvals;
mod calls;
mod commands;
mod components;
mod context;
mod family;
mod guests;
mod items;
mod modals;
mod queues;
mod results;
mod settings;
mod turn;
mod viewer_tools;
mod viewers;

use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use outrigger_wire::v1::{
    AgentCommand, ApprovalModes, Component, HistoryItem, Information, Retention, SessionTerminal,
    Snapshot, StopReason, TurnOutcome, Wait, frame,
};
use outrigger_wire::{Code, Epoch};

pub use self::calls::{Concurrency, ModelCall, Progress};
use self::components::Slot;
pub use self::family::Family;
use self::modals::OpenModal;
pub use self::modals::{
    ALLOW_IN_PROJECT, ALLOW_IN_SESSION, APPROVE_FOR_SESSION, APPROVE_ONCE, Purpose, approval,
};
pub use self::queues::fixed_queues;
pub use self::results::{SandboxReport, ToolReport};
pub use self::turn::ModelEvent;
use self::turn::Step;
use self::viewer_tools::ViewerCall;
pub use self::viewers::Attached;
use self::viewers::Viewer;
use crate::{Change, Effect, Head, Output, Queued, Remembered, Stored, Summary};

/// The time of an input.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub wall: SystemTime,
    /// The time since some fixed moment. Deadlines use this clock.
    pub elapsed: Duration,
}

/// An identity that is already authorized.
#[derive(Clone, Debug)]
pub struct Caller {
    pub identity: String,
    pub user: String,
    /// It is not the owning user.
    pub is_guest: bool,
}

/// Why an attach or a command fails with an error, as opposed to being rejected with an outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub code: Code,
    pub message: &'static str,
}

fn refuse<T>(code: Code, message: &'static str) -> Result<T, Refusal> {
    Err(Refusal { code, message })
}

/// The settings that a chat gets from its definition and from its host.
#[derive(Clone, Debug)]
pub struct Setup {
    pub information: Information,
    /// Each tool is either stopped or unavailable.
    pub tools: Vec<Component>,
    /// The provider is an agent, which keeps its own context.
    pub is_agent: bool,
    pub reconnect_grace: Duration,
}

/// The state machine of one session.
pub struct Chat {
    information: Information,
    is_agent: bool,
    reconnect_grace: Duration,
    head: Head,
    /// The head as the store has it.
    saved: Head,
    queued: Vec<Queued>,
    commands: VecDeque<Remembered>,
    slots: Vec<Slot>,
    viewers: Vec<Viewer>,
    connections: u64,
    /// After a takeover the session runs without a viewer until then, so that its viewers can
    /// follow it.
    awaited_until: Option<Duration>,
    /// The retention that viewers were last sent, and when it was sent.
    shown_retention: (Retention, Duration),
    shown_approvals: ApprovalModes,
    viewer_calls: Vec<ViewerCall>,
    modals: Vec<OpenModal>,
    family: Family,
    summary: Summary,
    /// The latest step of the open turn.
    step: Option<Step>,
    /// The open turn only summarises the history.
    is_compacting: bool,
    progress: Progress,
    /// The wait that viewers were last sent.
    wait: Option<Wait>,
    /// A person is at a viewer of a session above this one.
    is_attended_above: bool,
    /// Failed tools have already been relaunched for the coming turn.
    has_retried: bool,
    stopping: Option<StopReason>,
    now: Now,
    output: Output,
}

impl Chat {
    /// Loads a session, which is then stopped. If it was stored as running, its owner crashed or
    /// lost its lease, and the output records that.
    pub fn restore(setup: Setup, stored: Stored, now: Now) -> Self {
        let mut chat = Self {
            information: setup.information,
            is_agent: setup.is_agent,
            is_compacting: false,
            reconnect_grace: setup.reconnect_grace,
            saved: stored.head.clone(),
            head: stored.head,
            queued: stored.queued,
            commands: stored.commands.into(),
            slots: setup.tools.into_iter().map(Slot::new).collect(),
            viewers: Vec::new(),
            connections: 0,
            awaited_until: None,
            shown_retention: Default::default(),
            shown_approvals: Default::default(),
            viewer_calls: Vec::new(),
            modals: Vec::new(),
            family: Family::default(),
            summary: stored.summary,
            step: None,
            progress: Progress::default(),
            wait: None,
            is_attended_above: false,
            has_retried: false,
            stopping: None,
            now,
            output: Output::default(),
        };
        chat.head.sort(&mut chat.queued);
        chat.head.waiting = false;
        chat.information.guests.clone_from(&chat.head.guests);
        if chat.head.is_renamed {
            chat.information.title.clone_from(&chat.head.title);
        }
        chat.shown_retention.0 = chat.retention();
        chat.shown_approvals = chat.approval_modes();
        if chat.head.is_running() {
            chat.head.set_stop_reason(StopReason::Crashed);
        } else if chat.head.stop_reason() == StopReason::LeaseExpired {
            // The store only derives this reason, and still has the head as running.
            chat.saved.set_stop_reason(StopReason::Unspecified);
        }
        chat.end_turn(TurnOutcome::Interrupted, None);
        chat
    }

    pub fn head(&self) -> &Head {
        &self.head
    }

    pub fn epoch(&self) -> Epoch {
        Epoch(self.head.epoch)
    }

    /// Shows viewers the commands that the session's agent takes. They are not stored.
    pub fn set_agent_commands(&mut self, commands: Vec<AgentCommand>) {
        if self.information.commands != commands {
            self.information.commands = commands;
            self.emit(frame::Kind::InformationChanged(self.information.clone()));
        }
    }

    /// Returns whether the chat is waiting for [`Chat::disposed`].
    pub fn is_stopping(&self) -> bool {
        self.stopping.is_some()
    }

    /// Returns why the chat is stopping, if it is.
    pub fn stopping(&self) -> Option<StopReason> {
        self.stopping
    }

    /// Takes the output of all inputs since the last call.
    pub fn take_output(&mut self) -> Output {
        if self.head != self.saved {
            self.saved = self.head.clone();
            self.output.changes.push(Change::Head(Box::new(self.head.clone())));
        }
        std::mem::take(&mut self.output)
    }

    /// Makes a snapshot. `history` is the newest part of the stored history.
    pub fn snapshot(&self, history: Vec<HistoryItem>) -> Snapshot {
        Snapshot {
            owner_machine_id: self.head.owner_machine_id.clone(),
            generation: self.head.generation,
            information: Some(self.information.clone()),
            usage: self.head.usage,
            history_start: history.first().map_or(self.head.history_length, |item| item.index),
            history,
            running: self.step.iter().filter_map(Step::running).cloned().collect(),
            queues: self.queues(),
            subagents: self.family.subagents.clone(),
            modals: self.open_modals().cloned().collect(),
            queue_items: self.queued.iter().map(|queued| queued.item.clone()).collect(),
            queue_revision: self.head.queue_revision,
            busy: self.head.turn.is_some(),
            tools: self.tools(),
            wait: self.wait.clone(),
            approvals: Some(self.shown_approvals),
            context: self.head.context,
            retention: Some(self.shown_retention.0),
            ..Default::default()
        }
    }

    /// Returns when [`Chat::tick`] is next due.
    pub fn deadline(&self) -> Option<Duration> {
        let waiting = self.is_turn_due().then(|| self.tools_awaited_until()).flatten();
        self.viewers
            .iter()
            .filter_map(|viewer| viewer.held_until)
            .chain(self.awaited_until)
            .chain(waiting)
            .chain(self.retention_due())
            .min()
    }

    /// Handles the deadlines that have passed.
    pub fn tick(&mut self, now: Now) {
        self.now = now;
        self.expire_viewers();
        self.show_retention();
        self.advance();
    }

    /// Begins to stop the runtime, if there is one.
    pub fn stop(&mut self, reason: StopReason, now: Now) {
        self.now = now;
        if self.is_live() {
            self.stopping = Some(reason);
            self.end_turn(TurnOutcome::Interrupted, None);
            self.decline_modals();
            self.output.effects.push(Effect::Dispose);
        }
    }

    /// Completes a stop, once every component has ended.
    pub fn disposed(&mut self) {
        let Some(reason) = self.stopping.take() else { return };
        self.reset_tools();
        self.viewers.clear();
        self.awaited_until = None;
        self.family.viewers = 0;
        self.show_retention();
        self.emit(frame::Kind::SessionTerminal(SessionTerminal { reason: reason.into() }));
        self.head.set_stop_reason(reason);
    }

    /// Returns whether the session is running, and not stopping.
    pub fn is_live(&self) -> bool {
        self.head.is_running() && self.stopping.is_none()
    }

    /// A stopped session has no viewer to tell.
    fn emit(&mut self, frame: frame::Kind) {
        if self.head.is_running() {
            self.output.frames.push(frame);
        }
    }

    fn next_serial(&mut self) -> u64 {
        self.head.serial += 1;
        self.head.serial
    }

    fn next_id(&mut self, kind: &str) -> String {
        format!("{kind}-{}", self.next_serial())
    }

    fn append(&mut self, mut item: HistoryItem) {
        item.index = self.head.history_length;
        item.time = item.time.or(Some(self.now.wall.into()));
        item.turn_id = self.head.turn.as_ref().map(|turn| turn.id.clone()).unwrap_or_default();
        self.head.history_length += 1;
        self.head.activity_time = Some(self.now.wall.into());
        self.emit(frame::Kind::HistoryAppended(item.clone()));
        self.output.changes.push(Change::Append(item));
    }
}

#[cfg(test)]
pub(crate) mod harness;
#[cfg(test)]
mod properties;
#[cfg(test)]
mod tests;
