//! Saves a working copy that is on a pool's worker to the owner's own machine, which outlives that.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use outrigger_store::{CopyRecord, Record};
use outrigger_transport::Route;
use outrigger_wire::v1::{LaunchContext, SyncOperation};
use outrigger_wire::{Error, Generation, MachineId, SessionId};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::{FolderHost, sync_start};
use crate::OwnerState;
use crate::pools::workers_of;

/// A takeover waits this long to learn whether the worker is there.
const WORKER_TIMEOUT: Duration = Duration::from_secs(2);

/// The sessions that are being saved, each with the save that must follow, if any.
#[derive(Default)]
pub struct Saves(Mutex<HashMap<SessionId, Option<SavedCopy>>>);

/// A copy on a worker, and its save.
pub(crate) struct SavedCopy {
    root: SessionId,
    pub(crate) worker: FolderHost,
    save: FolderHost,
}

impl SavedCopy {
    /// Returns `None` unless this root session has a copy on a pool's worker.
    pub(crate) fn of(state: &OwnerState, record: &Record, root: &LaunchContext) -> Option<Self> {
        let is_pooled =
            |copy: &&CopyRecord| workers_of(record).values().any(|id| *id == copy.machine_id.0);
        let copy = record.copy.as_ref().filter(is_pooled)?;
        let own = CopyRecord { machine_id: state.own_id().clone(), ..copy.clone() };
        let [worker, save] =
            [copy, &own].map(|copy| FolderHost::of_copy(state, copy, &Route::Any, root));
        Some(Self { root: record.agent_session_id, worker, save })
    }

    /// The save that another machine keeps, if that has owned the session.
    fn save_on(&self, state: &OwnerState, machine_id: &MachineId) -> FolderHost {
        FolderHost::new(state, machine_id, &Route::Any, self.save.contexts.clone())
    }

    /// Takes the former owner's save in place of this machine's, unless the worker can give a new one.
    pub(crate) async fn inherit(&self, state: &OwnerState, former: &MachineId) {
        let answers = state.network.is_reachable(self.worker.machine_id.as_str());
        if timeout(WORKER_TIMEOUT, answers).await == Ok(true) {
            return;
        }
        let former = self.save_on(state, former);
        if let Err(error) = former.send_copy(&self.save, sync_start(SyncOperation::Save)).await {
            error.log();
        }
    }

    /// Makes a copy on `to` of the save, and returns false if there is none. If the former owner was down
    /// at the takeover, the only save may be there.
    pub(crate) async fn restore(&self, state: &OwnerState, to: &FolderHost) -> Result<bool, Error> {
        let import = || sync_start(SyncOperation::Import);
        if self.save.send_copy(to, import()).await? {
            return Ok(true);
        }
        if self.save.contexts.iter().all(|context| context.generation == Generation::FIRST.0) {
            return Ok(false);
        }
        for machine in state.network.machines().await? {
            if state.network.may_own(&machine)
                && machine.id != state.own_id().0
                && state.network.is_reachable(&machine.id).await
                && self.save_on(state, &MachineId(machine.id)).send_copy(to, import()).await?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Saves in the background, once `ready` is. A session has one save at a time, and a failure leaves the
/// last one.
pub(crate) fn save_copy(
    state: &Arc<OwnerState>,
    copy: SavedCopy,
    ready: impl Future<Output = ()> + Send + 'static,
) {
    let state = state.clone();
    tokio::spawn(async move {
        ready.await;
        let (saves, root) = (&state.saves.0, copy.root);
        if saves.lock().insert(root, Some(copy)).is_some() {
            return;
        }
        let next = || {
            let mut saves = saves.lock();
            let next = saves.get_mut(&root)?.take();
            next.or_else(|| saves.remove(&root).flatten())
        };
        while let Some(SavedCopy { worker, save, .. }) = next() {
            match worker
                .export(SyncOperation::ExportUnignored, &save, sync_start(SyncOperation::Save))
                .await
            {
                Ok(_) => tracing::info!(session = %root, "saved the working copy"),
                Err(error) => error.log(),
            }
        }
    });
}
