//! The requests that a session's driver must serve.

use std::sync::Arc;

use outrigger_chat::Caller;
use outrigger_telemetry::trace::Context;
use outrigger_wire::v1::mutate_response::Outcome;
use outrigger_wire::v1::{
    AttachRequest, ChangeWorkerRequest, ChangeWorkerResponse, CommandRule, Guest, MutateRequest,
    ReconfigureRequest, SessionStatus, ShareRequest, TrustReference, UndoRequest, UndoResponse,
};
use outrigger_wire::{Code, Error, Operation, SessionId};
use tokio::sync::{mpsc, oneshot};

use crate::Reply;
use crate::files::ProjectFiles;
use crate::viewer::Viewer;

/// A request from an authorized caller, with the session that it is for.
pub(crate) struct Envelope {
    pub(crate) session: SessionId,
    pub(crate) request: DriverRequest,
    pub(crate) trace: Context,
}

pub(crate) enum DriverRequest {
    Attach { caller: Caller, request: AttachRequest, reply: Reply<Viewer> },
    Mutate { caller: Caller, request: MutateRequest, reply: Reply<Outcome> },
    Repin(Reply<Vec<TrustReference>>),
    Delete { force: bool, reply: Reply<()> },
    Undo { request: UndoRequest, reply: Reply<UndoResponse> },
    Reconfigure { request: ReconfigureRequest, reply: Reply<SessionStatus> },
    Share { request: ShareRequest, reply: Reply<Vec<Guest>> },
    ChangeWorker { request: ChangeWorkerRequest, reply: Reply<ChangeWorkerResponse> },
    ListRules(Reply<Vec<CommandRule>>),
    ChangeRules { change: RuleChange, reply: Reply<()> },
    Files(Reply<Arc<dyn ProjectFiles>>),
    Hold(Reply<Hold>),
}

pub(crate) enum RuleChange {
    Add(CommandRule),
    Remove(CommandRule),
}

impl Envelope {
    pub(super) fn new(session: SessionId, request: DriverRequest) -> Self {
        Self { session, request, trace: Context::current() }
    }
}

impl DriverRequest {
    pub(crate) fn refuse(self, error: impl FnOnce(Operation) -> Error) {
        match self {
            Self::Attach { reply, .. } => drop(reply.send(Err(error(Operation::Attach)))),
            Self::Mutate { reply, .. } => drop(reply.send(Err(error(Operation::Mutate)))),
            Self::Repin(reply) => drop(reply.send(Err(error(Operation::Mutate)))),
            Self::Delete { reply, .. } | Self::ChangeRules { reply, .. } => {
                drop(reply.send(Err(error(Operation::Mutate))))
            }
            Self::Undo { reply, .. } => drop(reply.send(Err(error(Operation::Mutate)))),
            Self::Reconfigure { reply, .. } => drop(reply.send(Err(error(Operation::Mutate)))),
            Self::Share { reply, .. } => drop(reply.send(Err(error(Operation::Mutate)))),
            Self::ChangeWorker { reply, .. } => drop(reply.send(Err(error(Operation::Mutate)))),
            Self::ListRules(reply) => drop(reply.send(Err(error(Operation::Attach)))),
            Self::Files(reply) => drop(reply.send(Err(error(Operation::Attach)))),
            Self::Hold(reply) => drop(reply.send(Err(error(Operation::Takeover)))),
        }
    }
}

/// Keeps a driver paused. When it is dropped, a session that it stopped restarts if it is still
/// ours.
pub(crate) struct Hold(pub(crate) mpsc::Sender<(HoldCommand, Reply<()>)>);

/// What the new owner does with a session that it has just taken over.
pub(crate) struct Arrival {
    /// This also ends the use of a working copy.
    pub(crate) working_directory: Option<String>,
    /// The session's working copy has been brought to this machine.
    pub(crate) has_copy: bool,
    /// Restarts the session if it was stopped by a takeover or an expired lease.
    pub(crate) resumes: bool,
}

pub(crate) enum HoldCommand {
    Fence,
    Receive(Arrival),
}

impl Hold {
    /// Returns once the session's processes are gone, and it is stored as stopped.
    pub(crate) async fn fence(&self) -> Result<(), Error> {
        self.send(HoldCommand::Fence).await
    }

    pub(crate) async fn receive(self, arrival: Arrival) -> Result<(), Error> {
        self.send(HoldCommand::Receive(arrival)).await
    }

    async fn send(&self, command: HoldCommand) -> Result<(), Error> {
        let (reply, answer) = oneshot::channel();
        // If the driver has ended, so has `answer`.
        drop(self.0.send((command, reply)).await);
        answer.await.unwrap_or_else(|_| {
            Err(Operation::Takeover
                .error(Code::Unavailable, "The session's owner failed. Try again."))
        })
    }
}
