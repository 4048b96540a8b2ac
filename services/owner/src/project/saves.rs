//! Saves a working copy that is on a pool's worker to the owner's own machine, which outlives that.

use std::collections::HashMap;
use std::sync::Arc;

use outrigger_store::{CopyRecord, Record};
use outrigger_transport::Route;
use outrigger_wire::SessionId;
use outrigger_wire::v1::{LaunchContext, SyncOperation};
use parking_lot::Mutex;

use super::{FolderHost, sync_start};
use crate::OwnerState;
use crate::pools::workers_of;

/// The sessions that are being saved, each with the save that must follow, if any.
#[derive(Default)]
pub struct Saves(Mutex<HashMap<SessionId, Option<SavedCopy>>>);

/// A copy on a worker, and its save.
pub(crate) struct SavedCopy {
    root: SessionId,
    pub(crate) worker: FolderHost,
    pub(crate) save: FolderHost,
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
