//! Holding a driver still while its session changes hands. Callers wait, and are then served or
//! sent on.

use outrigger_store::{Batch, Record};
use outrigger_wire::v1::StopReason;
use outrigger_wire::{Code, Error, Operation};
use tokio::sync::{mpsc, oneshot};

use super::{Driver, ROOT, Reply};

const OPERATION: Operation = Operation::Takeover;

/// Once it is dropped, a session that it stopped and that is still ours starts again.
pub(crate) struct Hold(mpsc::Sender<(Order, Reply<()>)>);

/// What a new owner does with a session that has come.
pub(crate) struct Arrival {
    pub(crate) working_directory: Option<String>,
    /// Starts it if a takeover, or the end of a lease, is what stopped it.
    pub(crate) resumes: bool,
}

enum Order {
    Fence,
    Receive(Arrival),
}

impl Hold {
    /// Returns once the session's processes are gone, and it is stored as stopped.
    pub(crate) async fn fence(&self) -> Result<(), Error> {
        self.order(Order::Fence).await
    }

    pub(crate) async fn receive(self, arrival: Arrival) -> Result<(), Error> {
        self.order(Order::Receive(arrival)).await
    }

    async fn order(&self, order: Order) -> Result<(), Error> {
        let (reply, answer) = oneshot::channel();
        // If the driver has ended, so has `answer`.
        drop(self.0.send((order, reply)).await);
        answer.await.unwrap_or_else(|_| {
            Err(OPERATION.error(Code::Unavailable, "The session's owner failed. Try again."))
        })
    }
}

impl Driver {
    pub(super) async fn hold(&mut self, reply: Reply<Hold>) -> Result<(), Error> {
        self.settle().await?;
        let (hold, mut orders) = mpsc::channel(1);
        drop(reply.send(Ok(Hold(hold))));
        let mut resumes = false;
        while let Some((order, reply)) = orders.recv().await {
            let is_last = matches!(order, Order::Receive(_));
            let done = match order {
                Order::Fence => self.fence().await.map(|was_running| resumes = was_running),
                Order::Receive(arrival) => self.receive(arrival).await,
            };
            drop(reply.send(done.clone()));
            if is_last || done.is_err() {
                return done;
            }
        }
        self.receive(Arrival { working_directory: None, resumes }).await
    }

    /// Says whether it was running.
    async fn fence(&mut self) -> Result<bool, Error> {
        let (was_running, now) = (self.is_running(), self.now());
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
            self.relocate(path).await?;
        }
        let now = self.now();
        let Some(root) = self.nodes.get_mut(ROOT) else { return Ok(()) };
        let reason = root.chat.head().stop_reason();
        if arrival.resumes && matches!(reason, StopReason::TakenOver | StopReason::LeaseExpired) {
            root.chat.resume(now);
            self.go_live(ROOT).await?;
        }
        self.settle().await
    }

    async fn relocate(&mut self, path: String) -> Result<(), Error> {
        if self.nodes.iter().all(|node| node.record.working_directory.as_ref() == Some(&path)) {
            return Ok(());
        }
        self.fence().await?;
        let mut batch = Batch::default();
        for node in &self.nodes {
            let record = Record { working_directory: Some(path.clone()), ..node.record.clone() };
            let mut head = node.chat.head().clone();
            head.working_directory.clone_from(&path);
            batch.session(&record, head).map_err(self.parts.store_fault(OPERATION))?;
        }
        self.commit(batch).await?;
        self.load().await
    }
}
