//! The tasks that carry one connection's bytes once a request has been answered.

use parking_lot::Mutex;
use tokio::task::JoinSet;

/// Dropping it cancels them.
#[derive(Default)]
pub(super) struct Tasks(Mutex<JoinSet<()>>);

impl Tasks {
    pub(super) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut tasks = self.0.lock();
        while tasks.try_join_next().is_some() {}
        tasks.spawn(task);
    }

    pub(super) async fn finish(self) {
        self.0.into_inner().join_all().await;
    }
}
