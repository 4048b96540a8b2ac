//! The CLI's subagents. Each is announced in its parent's conversation, and waits for one of its own.

use outrigger_wire::limits;
use outrigger_wire::v1::SubagentInput;
use outrigger_wire::v1::converse_response::Kind as Response;

use super::agent::{Gate, Outbox};
use super::{MAIN, State};

#[derive(Default)]
pub(super) struct Subagent {
    pub(super) name: String,
    pub(super) description: String,
    /// This is true from its instruction until the CLI reports its end.
    pub(super) is_busy: bool,
    pub(super) parent: String,
    is_joined: bool,
}

impl State {
    fn subagent_key(&self, id: &str) -> Option<String> {
        let key = id.strip_prefix(&self.identity.launch_id)?.strip_prefix('/')?;
        (key != MAIN && self.agents.contains_key(key)).then(|| key.into())
    }

    /// Starts a turn of a subagent that is not in one.
    pub(super) fn start_subagent_turn(&mut self, key: &str, text: &str) {
        let subagent_id = format!("{}/{key}", self.identity.launch_id);
        let Some(agent) = self.agents.get_mut(key).filter(|agent| !agent.is_in_turn) else {
            return;
        };
        agent.is_in_turn = true;
        agent.is_abandoned = false;
        agent.subagent.is_busy = true;
        let Subagent { name, description, parent, .. } = &agent.subagent;
        let name = name.clone();
        let description = description.clone();
        let parent = parent.clone();
        let text = limits::clipped(text, limits::ITEM_BYTES).into();
        let input = SubagentInput { subagent_id, name, description, text };
        self.agent(&parent).send(Response::SubagentInput(input));
    }

    /// A subagent that makes a request after its answer has been woken by something that it started.
    pub(crate) fn wake(&mut self, key: &str) {
        let has_answered = |agent: &super::Agent| agent.has_stepped && !agent.is_abandoned;
        if key != MAIN && self.agents.get(key).is_some_and(has_answered) {
            self.start_subagent_turn(key, "Go on.");
        }
    }

    pub(crate) fn join(&mut self, id: &str) -> Option<String> {
        let key = self.subagent_key(id)?;
        (!std::mem::replace(&mut self.agent(&key).subagent.is_joined, true)).then_some(key)
    }

    pub(crate) fn leave(&mut self, key: &str) {
        let Some(agent) = self.agents.get_mut(key) else { return };
        agent.subagent.is_joined = false;
        agent.outbox = Outbox::default();
        if agent.is_in_turn {
            self.abandon(key);
        }
    }

    pub(super) fn begin_subagent(&mut self, key: &str) {
        let agent = self.agent(key);
        match &mut agent.step {
            Some(step) if agent.subagent.is_busy => step.gate = Gate::Open,
            _ => agent.complete(false),
        }
    }

    pub(super) fn dismiss(&mut self, id: &str) {
        if let Some(key) = self.subagent_key(id) {
            self.abandon_subagent(&key);
        }
    }

    pub(super) fn abandon_subagent(&mut self, key: &str) {
        let Some(agent) = self.agents.get_mut(key) else { return };
        agent.calls.clear();
        agent.step = None;
        agent.is_in_turn = false;
        agent.is_abandoned = true;
        if std::mem::take(&mut agent.subagent.is_busy) {
            self.to_cancel.push(key.into());
        }
    }
}
