//! The `agent-session` tool, with which a session creates and steers its subagents.

use outrigger_manifest::{Bindings, Inputs, Offer, Runs, Tool};
use outrigger_store::{Batch, Record};
use outrigger_wire::v1::create_session_request::Source;
use outrigger_wire::v1::{Sender, StopReason};
use outrigger_wire::{Code, Error, Operation, SessionId};
use serde_json::{Value, json};

use super::Driver;
use super::node::SessionNode;
use super::requests::Handled;
use crate::plan::{ComponentRef, ParsedRecord};
use crate::record::{self, Keys, Prepared, about_manifest};
use crate::runtime::SubagentCall;
use crate::{OwnerState, Reply, pools};

/// A call that is answered once a session is idle.
pub(super) struct Waiter {
    on: usize,
    reply: Reply<Value>,
}

fn refusal(code: Code, message: &str) -> Error {
    Operation::Tool.error(code, message)
}

impl Driver {
    pub(super) async fn handle_subagent_call(
        &mut self,
        caller: usize,
        call: SubagentCall,
        reply: Reply<Value>,
    ) -> Result<(), Error> {
        let target = call.session_id().and_then(|id| self.find(id.parse().ok()?));
        let target =
            target.filter(|target| self.ancestry(*target).skip(1).any(|above| above == caller));
        let answer = match (call, target) {
            (SubagentCall::Create { name, text }, _) => self.create(caller, &name, &text).await?,
            (SubagentCall::List {}, _) => {
                Ok(self.subtree(caller).skip(1).map(|index| self.status_json(index)).collect())
            }
            (_, None) => Err(refusal(Code::NotFound, "You have no subagent with that id.")),
            (SubagentCall::Get { .. }, Some(target)) => Ok(self.describe(target).await?),
            (SubagentCall::Send { .. }, Some(target))
                if !self.nodes[target].plan.information.accepts_user_input =>
            {
                Err(refusal(
                    Code::InvalidRequest,
                    "That subagent is the provider's. Use its tools.",
                ))
            }
            (SubagentCall::Send { text, .. }, Some(target)) => {
                self.instruct(caller, target, &text).await?
            }
            (SubagentCall::Wait { .. }, Some(on)) => {
                self.waiters.push(Waiter { on, reply });
                return Ok(());
            }
            (SubagentCall::Stop { .. }, Some(target)) => {
                let now = self.now();
                self.nodes[target].chat.stop(StopReason::Terminated, now);
                Ok(self.status_json(target))
            }
        };
        self.settle().await?;
        drop(reply.send(answer));
        Ok(())
    }

    pub(super) async fn wake_waiters(&mut self) -> Result<(), Error> {
        self.waiters.retain(|waiter| !waiter.reply.is_closed());
        let is_due = |waiter: &mut Waiter| !self.nodes[waiter.on].chat.has_work();
        for Waiter { on, reply } in self.waiters.extract_if(.., is_due).collect::<Vec<_>>() {
            drop(reply.send(Ok(self.describe(on).await?)));
        }
        Ok(())
    }

    fn status_json(&self, index: usize) -> Value {
        let SessionNode { chat, plan, .. } = &self.nodes[index];
        let state = match (chat.is_live(), chat.head().waiting, chat.has_work()) {
            (false, ..) => "stopped",
            (_, true, _) => "waiting-for-a-person",
            (_, _, true) => "working",
            _ => "idle",
        };
        json!({
            "session_id": chat.head().session_id,
            "parent_session_id": chat.head().ancestors.last(),
            "name": plan.information.name,
            "state": state,
        })
    }

    async fn describe(&mut self, index: usize) -> Result<Value, Error> {
        let mut described = self.status_json(index);
        let id = self.nodes[index].id();
        let last = self.state.store.last_turn(id).await;
        if let Some(turn) = last.map_err(self.state.store_error(Operation::Tool))? {
            let outcome =
                turn.outcome().as_str_name().trim_start_matches("TURN_OUTCOME_").to_lowercase();
            let error = turn.error.map(|error| error.message);
            described["last_turn"] =
                json!({"outcome": outcome, "answer": turn.final_text, "error": error});
        }
        Ok(described)
    }

    pub(super) async fn instruct(
        &mut self,
        caller: usize,
        target: usize,
        text: &str,
    ) -> Handled<Value> {
        if !self.may_run(target) {
            return Ok(Err(refusal(
                Code::Conflict,
                "Its parent is stopped. Send to that instead.",
            )));
        }
        self.open(target).await?;
        let above = &self.nodes[caller];
        let (author, sender) = match above.chat.turn_guest() {
            Some(guest) => (guest.to_owned(), Sender::Guest),
            None => (above.plan.information.name.clone(), Sender::Unspecified),
        };
        let now = self.now();
        if let Some(live) = &mut self.nodes[target].live {
            live.observer.note_input(None);
        }
        let sent = self.nodes[target].chat.instruct((&author, sender), text, now);
        Ok(sent
            .map(|()| self.status_json(target))
            .map_err(|why| refusal(Code::InvalidRequest, why)))
    }

    async fn create(&mut self, caller: usize, name: &str, text: &str) -> Handled<Value> {
        let above = self.nodes[caller].chat.head().clone();
        if let Err(error) = self.check_room_below(caller) {
            return Ok(Err(error));
        }
        if text.trim().is_empty() {
            return Ok(Err(refusal(Code::InvalidRequest, "The text is blank.")));
        }
        let parent = Parent {
            record: self.nodes[caller].record.clone(),
            needs_prices: self
                .ancestry(caller)
                .any(|index| self.nodes[index].plan.definition.budget.limits_cost()),
        };
        let plan = self.nodes[caller].plan.clone();
        let offer = plan
            .tools
            .iter()
            .map(|(tool, _)| tool)
            .find(|tool| tool.name == name && !above.disabled_tools.contains(&tool.name));
        let prepared = async {
            record::prepare(&self.state, parent.derive(&self.state, offer).await?, Keys::Store)
                .await
        };
        let child = match prepared.await {
            Ok(prepared) => self.adopt(caller, prepared).await?,
            Err(error) => return Ok(Err(error)),
        };
        self.instruct(caller, child, text).await
    }

    pub(super) fn check_room_below(&self, parent: usize) -> Result<(), Error> {
        let depth = self.nodes[parent].chat.head().ancestors.len() + 1;
        crate::check_room_for_subagent(depth, self.nodes.len(), Operation::Tool)
    }

    /// Stores a new session below `caller`, and returns its index.
    pub(super) async fn adopt(
        &mut self,
        caller: usize,
        prepared: Prepared,
    ) -> Result<usize, Error> {
        let Prepared { record, mut head, .. } = prepared;
        let above = self.nodes[caller].chat.head().clone();
        head.ancestors = [above.ancestors, vec![above.session_id]].concat();

        let id = record.agent_session_id;
        self.nodes[caller].chat.adopt(id);
        self.settle().await?;
        let mut batch = Batch::default();
        batch.session(&record, head).map_err(self.state.store_error(Operation::Tool))?;
        self.commit(batch).await?;
        let now = self.now();
        let node = SessionNode::load(&self.state, id, Some(caller), now).await?;
        self.nodes.push(node.ok_or_else(|| crate::no_such_session(Operation::Tool))?);
        Ok(self.nodes.len() - 1)
    }
}

/// What a new subagent inherits.
struct Parent {
    record: Record,
    /// A cost budget covers the subagent, so its model must have prices.
    needs_prices: bool,
}

impl Parent {
    /// Makes the record of a subagent of the kind that a tool offers.
    async fn derive(self, state: &OwnerState, offer: Option<&Tool>) -> Result<ParsedRecord, Error> {
        let Some(offer @ Tool { runs: Ok(Runs::Offer { agent, .. }), .. }) = offer else {
            return Err(refusal(Code::NotFound, "No kind of subagent has that name."));
        };
        let inherited = ComponentRef::Tool(offer).profiles(&self.record);
        let workers = pools::workers_of(&self.record);
        let mut record = Record {
            agent_session_id: SessionId::random(),
            inherited_trust_profiles: inherited,
            added_servers: Vec::new(),
            ..self.record
        };
        let mut parsed = match agent {
            Offer::Inline { written, definition } => {
                record.definition = written.clone();
                ParsedRecord { record, definition: definition.clone() }
            }
            Offer::Named(name) => {
                let agent = record::read_agent(
                    state,
                    Source::ManifestName(name.clone()),
                    Inputs::default(),
                )
                .await?;
                let defaults = [Bindings::MODEL_DEFAULT, Bindings::TOOLS_DEFAULT];
                record
                    .executor_bindings
                    .components
                    .retain(|name, _| defaults.contains(&name.as_str()));
                record.executor_trust_profiles.clear();
                record::bind(state, agent, record).await?
            }
        };
        if self.needs_prices {
            parsed.definition.check_priced().map_err(about_manifest)?;
        }
        // A folder of its own would widen what an inherited profile grants.
        parsed.record.trust_profile.clone_from(&parsed.definition.trust_profile);
        pools::place(state, parsed, workers).await
    }
}
