//! One session of a driver's tree.

use std::sync::Arc;

use outrigger_chat::{Caller, Chat, Now, Refusal, Setup, WINDOW_ITEMS};
use outrigger_manifest::{Problem, ProviderKind};
use outrigger_store::{End, Record};
use outrigger_wire::v1::mutate_response::Outcome;
use outrigger_wire::v1::{MutateRequest, Snapshot, command};
use outrigger_wire::{Code, Error, Operation, SessionId};

use super::live::Live;
use crate::OwnerState;
use crate::files::ProjectFiles;
use crate::plan::{ParsedRecord, Plan};

pub(super) struct SessionNode {
    pub(super) record: Record,
    pub(super) plan: Arc<Plan>,
    /// The parent's index in the driver's `nodes`.
    pub(super) parent: Option<usize>,
    pub(super) chat: Chat,
    pub(super) live: Option<Live>,
}

fn unreadable(problem: Problem) -> Error {
    let message = "The stored session cannot be read by this version.";
    Operation::Attach.error(Code::InternalError, message).because(&problem)
}

fn plan(state: &OwnerState, parsed: &ParsedRecord) -> Result<(Arc<Plan>, Setup), Error> {
    let plan = Plan::new(parsed, &state.network).map_err(unreadable)?;
    let setup = Setup {
        information: plan.information.clone(),
        tools: plan.components(),
        is_agent: plan.provider_kind == ProviderKind::Agent,
        reconnect_grace: state.reconnect_grace,
    };
    Ok((Arc::new(plan), setup))
}

impl SessionNode {
    pub(super) async fn load(
        state: &OwnerState,
        id: SessionId,
        parent: Option<usize>,
        now: Now,
    ) -> Result<Option<Self>, Error> {
        let loaded = state.store.load(id).await.map_err(state.store_error(Operation::Attach))?;
        let Some((record, stored)) = loaded else { return Ok(None) };
        let parsed = ParsedRecord::parse(record).map_err(unreadable)?;
        let (plan, setup) = plan(state, &parsed)?;
        Ok(Some(Self {
            record: parsed.record,
            plan,
            parent,
            chat: Chat::restore(setup, stored, now),
            live: None,
        }))
    }

    pub(super) fn id(&self) -> SessionId {
        self.record.agent_session_id
    }

    /// Returns the span with which to instrument the session's own work.
    pub(super) fn carrier(&self) -> tracing::Span {
        self.live
            .as_ref()
            .map_or_else(tracing::Span::current, |live| live.observer.context().carrier())
    }

    /// Applies a command, and records the trace that any new input belongs to.
    pub(super) fn mutate(
        &mut self,
        caller: &Caller,
        request: MutateRequest,
        now: Now,
    ) -> Result<Outcome, Refusal> {
        let kind = request.command.as_ref().and_then(|command| command.kind.as_ref());
        let is_input = matches!(kind, Some(command::Kind::EnqueueInput(_)));
        let outcome = self.chat.mutate(caller, request, now)?;
        if is_input
            && let Outcome::Applied(applied) = &outcome
            && let Some(live) = &mut self.live
        {
            live.observer.note_input(Some(&applied.created_id));
        }
        Ok(outcome)
    }

    /// The `filesystem` tool through which a person's files are found and read.
    pub(super) fn files(&self) -> Result<Arc<dyn ProjectFiles>, Error> {
        let disabled = &self.chat.head().disabled_tools;
        let tool = self.plan.file_tool().filter(|(_, tool)| !disabled.contains(&tool.name));
        match (tool, &self.live) {
            (None, _) => Err(Operation::Tool.error(
                Code::Unsupported,
                "The session has no `filesystem` tool that is switched on.",
            )),
            (_, None) => Err(Operation::Tool
                .error(Code::RuntimeChanged, "The session is not running. Start it first.")),
            (Some((_, tool)), Some(live)) => Ok(live.runtime.files(tool.clone())),
        }
    }

    /// Switches to a record with another model, or with other revisions of the profiles.
    pub(super) fn replan(&mut self, state: &OwnerState, parsed: ParsedRecord) -> Result<(), Error> {
        let (plan, setup) = plan(state, &parsed)?;
        if let Some(live) = &mut self.live {
            live.runtime.replan(plan.clone());
            live.observer.model = plan.information.model_id().into();
        }
        self.chat.replan(setup);
        self.record = parsed.record;
        self.plan = plan;
        Ok(())
    }

    /// The chat's history must all be in the store.
    pub(super) async fn snapshot(&mut self, state: &OwnerState) -> Result<Snapshot, Error> {
        let length = self.chat.head().history_length;
        let newest = length.saturating_sub(WINDOW_ITEMS as u64)..length;
        let history = state.store.history(self.id(), newest, End::Newest).await;
        Ok(self.chat.snapshot(history.map_err(state.store_error(Operation::Attach))?))
    }
}
