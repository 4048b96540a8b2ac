//! The process trees that exist, for `ps` and `kill`.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use outrigger_access::Fence;
use outrigger_sandbox::{Gateway, TreeHandle};
use outrigger_telemetry::log::AUDIT;
use outrigger_telemetry::{GaugeGuard, metrics};
use outrigger_transport::Peer;
use outrigger_wire::v1::LaunchSummary;
use parking_lot::Mutex;

type Trees = HashMap<String, RunningTree>;

#[derive(Clone)]
pub(crate) struct RunningTree {
    pub(crate) summary: LaunchSummary,
    pub(crate) tree: TreeHandle,
    pub(crate) fence: Fence,
    pub(crate) gateway: Weak<Gateway>,
}

#[derive(Clone, Default)]
pub(crate) struct Running(Arc<Mutex<Trees>>);

impl Running {
    /// Lists a tree, and keeps `held`, until the tree is really gone. That can be after its stream.
    pub(crate) fn add(&self, listed: RunningTree, guard: impl Send + 'static) {
        let running = self.clone();
        let correlation_id = listed.summary.launch_id.clone();
        let tree = listed.tree.clone();
        let fence = listed.fence.clone();
        self.0.lock().insert(correlation_id.clone(), listed);
        let counted = GaugeGuard::new(&metrics().processes);
        // The tree owns this task, and the sandbox ends every tree when it closes.
        tokio::spawn(async move {
            let exit = tokio::select! {
                biased;
                _ = fence.passed() => {
                    tracing::info!(target: AUDIT, correlation_id, "fenced");
                    tree.end().await
                }
                exit = tree.gone() => exit,
            };
            tracing::info!(target: AUDIT, correlation_id, %exit, "ended");
            running.0.lock().remove(&correlation_id);
            drop((counted, guard));
        });
    }

    pub(crate) fn count(&self) -> u32 {
        self.0.lock().len() as u32
    }

    pub(crate) fn list(&self) -> Vec<LaunchSummary> {
        let mut all: Vec<_> =
            self.0.lock().values().map(|running| running.summary.clone()).collect();
        all.sort_by_key(|summary| summary.start_time.map(|time| (time.seconds, time.nanos)));
        all
    }

    /// Returns the gateways of the trees that `caller` has launched for a session, oldest first.
    pub(crate) fn gateways(&self, caller: &Peer, session_id: &str) -> Vec<Arc<Gateway>> {
        let is_callers = |summary: &LaunchSummary| {
            summary.user == caller.user
                && summary.machine_id == caller.machine_id
                && summary.session_id == session_id
        };
        let listed = self.list();
        let trees = self.0.lock();
        let launches = listed
            .iter()
            .filter(|summary| is_callers(summary))
            .filter_map(|summary| trees.get(&summary.launch_id));
        launches.filter_map(|running| running.gateway.upgrade()).collect()
    }

    /// Waits for the trees of sessions' earlier owners, which may hold what a new one needs.
    pub(crate) async fn wait_for_fenced(&self) {
        let is_fenced = |running: &&RunningTree| running.fence.is_superseded();
        let fenced: Vec<_> =
            self.0.lock().values().filter(is_fenced).map(|running| running.tree.clone()).collect();
        futures::future::join_all(fenced.iter().map(TreeHandle::gone)).await;
    }

    /// Returns whether there was such a tree.
    pub(crate) async fn end(&self, correlation_id: &str) -> bool {
        let Some(RunningTree { tree, .. }) = self.0.lock().get(correlation_id).cloned() else {
            return false;
        };
        tracing::info!(target: AUDIT, correlation_id, "killed");
        tree.end().await;
        self.0.lock().remove(correlation_id);
        true
    }
}
