//! The `Prompt` call, which attaches, sends one input, waits for its turn and detaches.

use outrigger_chat::{Caller, serial_of};
use outrigger_wire::v1::frame::Kind;
use outrigger_wire::v1::mutate_response::Outcome;
use outrigger_wire::v1::{
    AttachIntent, AttachRequest, Command, ContentPart, Detach, EnqueueInput, MutateRequest,
    PromptRequest, TurnCompleted, command, queue_operation,
};
use outrigger_wire::{Code, CommandId, Epoch, Error, Generation, Operation, SessionId};

use crate::ownership::DriverRequest;
use crate::viewer::Viewer;
use crate::{Owner, no_such_session};

const OPERATION: Operation = Operation::Mutate;

struct Prompt<'a> {
    owner: &'a Owner,
    caller: Caller,
    session: SessionId,
    generation: Generation,
}

pub(crate) async fn prompt(
    owner: &Owner,
    caller: Caller,
    session: SessionId,
    request: PromptRequest,
) -> Result<TurnCompleted, Error> {
    let generation = Generation(owner.state.head(session, OPERATION).await?.generation);
    let token = uuid::Uuid::new_v4().to_string();
    let attach = AttachRequest {
        intent: AttachIntent::StartOrAttach.into(),
        attachment_token: token.clone(),
        ..Default::default()
    };
    let to_request =
        |reply| DriverRequest::Attach { caller: caller.clone(), request: attach, reply };
    let mut viewer = owner.registry.request(session, OPERATION, to_request).await?;
    let prompt = Prompt { owner, caller, session, generation };
    let turn = prompt.wait(&mut viewer, request).await;

    let detach = command::Kind::Detach(Detach { attachment_token: token.clone() });
    match prompt.command(CommandId(token), detach, Some(viewer.epoch())).await {
        Err(error) if !matches!(error.code(), Code::RuntimeChanged | Code::OwnerMismatch) => {
            error.log()
        }
        _ => {}
    }
    turn
}

impl Prompt<'_> {
    async fn command(
        &self,
        id: CommandId,
        kind: command::Kind,
        epoch: Option<Epoch>,
    ) -> Result<Outcome, Error> {
        let command = Some(Command { kind: Some(kind) });
        let request = MutateRequest {
            command_id: id.0,
            generation: self.generation.0,
            epoch: epoch.map(|epoch| epoch.0),
            command,
            ..Default::default()
        };
        let to_request =
            |reply| DriverRequest::Mutate { caller: self.caller.clone(), request, reply };
        self.owner.registry.request(self.session, OPERATION, to_request).await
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
            if command_id.is_empty() { CommandId::random() } else { CommandId(command_id) };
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

    /// Returns the stored turn that consumed the item, or `None` if that turn has not ended yet.
    async fn look_up(&self, item: &String) -> Result<Option<TurnCompleted>, Error> {
        let state = &self.owner.state;
        let loaded = state.store.load(self.session).await.map_err(state.store_error(OPERATION))?;
        state.head(self.session, OPERATION).await?;
        if loaded.ok_or_else(|| no_such_session(OPERATION))?.1.is_pending(item) {
            return Ok(None);
        }
        let mut from = serial_of(item);
        while let Some(start) = from {
            let page = state
                .store
                .turns(self.session, start..u64::MAX)
                .await
                .map_err(state.store_error(OPERATION))?;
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
