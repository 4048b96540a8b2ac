//! The state machine of one CLI's agents, which decides what each hook may do next. It does no I/O.

mod agent;
mod call_order;
mod calls;
mod events;
mod main_agent;
mod subagents;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;

use outrigger_wire::v1::converse_request::Kind as Request;
use outrigger_wire::v1::{ConverseResponse, Role};
use outrigger_wire::{Code, Error, Operation};

use self::agent::{Agent, Gate};
pub(crate) use self::calls::{CallKey, Permit};
pub(crate) use self::events::is_conversation;
use self::main_agent::MainAgent;
pub(crate) use self::main_agent::{Command, StepStart};
use crate::HostPolicy;

/// The key of the main agent.
pub(crate) const MAIN: &str = "";

/// The names that a CLI's errors and ids are made of.
pub(crate) struct CliIdentity {
    pub(crate) machine: String,
    /// This prefix makes subagent ids unique across CLIs.
    pub(crate) launch_id: String,
    /// The model's id in the manifest.
    pub(crate) model_id: String,
}

pub(crate) struct State {
    identity: CliIdentity,
    guard: Arc<dyn HostPolicy>,
    agents: HashMap<String, Agent>,
    main: MainAgent,
    /// Maps the id of each open permission request to the agent that made it.
    requesters: HashMap<String, String>,
    /// Subagents that the CLI has yet to be told to stop.
    to_cancel: Vec<String>,
    last_call: CallKey,
    /// Why the newest request for GitHub's list of models failed. No step starts without the list.
    model_list_failure: Option<Error>,
    /// Why the CLI is gone.
    exit_error: Option<Error>,
}

/// What becomes of a model request.
#[derive(Debug, PartialEq)]
pub(crate) enum Admission {
    Allowed,
    /// It lacks the newest input. The CLI will be made to replace it.
    Outdated,
    Refused,
}

impl State {
    pub(crate) fn new(identity: CliIdentity, guard: Arc<dyn HostPolicy>) -> Self {
        Self {
            identity,
            guard,
            agents: HashMap::from([(MAIN.into(), Agent::default())]),
            main: MainAgent::default(),
            requesters: HashMap::new(),
            to_cancel: Vec::new(),
            last_call: 0,
            model_list_failure: None,
            exit_error: None,
        }
    }

    fn agent(&mut self, key: &str) -> &mut Agent {
        self.agents.entry(key.into()).or_default()
    }

    pub(crate) fn handle_request(&mut self, key: &str, request: Request) -> bool {
        match request {
            Request::Start(_) | Request::SandboxAnswer(_) => return false,
            // The agent has ended, which its next response reports.
            _ if !self.agents.contains_key(key) => {}
            Request::Item(item) => {
                let is_cut_short =
                    item.tool_results().any(|result| !self.record_result(key, result));
                let differs = !self.agent(key).has_stepped || (item.incomplete && key == MAIN);
                if is_cut_short || (item.role() == Role::Assistant && differs) {
                    self.abandon(key);
                }
                if key == MAIN {
                    self.main.history.push(item);
                }
            }
            Request::Tools(list) if key == MAIN => self.main.set_tools(list.tools),
            // A subagent uses the main agent's tools.
            Request::Tools(_) => {}
            Request::Generate(generate) => {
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
            Request::Interrupt(_) if self.agent(key).is_in_turn => self.abandon(key),
            Request::Interrupt(_) => {}
            Request::RunCall(run) => self.allow_call(key, &run),
            Request::Answer(response) => self.record_answer(key, response),
            Request::DismissSubagent(id) => self.dismiss(&id),
        }
        true
    }

    /// Ends an agent's turn with no response, because its caller's history differs from the CLI's.
    fn abandon(&mut self, key: &str) {
        if key == MAIN { self.abandon_main() } else { self.abandon_subagent(key) }
    }

    pub(crate) fn next_response(&mut self, key: &str) -> Option<Result<ConverseResponse, Error>> {
        let Some(agent) = self.agents.get_mut(key) else {
            let message = "Copilot has ended this subagent, since the turn above it ended.";
            return Some(Err(Operation::Model.error(Code::Unavailable, message)));
        };
        agent.outbox.next().or_else(|| self.exit_error.clone().map(Err))
    }

    /// Decides on a model request. Returns `None` until the agent's caller asks for a step.
    pub(crate) fn admit(&mut self, key: &str, tag: Option<&str>) -> Option<Admission> {
        if self.exit_error.is_some() {
            return Some(Admission::Refused);
        }
        let agent = self.agents.get_mut(key)?;
        if agent.is_abandoned {
            return Some(Admission::Refused);
        }
        let step = agent.step.as_mut()?;
        match &step.gate {
            Gate::Closed | Gate::Opening => return None,
            Gate::AwaitingTag(awaited) if tag != Some(awaited) => {
                self.main.must_flush = true;
                return Some(Admission::Outdated);
            }
            Gate::AwaitingTag(_) | Gate::Open | Gate::Passed => {}
        }
        step.gate = Gate::Passed;
        step.failure = None;
        agent.is_running = true;
        Some(Admission::Allowed)
    }

    /// Records the error that fails the step, unless the CLI retries.
    pub(crate) fn record_failure(&mut self, key: &str, failure: Error) {
        if let Some(step) = self.agents.get_mut(key).and_then(|agent| agent.step.as_mut()) {
            step.failure = Some(failure);
        }
    }

    /// Records the outcome of a request for the list of models. `None` means success.
    pub(crate) fn record_model_list(&mut self, failure: Option<Error>) {
        self.model_list_failure = failure;
    }

    pub(crate) fn take_model_list_failure(&mut self) -> Option<Error> {
        self.model_list_failure.take()
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.exit_error.is_some()
    }

    pub(crate) fn end(&mut self, reason: Error) {
        for agent in self.agents.values_mut() {
            agent.calls.clear();
        }
        self.exit_error.get_or_insert(reason);
    }
}
