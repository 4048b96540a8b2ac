//! The process trees that exist, for `ps` and `kill`.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use outrigger_sandbox::Watch;
use outrigger_telemetry::log::AUDIT;
use outrigger_telemetry::{Counted, metrics};
use outrigger_wire::v1::LaunchSummary;

type Trees = HashMap<String, (LaunchSummary, Watch)>;

#[derive(Clone, Default)]
pub(crate) struct Running(Arc<Mutex<Trees>>);

impl Running {
    fn trees(&self) -> MutexGuard<'_, Trees> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Lists a tree, and keeps `held`, until the tree is really gone. That can be after its stream.
    pub(crate) fn add(&self, summary: LaunchSummary, tree: &Watch, held: impl Send + 'static) {
        let (running, tree, correlation_id) =
            (self.clone(), tree.clone(), summary.launch_id.clone());
        self.trees().insert(correlation_id.clone(), (summary, tree.clone()));
        let counted = Counted::new(&metrics().processes);
        // The tree owns this task, and the sandbox ends every tree when it closes.
        tokio::spawn(async move {
            let exit = tree.gone().await;
            tracing::info!(target: AUDIT, correlation_id, ?exit, "ended");
            running.trees().remove(&correlation_id);
            drop((counted, held));
        });
    }

    pub(crate) fn list(&self) -> Vec<LaunchSummary> {
        let mut all: Vec<_> = self.trees().values().map(|(summary, _)| summary.clone()).collect();
        all.sort_by_key(|summary| summary.start_time.map(|time| (time.seconds, time.nanos)));
        all
    }

    /// Says whether there was such a tree.
    pub(crate) async fn end(&self, correlation_id: &str) -> bool {
        let Some((_, tree)) = self.trees().get(correlation_id).cloned() else { return false };
        tracing::info!(target: AUDIT, correlation_id, "killed");
        tree.end().await;
        self.trees().remove(correlation_id);
        true
    }
}
