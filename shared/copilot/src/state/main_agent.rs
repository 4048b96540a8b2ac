//! Keeping the CLI's main agent in step with the caller's history.

use outrigger_wire::v1::{HistoryItem, Role, ToolDefinition};
use outrigger_wire::{Code, Operation};

use super::agent::Gate;
use super::{MAIN, State};

#[derive(Default)]
pub(super) struct MainAgent {
    pub(super) history: Vec<HistoryItem>,
    /// How many of those items the CLI has.
    told: usize,
    /// The CLI's conversation must be rebuilt from the history, and its events mean nothing.
    pub(super) is_stale: bool,
    pub(super) tools: Vec<ToolDefinition>,
    has_new_tools: bool,
    /// A subagent has ended since the newest model request was put together.
    pub(super) has_news: bool,
    must_abort: bool,
    pub(super) must_flush: bool,
}

/// What the CLI is to be told.
pub(crate) enum Command {
    /// Stop every agent and shell command.
    Abort,
    Begin(Beginning),
    /// Take the next step with no new input.
    Nudge,
    /// Give the held model request up, and take the waiting input.
    Flush,
    CancelSubagent(String),
}

/// What comes before a step.
pub(crate) struct Beginning {
    pub(crate) attempt: u64,
    /// The history from which the conversation is rebuilt.
    pub(crate) past: Option<Vec<HistoryItem>>,
    pub(crate) tools: Option<Vec<ToolDefinition>>,
    pub(crate) input: Vec<String>,
}

impl MainAgent {
    pub(super) fn offer(&mut self, tools: Vec<ToolDefinition>) {
        self.has_new_tools |= self.tools != tools;
        self.tools = tools;
    }

    fn beginning(&mut self, attempt: u64) -> Beginning {
        let is_past = |item: &HistoryItem| matches!(item.role(), Role::Assistant | Role::Tool);
        let past = self.history.iter().rposition(is_past).map_or(0, |last| last + 1);
        let first_new = if self.is_stale { past } else { past.max(self.told) };
        let history = outrigger_models::withhold(&self.history, &[Code::Refused]);
        let new = history[first_new..].iter().filter(|item| item.role() == Role::User);
        self.told = self.history.len();
        Beginning {
            attempt,
            past: self.is_stale.then(|| history[..past].to_vec()),
            tools: (std::mem::take(&mut self.has_new_tools) || self.is_stale)
                .then(|| self.tools.clone()),
            input: new.map(HistoryItem::text).collect(),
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
        (agent.step, agent.is_in_turn, agent.is_running) = (None, false, false);
        let has_stepped = agent.has_stepped;
        self.main.must_abort |= has_stepped && !self.main.is_stale;
        (self.main.is_stale, self.main.must_flush) = (true, false);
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
            Gate::Shut => {
                step.gate = Gate::Opening;
                Some(Command::Begin(self.main.beginning(agent.attempt)))
            }
            Gate::Open if !agent.is_running && !step.was_nudged => {
                (step.was_nudged, agent.is_running) = (true, true);
                Some(Command::Nudge)
            }
            _ => None,
        }
    }

    /// The CLI is ready for a step. With a `tag`, input is about to be sent. False if the step has
    /// been abandoned meanwhile.
    pub(crate) fn open_gate(&mut self, attempt: u64, tag: Option<String>) -> bool {
        let agent = self.agent(MAIN);
        let is_wanted = agent.attempt == attempt;
        let step = agent.step.as_mut().filter(|step| is_wanted && step.gate == Gate::Opening);
        let Some(step) = step else { return false };
        step.gate = tag.map_or(Gate::Open, Gate::For);
        self.main.is_stale = false;
        true
    }

    /// The main agent has nothing to do. `is_alone`: nor has anything that it started.
    pub(super) fn rest(&mut self, is_alone: bool) {
        // A subagent's end wakes the main agent, and what it then says belongs to this turn.
        let is_awaiting = self.agents.values().any(|agent| agent.subagent.is_busy);
        let will_wake = !is_alone && (is_awaiting || self.main.has_news);
        let message = format!("Copilot on `{}` did not go on. Send a message.", self.names.machine);
        let agent = self.agent(MAIN);
        agent.is_running &= is_alone;
        match &agent.step {
            Some(step) if step.has_answered && !will_wake => agent.complete(false),
            Some(step) if step.was_nudged && step.gate == Gate::Open && !is_alone => {
                agent.fail(Operation::Model.error(Code::Unavailable, message));
                self.abandon_main();
            }
            _ => {}
        }
    }
}
