//! The one thread that writes. Commits that wait together share a sync.

use std::sync::Arc;
use std::thread::JoinHandle;

use tokio::sync::{mpsc, oneshot};

use super::table::{Table, Writes};
use crate::StoreError;

const GROUP: usize = 256;

type Job = (Writes, oneshot::Sender<Result<(), Arc<StoreError>>>);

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
    pub(super) fn start(table: Arc<Table>) -> Result<Self, StoreError> {
        let (jobs, waiting) = mpsc::channel(GROUP);
        let thread = std::thread::Builder::new().name("store".into());
        let thread = thread.spawn(move || run(&table, waiting)).map_err(StoreError::failed)?;
        Ok(Self { jobs, _thread: Joined(Some(thread)) })
    }

    pub(super) async fn write(&self, writes: Writes) -> Result<(), StoreError> {
        let (done, on_done) = oneshot::channel();
        self.jobs
            .send((writes, done))
            .await
            .map_err(|_| StoreError::failed("the writer has ended"))?;
        on_done.await.map_err(StoreError::failed)?.map_err(StoreError::failed)
    }
}

fn run(table: &Table, mut waiting: mpsc::Receiver<Job>) {
    // After a failed write or sync, what the disk holds is unknown, so no later one may succeed.
    let mut health = Ok(());
    let mut group = Vec::new();
    while waiting.blocking_recv_many(&mut group, GROUP) > 0 {
        let (writes, callers): (Vec<_>, Vec<_>) = group.drain(..).unzip();
        if health.is_ok() {
            let applied = writes.into_iter().try_for_each(|writes| table.apply(writes));
            health = applied.and_then(|()| table.sync()).map_err(Arc::new);
        }
        for caller in callers {
            // A caller that has gone needs no answer.
            drop(caller.send(health.clone()));
        }
    }
}
