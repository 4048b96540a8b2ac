//! Keeps a session alive past the worker that a pool gave it.

use outrigger_store::Record;
use outrigger_wire::v1::{
    ChangeWorkerRequest, ChangeWorkerResponse, CopySource, Machine, StopReason, SyncOperation,
};
use outrigger_wire::{Code, Error, MachineId, Operation};

use super::requests::Handled;
use super::{Driver, ROOT};
use crate::forget::Keepers;
use crate::plan::ParsedRecord;
use crate::pools;
use crate::project::{FolderHost, root_context, sync_start};
use crate::project::{SavedCopy, save_copy};

const OPERATION: Operation = Operation::Mutate;

/// One pool's worker, and the one that takes its place.
struct WorkerChange {
    pool: String,
    from: MachineId,
    to: Machine,
}

impl WorkerChange {
    fn apply(&self, mut record: Record) -> Record {
        pools::pin(&mut record, &[(self.pool.clone(), self.to.id.clone())].into());
        if let Some(copy) = record.copy.as_mut().filter(|copy| copy.machine_id == self.from) {
            copy.machine_id = MachineId(self.to.id.clone());
        }
        record
    }
}

impl Driver {
    fn saved_copy(&self) -> Option<SavedCopy> {
        let root = self.nodes.get(ROOT)?;
        SavedCopy::of(&self.state, &root.record, &root_context(root.chat.head()))
    }

    /// Saves the working copy, if that is on a pool's worker.
    pub(super) fn save_copy(&self) {
        let Some(copy) = self.saved_copy() else { return };
        let taken = self.nodes[ROOT].live.as_ref().map(|live| live.runtime.checkpoints_taken());
        save_copy(&self.state, copy, async {
            futures::future::OptionFuture::from(taken).await;
        });
    }

    pub(super) async fn change_worker(
        &mut self,
        request: ChangeWorkerRequest,
    ) -> Handled<ChangeWorkerResponse> {
        self.settle().await?;
        let change = match self.plan_change(request).await {
            Ok(change) => change,
            Err(error) => return Ok(Err(error)),
        };
        let now = self.now();
        self.nodes[ROOT].chat.stop(StopReason::Terminated, now);
        self.settle().await?;
        let source = match self.bring_copy(&change).await {
            Ok(source) => source,
            Err(error) => return Ok(Err(error)),
        };
        self.relocate(|record| change.apply(record)).await?;
        if source == CopySource::OldWorker {
            Keepers::only(&change.from).forget(self.claim.root, &self.state.network).await;
        }
        if matches!(source, CopySource::Saved | CopySource::None) {
            let lost = if source == CopySource::Saved {
                "Ignored files and the last changes"
            } else {
                "Its files"
            };
            let note = format!(
                "[The user has moved the session to another machine. {lost} may be missing. Read a file again before you edit it.]"
            );
            self.nodes[ROOT].chat.inform(note, now);
            self.settle().await?;
        }
        let from_name = self.state.name_of(&change.from);
        Ok(Ok(ChangeWorkerResponse {
            from_name,
            to_name: change.to.name,
            copy_source: source.into(),
        }))
    }

    async fn plan_change(&mut self, request: ChangeWorkerRequest) -> Result<WorkerChange, Error> {
        let ChangeWorkerRequest { from, to, .. } = request;
        let root = &self.nodes[ROOT];
        let mut parsed =
            ParsedRecord { record: root.record.clone(), definition: root.plan.definition.clone() };
        let context = root_context(root.chat.head());
        let mut workers = pools::workers_of(&parsed.record);
        workers.retain(|_, id| {
            from.is_empty()
                || *id == from
                || self.state.name_of(&MachineId(id.clone())).eq_ignore_ascii_case(&from)
        });
        let message = match (workers.pop_first(), workers.is_empty()) {
            (Some((pool, old)), true) => {
                let mut candidates = self.state.network.pool_workers(&pool).await?;
                let is_wanted = |machine: &Machine| {
                    to.is_empty() || machine.id == to || machine.name.eq_ignore_ascii_case(&to)
                };
                candidates.retain(|(machine, _)| machine.id != old && is_wanted(machine));
                if candidates.is_empty() && !to.is_empty() {
                    let message = format!(
                        "`{to:.63}` is not another worker of the pool `{pool}` that answers."
                    );
                    return Err(OPERATION.error(Code::NotFound, message));
                }
                let to = pools::pick(&self.state, &mut parsed, &pool, candidates, &context).await?;
                return Ok(WorkerChange { pool, from: MachineId(old), to });
            }
            (Some(_), false) => {
                "The session uses several pools. Name the worker to leave with `--from`."
            }
            (None, _) if from.is_empty() => {
                "The session uses no pool. `outrigger takeover` changes its owner."
            }
            (None, _) => "No pool has given the session that worker.",
        };
        Err(OPERATION.error(Code::InvalidRequest, message))
    }

    async fn bring_copy(&mut self, change: &WorkerChange) -> Result<CopySource, Error> {
        let root = &self.nodes[ROOT];
        let moved = change.apply(root.record.clone()).copy;
        let old = self.saved_copy().filter(|old| old.worker.machine_id == change.from);
        let Some((old, copy)) = old.zip(moved) else { return Ok(CopySource::Unspecified) };
        let new = FolderHost::of_copy(
            &self.state,
            &copy,
            &Default::default(),
            &root_context(root.chat.head()),
        );
        // A worker that answers has the newest files, so its failure must not fall back to older ones.
        if self.state.network.is_reachable(change.from.as_str()).await
            && old.worker.send_copy(&new, sync_start(SyncOperation::Import)).await?
        {
            return Ok(CopySource::OldWorker);
        }
        Ok(if old.restore(&self.state, &new).await? { CopySource::Saved } else { CopySource::None })
    }
}
