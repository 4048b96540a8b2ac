//! What is known of one CLI's agents, and what each hook and conversation may do next. No I/O.

mod agent;
mod calls;
mod events;
mod main_agent;
mod order;
mod subagents;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;

use outrigger_wire::v1::converse_request::Kind as Asked;
use outrigger_wire::v1::{ConverseResponse, Role};
use outrigger_wire::{Code, Error, Operation};

use self::agent::{Agent, Gate};
pub(crate) use self::calls::{CallKey, Permit};
pub(crate) use self::events::is_conversation;
use self::main_agent::MainAgent;
pub(crate) use self::main_agent::{Beginning, Command};
use crate::Guard;

/// The key of the agent that is no subagent.
pub(crate) const MAIN: &str = "";

/// The names that a CLI's errors and ids are made of.
pub(crate) struct Names {
    pub(crate) machine: String,
    /// What makes a subagent's id differ from those of every other CLI.
    pub(crate) launch_id: String,
    /// The model's id in the manifest.
    pub(crate) model_id: String,
}

pub(crate) struct State {
    names: Names,
    guard: Arc<dyn Guard>,
    agents: HashMap<String, Agent>,
    main: MainAgent,
    /// By the id of each open request for a permission: the agent that made it.
    requesters: HashMap<String, String>,
    /// Subagents that the CLI has yet to be told to stop.
    to_cancel: Vec<String>,
    last_call: CallKey,
    /// Why the newest request for GitHub's list of models failed. No step starts without the list.
    model_list_failure: Option<Error>,
    /// Why the CLI is gone.
    ending: Option<Error>,
}

/// What becomes of a model request.
#[derive(Debug, PartialEq)]
pub(crate) enum Admission {
    Passes,
    /// It lacks the newest input. The CLI will be made to replace it.
    Outdated,
    Refused,
}

impl State {
    pub(crate) fn new(names: Names, guard: Arc<dyn Guard>) -> Self {
        Self {
            names,
            guard,
            agents: HashMap::from([(MAIN.into(), Agent::default())]),
            main: MainAgent::default(),
            requesters: HashMap::new(),
            to_cancel: Vec::new(),
            last_call: 0,
            model_list_failure: None,
            ending: None,
        }
    }

    fn agent(&mut self, key: &str) -> &mut Agent {
        self.agents.entry(key.into()).or_default()
    }

    pub(crate) fn ask(&mut self, key: &str, asked: Asked) -> bool {
        match asked {
            Asked::Start(_) | Asked::SandboxAnswer(_) => return false,
            // Its next response says so.
            _ if !self.agents.contains_key(key) => {}
            Asked::Item(item) => {
                let is_cut_short = item.tool_results().any(|result| !self.take_result(key, result));
                let differs = !self.agent(key).has_stepped || (item.incomplete && key == MAIN);
                if is_cut_short || (item.role() == Role::Assistant && differs) {
                    self.abandon(key);
                }
                if key == MAIN {
                    self.main.history.push(item);
                }
            }
            Asked::Tools(list) if key == MAIN => self.main.offer(list.tools),
            // A subagent has the main agent's.
            Asked::Tools(_) => {}
            Asked::Generate(generate) => {
                // The caller may have given a step up just as it ended, and never seen its calls.
                let agent = self.agent(key);
                if agent.step.is_some() || agent.has_open_calls() {
                    self.abandon(key);
                }
                self.agent(key).begin(generate.attempt);
                if key != MAIN {
                    self.begin_subagent(key);
                }
            }
            Asked::Interrupt(_) if self.agent(key).is_in_turn => self.abandon(key),
            Asked::Interrupt(_) => {}
            Asked::RunCall(run) => self.let_run(key, &run),
            Asked::Answer(response) => self.take_answer(key, response),
            Asked::DismissSubagent(id) => self.dismiss(&id),
        }
        true
    }

    /// Ends an agent's turn with no word to its caller, whose history now differs from the CLI's.
    fn abandon(&mut self, key: &str) {
        if key == MAIN { self.abandon_main() } else { self.abandon_subagent(key) }
    }

    pub(crate) fn next_response(&mut self, key: &str) -> Option<Result<ConverseResponse, Error>> {
        let Some(agent) = self.agents.get_mut(key) else {
            let message = "Copilot has ended this subagent, since the turn above it ended.";
            return Some(Err(Operation::Model.error(Code::Unavailable, message)));
        };
        agent.outbox.next().or_else(|| self.ending.clone().map(Err))
    }

    /// `None` until the agent's caller asks for a step.
    pub(crate) fn admit(&mut self, key: &str, tag: Option<&str>) -> Option<Admission> {
        if self.ending.is_some() {
            return Some(Admission::Refused);
        }
        let agent = self.agents.get_mut(key)?;
        if agent.is_abandoned {
            return Some(Admission::Refused);
        }
        let step = agent.step.as_mut()?;
        match &step.gate {
            Gate::Shut | Gate::Opening => return None,
            Gate::For(awaited) if tag != Some(awaited) => {
                self.main.must_flush = true;
                return Some(Admission::Outdated);
            }
            Gate::For(_) | Gate::Open | Gate::Passed => {}
        }
        (step.gate, step.failure, agent.is_running) = (Gate::Passed, None, true);
        Some(Admission::Passes)
    }

    /// What the step fails with, unless the CLI tries again.
    pub(crate) fn note_failure(&mut self, key: &str, failure: Error) {
        if let Some(step) = self.agents.get_mut(key).and_then(|agent| agent.step.as_mut()) {
            step.failure = Some(failure);
        }
    }

    /// `None`: the request succeeded.
    pub(crate) fn note_model_list(&mut self, failure: Option<Error>) {
        self.model_list_failure = failure;
    }

    pub(crate) fn take_model_list_failure(&mut self) -> Option<Error> {
        self.model_list_failure.take()
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.ending.is_some()
    }

    pub(crate) fn end(&mut self, why: Error) {
        self.agents.values_mut().for_each(|agent| agent.calls.clear());
        self.ending.get_or_insert(why);
    }
}
