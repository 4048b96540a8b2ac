//! `Prompt`: what any viewer could do, in one call.

use outrigger_chat::{Caller, serial_of};
use outrigger_wire::v1::frame::Kind;
use outrigger_wire::v1::mutate_response::Outcome;
use outrigger_wire::v1::{
    AttachIntent, AttachRequest, Command, ContentPart, Detach, EnqueueInput, MutateRequest,
    PromptRequest, TurnCompleted, command, queue_operation,
};
use outrigger_wire::{Code, Error, Operation};
use uuid::Uuid;

use crate::driver::Ask;
use crate::viewer::Viewer;
use crate::{Owner, no_such_session};

const OPERATION: Operation = Operation::Mutate;

struct Prompting<'a> {
    owner: &'a Owner,
    caller: Caller,
    session: Uuid,
    generation: u64,
}

pub(crate) async fn prompt(
    owner: &Owner,
    caller: Caller,
    session: Uuid,
    request: PromptRequest,
) -> Result<TurnCompleted, Error> {
    let generation = owner.parts.head(session, OPERATION).await?.generation;
    let token = Uuid::new_v4().to_string();
    let attach = AttachRequest {
        intent: AttachIntent::StartOrAttach.into(),
        attachment_token: token.clone(),
        ..Default::default()
    };
    let ask = |reply| Ask::Attach { caller: caller.clone(), request: attach, reply };
    let mut viewer = owner.registry.ask(session, OPERATION, ask).await?;
    let prompting = Prompting { owner, caller, session, generation };
    let turn = prompting.wait(&mut viewer, request).await;

    let detach = command::Kind::Detach(Detach { attachment_token: token.clone() });
    match prompting.command(token, detach, Some(viewer.epoch())).await {
        Err(error) if !matches!(error.code(), Code::RuntimeChanged | Code::OwnerMismatch) => {
            error.log()
        }
        _ => {}
    }
    turn
}

impl Prompting<'_> {
    async fn command(
        &self,
        command_id: String,
        kind: command::Kind,
        epoch: Option<u64>,
    ) -> Result<Outcome, Error> {
        let command = Some(Command { kind: Some(kind) });
        let request = MutateRequest {
            command_id,
            generation: self.generation,
            epoch,
            command,
            ..Default::default()
        };
        let ask = |reply| Ask::Mutate { caller: self.caller.clone(), request, reply };
        self.owner.registry.ask(self.session, OPERATION, ask).await
    }

    async fn wait(
        &self,
        viewer: &mut Viewer,
        request: PromptRequest,
    ) -> Result<TurnCompleted, Error> {
        // The first snapshot is from before the input, and so says nothing of it.
        viewer.next_frames().await;
        let PromptRequest { text, queue_id, command_id, .. } = request;
        let command_id =
            if command_id.is_empty() { Uuid::new_v4().to_string() } else { command_id };
        let input = command::Kind::EnqueueInput(EnqueueInput {
            queue_id,
            parts: vec![ContentPart::text(text)],
        });
        let (item, mut is_unsure) = match self.command(command_id, input, None).await? {
            Outcome::Applied(applied) => (applied.created_id, false),
            Outcome::Duplicate(applied) => (applied.created_id, true),
            Outcome::Rejected(rejected) => {
                return Err(OPERATION.error(Code::InvalidRequest, rejected.message));
            }
            Outcome::Conflict(_) => {
                return Err(OPERATION
                    .error(Code::Conflict, "That `command_id` was used for something else."));
            }
        };
        let removal = Some(queue_operation::Kind::ItemRemoved(item.clone()));
        let mut is_over = false;
        loop {
            if std::mem::take(&mut is_unsure)
                && let Some(turn) = self.look_up(&item).await?
            {
                return Ok(turn);
            }
            if is_over {
                let message =
                    "The session stopped before it took the input, which is still queued.";
                return Err(OPERATION.error(Code::RuntimeChanged, message));
            }
            let frames = viewer.next_frames().await.unwrap_or_default();
            is_over = frames.is_empty();
            for kind in frames.into_iter().filter_map(|frame| frame.kind) {
                match kind {
                    Kind::TurnCompleted(turn) if turn.consumed_item_ids.contains(&item) => {
                        return Ok(turn);
                    }
                    Kind::QueueChanged(changed) => {
                        is_unsure |= changed.operations.iter().any(|done| done.kind == removal)
                    }
                    Kind::Snapshot(_) => is_unsure = true,
                    Kind::OperationError(error) if error.operation == OPERATION.as_str() => {
                        return Err(error.into());
                    }
                    Kind::SessionTerminal(_) => is_over = true,
                    _ => {}
                }
            }
            is_unsure |= is_over;
        }
    }

    /// The stored turn that took the item. `None` if that is still to end.
    async fn look_up(&self, item: &String) -> Result<Option<TurnCompleted>, Error> {
        let parts = &self.owner.parts;
        let loaded = parts.store.load(self.session).await.map_err(parts.store_fault(OPERATION))?;
        parts.head(self.session, OPERATION).await?;
        if loaded.ok_or_else(|| no_such_session(OPERATION))?.1.is_pending(item) {
            return Ok(None);
        }
        let mut from = serial_of(item);
        while let Some(start) = from {
            let page = parts
                .store
                .turns(self.session, start..u64::MAX)
                .await
                .map_err(parts.store_fault(OPERATION))?;
            from = page.last().map(|(serial, _)| serial + 1);
            if let Some((_, turn)) =
                page.into_iter().find(|(_, turn)| turn.consumed_item_ids.contains(item))
            {
                return Ok(Some(turn));
            }
        }
        Err(OPERATION.error(Code::Cancelled, "The input was removed from its queue."))
    }
}
