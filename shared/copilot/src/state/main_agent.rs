//! Keeps the CLI's main agent in sync with the caller's history.

use outrigger_wire::v1::{HistoryItem, Role, ToolDefinition};
use outrigger_wire::{Code, Operation};

use super::agent::Gate;
use super::{MAIN, State};

#[derive(Default)]
pub(super) struct MainAgent {
    pub(super) history: Vec<HistoryItem>,
    /// How many of those items the CLI has.
    synced_items: usize,
    /// The CLI's conversation must be rebuilt from the history, and its events mean nothing.
    pub(super) is_stale: bool,
    pub(super) tools: Vec<ToolDefinition>,
    has_new_tools: bool,
    /// A subagent has ended since the newest model request was put together.
    pub(super) has_subagent_ended: bool,
    must_abort: bool,
    pub(super) must_flush: bool,
}

/// A command for the driver to send to the CLI.
pub(crate) enum Command {
    /// Stop every agent and shell command.
    Abort,
    StartStep(StepStart),
    /// Take the next step with no new input.
    Continue,
    /// Give the held model request up, and take the waiting input.
    Flush,
    CancelSubagent(String),
}

/// What the CLI must be given before a step.
pub(crate) struct StepStart {
    pub(crate) attempt: u64,
    /// The history to rebuild the conversation from, if it is stale.
    pub(crate) history: Option<Vec<HistoryItem>>,
    pub(crate) tools: Option<Vec<ToolDefinition>>,
    pub(crate) input: Vec<HistoryItem>,
}

impl MainAgent {
    pub(super) fn set_tools(&mut self, tools: Vec<ToolDefinition>) {
        self.has_new_tools |= self.tools != tools;
        self.tools = tools;
    }

    fn prepare_step(&mut self, attempt: u64) -> StepStart {
        let is_past = |item: &HistoryItem| matches!(item.role(), Role::Assistant | Role::Tool);
        let past_items = self.history.iter().rposition(is_past).map_or(0, |last| last + 1);
        let first_new = if self.is_stale { past_items } else { past_items.max(self.synced_items) };
        let history = outrigger_models::withhold(&self.history, &[Code::Refused]);
        let new = history[first_new..].iter().filter(|item| item.role() == Role::User);
        self.synced_items = self.history.len();
        StepStart {
            attempt,
            history: self.is_stale.then(|| history[..past_items].to_vec()),
            tools: (std::mem::take(&mut self.has_new_tools) || self.is_stale)
                .then(|| self.tools.clone()),
            input: new.cloned().collect(),
        }
    }
}

impl State {
    pub(super) fn abandon_main(&mut self) {
        self.agents.retain(|key, _| key == MAIN);
        self.requesters.clear();
        self.to_cancel.clear();
        let agent = self.agent(MAIN);
        agent.calls.clear();
        agent.step = None;
        agent.is_in_turn = false;
        agent.is_running = false;
        let has_stepped = agent.has_stepped;
        self.main.must_abort |= has_stepped && !self.main.is_stale;
        self.main.is_stale = true;
        self.main.must_flush = false;
    }

    pub(crate) fn next_command(&mut self) -> Option<Command> {
        if std::mem::take(&mut self.main.must_abort) {
            return Some(Command::Abort);
        }
        if std::mem::take(&mut self.main.must_flush) {
            return Some(Command::Flush);
        }
        if let Some(key) = self.to_cancel.pop() {
            return Some(Command::CancelSubagent(key));
        }
        let agent = self.agents.get_mut(MAIN)?;
        let step = agent.step.as_mut()?;
        match step.gate {
            Gate::Closed => {
                step.gate = Gate::Opening;
                Some(Command::StartStep(self.main.prepare_step(agent.attempt)))
            }
            Gate::Open if !agent.is_running && !step.was_continued => {
                step.was_continued = true;
                agent.is_running = true;
                Some(Command::Continue)
            }
            _ => None,
        }
    }

    /// Lets the step's model request pass. A `tag` means that input is about to be sent. Returns
    /// false if the step has been abandoned meanwhile.
    pub(crate) fn open_gate(&mut self, attempt: u64, tag: Option<String>) -> bool {
        let agent = self.agent(MAIN);
        let is_wanted = agent.attempt == attempt;
        let step = agent.step.as_mut().filter(|step| is_wanted && step.gate == Gate::Opening);
        let Some(step) = step else { return false };
        step.gate = tag.map_or(Gate::Open, Gate::AwaitingTag);
        self.main.is_stale = false;
        true
    }

    /// Handles the main agent going idle. `is_session_idle` means that all it started is idle too.
    pub(super) fn handle_idle(&mut self, is_session_idle: bool) {
        // A subagent's end wakes the main agent, and what it then says belongs to this turn.
        let is_awaiting = self.agents.values().any(|agent| agent.subagent.is_busy);
        let will_wake = !is_session_idle && (is_awaiting || self.main.has_subagent_ended);
        let message =
            format!("Copilot on `{}` did not go on. Send a message.", self.identity.machine);
        let agent = self.agent(MAIN);
        agent.is_running &= is_session_idle;
        match &agent.step {
            Some(step) if step.has_answered && !will_wake => agent.complete(false),
            Some(step) if step.was_continued && step.gate == Gate::Open && !is_session_idle => {
                agent.fail(Operation::Model.error(Code::Unavailable, message));
                self.abandon_main();
            }
            _ => {}
        }
    }
}
