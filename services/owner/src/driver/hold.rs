//! Pausing a driver while its session changes owner. Requests wait, and are then served or
//! redirected.

use outrigger_store::{Batch, CopyRecord, Record};
use outrigger_wire::v1::StopReason;
use outrigger_wire::{Error, Operation};
use tokio::sync::mpsc;

use super::{Driver, ROOT};
use crate::Reply;
use crate::ownership::{Arrival, Hold, HoldCommand};

const OPERATION: Operation = Operation::Takeover;

impl Driver {
    pub(super) async fn hold(&mut self, reply: Reply<Hold>) -> Result<(), Error> {
        self.settle().await?;
        let (hold, mut commands) = mpsc::channel(1);
        drop(reply.send(Ok(Hold(hold))));
        let mut resumes = false;
        while let Some((command, reply)) = commands.recv().await {
            let is_last = matches!(command, HoldCommand::Receive(_));
            let done = match command {
                HoldCommand::Fence => self.fence().await.map(|was_running| resumes = was_running),
                HoldCommand::Receive(arrival) => self.receive(arrival).await,
            };
            drop(reply.send(done.clone()));
            if is_last || done.is_err() {
                return done;
            }
        }
        self.receive(Arrival { working_directory: None, has_copy: false, resumes }).await
    }

    /// Stops the tree, and returns whether it was running.
    async fn fence(&mut self) -> Result<bool, Error> {
        let was_running = self.is_running();
        let now = self.now();
        if was_running {
            self.nodes[ROOT].chat.stop(StopReason::TakenOver, now);
        }
        self.settle().await.map(|()| was_running)
    }

    async fn receive(&mut self, arrival: Arrival) -> Result<(), Error> {
        if !self.is_running() {
            self.load().await?;
        }
        if let Some(path) = arrival.working_directory {
            self.relocate(|record| Record {
                working_directory: Some(path.clone()),
                copy: None,
                ..record
            })
            .await?;
        } else if arrival.has_copy {
            let own_id = self.state.own_id().clone();
            let here = |copy| CopyRecord { machine_id: own_id.clone(), ..copy };
            self.relocate(|record| Record { copy: record.copy.map(here), ..record }).await?;
        }
        self.save_copy();
        let now = self.now();
        let Some(root) = self.nodes.get_mut(ROOT) else { return Ok(()) };
        let reason = root.chat.head().stop_reason();
        if arrival.resumes && matches!(reason, StopReason::TakenOver | StopReason::LeaseExpired) {
            root.chat.resume(now);
            self.go_live(ROOT).await?;
        }
        self.settle().await
    }

    /// Changes the folder or the machines in the record of each session of the tree.
    pub(super) async fn relocate(
        &mut self,
        change: impl Fn(Record) -> Record,
    ) -> Result<(), Error> {
        if self.nodes.iter().all(|node| change(node.record.clone()) == node.record) {
            return Ok(());
        }
        self.fence().await?;
        let mut batch = Batch::default();
        for node in &self.nodes {
            let record = change(node.record.clone());
            let mut head = node.chat.head().clone();
            head.working_directory =
                record.working_directory.clone().unwrap_or(head.working_directory);
            batch.session(&record, head).map_err(self.state.store_error(OPERATION))?;
        }
        self.commit(batch).await?;
        self.load().await
    }
}
