//! Brings a session's working copy to its new owner, if its tools will run there.
//!
//! The bulk is fetched before anything stops. Once the session has moved, the rest follows, and only
//! then does its record name this machine. Until then the old copy is the one that counts.

use outrigger_store::{CopyRecord, Record};
use outrigger_transport::Route;
use outrigger_wire::v1::{LaunchContext, SyncOperation, TakeoverRequest};
use outrigger_wire::{Code, Error};

use super::OPERATION;
use crate::OwnerState;
use crate::plan::ParsedRecord;
use crate::project::{FolderHost, sync_start};

/// One try at making this machine a session's owner.
#[derive(Clone, Copy)]
pub(super) struct Attempt<'a> {
    pub(super) request: &'a TakeoverRequest,
    pub(super) is_copy_ready: bool,
}

/// A root session whose working copy must be prepared before the session is stopped.
pub(super) struct PendingCopy {
    record: Record,
    generation: u64,
}

impl Attempt<'_> {
    /// `generation` is the one that the session has before the takeover.
    pub(super) fn pending_copy(self, records: &[Record], generation: u64) -> Option<PendingCopy> {
        let root = records
            .iter()
            .find(|record| self.request.session_id.parse().ok() == Some(record.agent_session_id))?;
        // An old owner that retries a handover has given the session up already.
        let is_retry = self.request.leave_stopped && self.request.working_directory.is_empty();
        (root.copy.is_some() && !self.is_copy_ready && !is_retry)
            .then(|| PendingCopy { record: root.clone(), generation })
    }
}

impl PendingCopy {
    /// Does all that can be done for a session's working copy while the session still runs.
    pub(super) async fn prepare(
        &self,
        state: &OwnerState,
        request: &TakeoverRequest,
    ) -> Result<(), Error> {
        let PendingCopy { record, generation } = self;
        if let Some(copy) = record.copy.as_ref().filter(|_| !request.working_directory.is_empty()) {
            let context = LaunchContext {
                session_id: request.session_id.clone(),
                generation: *generation,
                ..Default::default()
            };
            return check_may_leave(&FolderHost::of_copy(
                state,
                copy,
                &Default::default(),
                &context,
            ))
            .await;
        }
        let Some(copy) = CopyToBring::of(state, record, *generation)? else { return Ok(()) };
        let Err(error) = copy.bring(SyncOperation::Prefetch).await else { return Ok(()) };
        let message = format!(
            "The session's working copy could not be fetched from `{}`, so nothing has moved. `--cwd DIR` goes on without it. {}",
            copy.from.name,
            error.members().message
        );
        Err(OPERATION.error(error.code(), message).because(&error))
    }
}

/// A working copy that is on another machine than its tools will be.
pub(super) struct CopyToBring {
    pub(super) from: FolderHost,
    to: FolderHost,
}

impl CopyToBring {
    /// `root` is the record of a root session that has, or had until now, this `generation`.
    pub(super) fn of(
        state: &OwnerState,
        root: &Record,
        generation: u64,
    ) -> Result<Option<Self>, Error> {
        let Some(copy) = &root.copy else { return Ok(None) };
        let parsed = ParsedRecord::parse(root.clone())
            .map_err(|problem| problem.about("The session", OPERATION))?;
        let machine_id = parsed.folder_machine(state).map_err(|why| {
            let message = format!(
                "With `{}` as its owner, the session cannot have its working copy: {why}.",
                state.network.name()
            );
            OPERATION.error(Code::InvalidRequest, message)
        })?;
        let context = LaunchContext {
            session_id: root.agent_session_id.to_string(),
            generation,
            ..Default::default()
        };
        let host = |copy| FolderHost::of_copy(state, copy, &Route::default(), &context);
        let arrived = CopyRecord { machine_id, ..copy.clone() };
        Ok((arrived != *copy).then(|| Self { from: host(copy), to: host(&arrived) }))
    }

    /// `operation` is an import, or a prefetch.
    pub(super) async fn bring(&self, operation: SyncOperation) -> Result<(), Error> {
        self.from.send_copy(&self.to, sync_start(operation)).await.map(drop)
    }
}

/// Refuses to leave the copy behind if it is known to have work that was never pulled.
async fn check_may_leave(host: &FolderHost) -> Result<(), Error> {
    if !matches!(host.has_unpulled_work().await, Ok(true)) {
        return Ok(());
    }
    let message = "`--cwd` gives the session's working copy up, and that has changes that were never \
                       pulled. Run `outrigger pull`, or leave `--cwd` out. Nothing has moved.";
    Err(OPERATION.error(Code::Conflict, message))
}
