//! One session of a driver's tree.

use std::sync::Arc;

use outrigger_chat::{Caller, Chat, Now, Refusal, Setup, WINDOW_ITEMS};
use outrigger_store::{End, Record};
use outrigger_wire::v1::mutate_response::Outcome;
use outrigger_wire::v1::{MutateRequest, Snapshot, command};
use outrigger_wire::{Code, Error, Operation};
use uuid::Uuid;

use super::live::Live;
use crate::Parts;
use crate::plan::Plan;

pub(super) struct Node {
    pub(super) record: Record,
    pub(super) plan: Arc<Plan>,
    /// Its place among the driver's nodes.
    pub(super) parent: Option<usize>,
    pub(super) chat: Chat,
    pub(super) live: Option<Live>,
}

fn plan(parts: &Parts, record: &Record) -> Result<(Arc<Plan>, Setup), Error> {
    let plan = Plan::new(record, &parts.network).map_err(|problem| {
        let message = "The stored session cannot be read by this version.";
        Operation::Attach.error(Code::InternalError, message).because(&problem)
    })?;
    let setup = Setup {
        information: plan.information.clone(),
        tools: plan.components(),
        reconnect_grace: parts.reconnect_grace,
    };
    Ok((Arc::new(plan), setup))
}

impl Node {
    pub(super) async fn load(
        parts: &Parts,
        id: Uuid,
        parent: Option<usize>,
        now: Now,
    ) -> Result<Option<Self>, Error> {
        let loaded = parts.store.load(id).await.map_err(parts.store_fault(Operation::Attach))?;
        let Some((record, stored)) = loaded else { return Ok(None) };
        let (plan, setup) = plan(parts, &record)?;
        Ok(Some(Self { record, plan, parent, chat: Chat::restore(setup, stored, now), live: None }))
    }

    pub(super) fn id(&self) -> Uuid {
        self.record.agent_session_id
    }

    /// What to instrument the session's own work with.
    pub(super) fn carrier(&self) -> tracing::Span {
        self.live.as_ref().map_or_else(tracing::Span::current, |it| it.observer.context().carrier())
    }

    /// Applies a command, and notes whose trace any new input is from.
    pub(super) fn mutate(
        &mut self,
        caller: &Caller,
        request: MutateRequest,
        now: Now,
    ) -> Result<Outcome, Refusal> {
        let kind = request.command.as_ref().and_then(|command| command.kind.as_ref());
        let is_input = matches!(kind, Some(command::Kind::EnqueueInput(_)));
        let outcome = self.chat.mutate(caller, request, now)?;
        if let (true, Outcome::Applied(applied), Some(live)) = (is_input, &outcome, &mut self.live)
        {
            live.observer.given(Some(&applied.created_id));
        }
        Ok(outcome)
    }

    /// Takes in a record with other revisions.
    pub(super) fn repin(&mut self, parts: &Parts, record: Record) -> Result<(), Error> {
        let (plan, setup) = plan(parts, &record)?;
        self.live.iter_mut().for_each(|live| live.runtime.replan(plan.clone()));
        self.chat.repin(setup);
        (self.record, self.plan) = (record, plan);
        Ok(())
    }

    /// The chat's history must all be in the store.
    pub(super) async fn snapshot(&mut self, parts: &Parts) -> Result<Snapshot, Error> {
        let length = self.chat.head().history_length;
        let newest = length.saturating_sub(WINDOW_ITEMS as u64)..length;
        let history = parts.store.history(self.id(), newest, End::Newest).await;
        Ok(self.chat.snapshot(history.map_err(parts.store_fault(Operation::Attach))?))
    }
}
