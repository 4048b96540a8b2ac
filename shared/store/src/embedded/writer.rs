//! The one thread that writes. Commits that wait together share a sync.

use std::sync::Arc;
use std::thread::JoinHandle;

use tokio::sync::{mpsc, oneshot};

use super::table::Writes;
use super::trees::Trees;
use crate::{Custody, StoreError};

const GROUP: usize = 256;

/// Reads the trees with no write under way. Gives what to write, and a tree that is then to be purged.
type Plan = Box<dyn FnOnce(&Trees) -> Result<(Writes, Option<Custody>), StoreError> + Send>;
type Outcome = Result<Option<Custody>, StoreError>;
type Job = (Plan, oneshot::Sender<Outcome>);

pub(super) struct Writer {
    jobs: mpsc::Sender<Job>,
    /// After `jobs`, whose dropping ends the thread.
    _thread: Joined,
}

struct Joined(Option<JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        if self.0.take().is_some_and(|thread| thread.join().is_err()) {
            tracing::error!("the store's writer panicked");
        }
    }
}

impl Writer {
    pub(super) fn start(trees: Arc<Trees>) -> Result<Self, StoreError> {
        let (jobs, waiting) = mpsc::channel(GROUP);
        let thread = std::thread::Builder::new().name("store".into());
        let thread = thread.spawn(move || run(&trees, waiting)).map_err(StoreError::failed)?;
        Ok(Self { jobs, _thread: Joined(Some(thread)) })
    }

    pub(super) async fn write(&self, plan: Plan) -> Outcome {
        let (done, on_done) = oneshot::channel();
        self.jobs
            .send((plan, done))
            .await
            .map_err(|_| StoreError::failed("the writer has ended"))?;
        on_done.await.map_err(StoreError::failed)?
    }
}

fn run(trees: &Trees, mut waiting: mpsc::Receiver<Job>) {
    // After a failed write or sync, what the disk holds is unknown, so no later one may succeed.
    let mut health = Ok(());
    let (mut group, mut outcomes) = (Vec::new(), Vec::new());
    while waiting.blocking_recv_many(&mut group, GROUP) > 0 {
        for (plan, caller) in group.drain(..) {
            let outcome = plan(trees).map(|(writes, cleared)| {
                health = health.clone().and_then(|()| trees.table.apply(writes).map_err(Arc::new));
                cleared
            });
            outcomes.push((caller, outcome));
        }
        health = health.and_then(|()| trees.table.sync().map_err(Arc::new));
        for (caller, outcome) in outcomes.drain(..) {
            // A caller that has gone needs no answer.
            drop(caller.send(health.clone().map_err(StoreError::failed).and(outcome)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::table::Table;
    use super::*;

    #[test]
    fn commits_that_wait_together_are_answered_after_one_sync() {
        let folder = tempfile::tempdir().unwrap();
        let trees = Trees { table: Table::open(folder.path()).unwrap(), me: "me".into() };
        let (jobs, waiting) = mpsc::channel::<Job>(GROUP);
        let ((first, on_first), (second, mut on_second)) = (oneshot::channel(), oneshot::channel());
        let checks_first = move |_: &Trees| {
            assert!(on_first.is_empty(), "the first had a sync of its own");
            Ok(Default::default())
        };
        assert!(jobs.try_send((Box::new(|_| Ok(Default::default())), first)).is_ok());
        assert!(jobs.try_send((Box::new(checks_first), second)).is_ok());
        drop(jobs);
        run(&trees, waiting);
        assert!(matches!(on_second.try_recv(), Ok(Ok(None))));
    }
}
