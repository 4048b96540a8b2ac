//! The process trees that exist, for `ps` and `kill`.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use outrigger_access::Fence;
use outrigger_sandbox::{Gateway, Watch};
use outrigger_telemetry::log::AUDIT;
use outrigger_telemetry::{Counted, metrics};
use outrigger_transport::Peer;
use outrigger_wire::v1::LaunchSummary;
use parking_lot::Mutex;

type Trees = HashMap<String, Listed>;

#[derive(Clone)]
pub(crate) struct Listed {
    pub(crate) summary: LaunchSummary,
    pub(crate) tree: Watch,
    pub(crate) fence: Fence,
    pub(crate) gateway: Weak<Gateway>,
}

#[derive(Clone, Default)]
pub(crate) struct Running(Arc<Mutex<Trees>>);

impl Running {
    /// Lists a tree, and keeps `held`, until the tree is really gone. That can be after its stream.
    pub(crate) fn add(&self, listed: Listed, held: impl Send + 'static) {
        let (running, correlation_id) = (self.clone(), listed.summary.launch_id.clone());
        let (tree, fence) = (listed.tree.clone(), listed.fence.clone());
        self.0.lock().insert(correlation_id.clone(), listed);
        let counted = Counted::new(&metrics().processes);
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
            drop((counted, held));
        });
    }

    pub(crate) fn list(&self) -> Vec<LaunchSummary> {
        let mut all: Vec<_> = self.0.lock().values().map(|it| it.summary.clone()).collect();
        all.sort_by_key(|summary| summary.start_time.map(|time| (time.seconds, time.nanos)));
        all
    }

    /// Those of the trees that `caller` has launched for a session, the oldest first.
    pub(crate) fn gateways(&self, caller: &Peer, session_id: &str) -> Vec<Arc<Gateway>> {
        let is_callers = |it: &LaunchSummary| {
            it.user == caller.user
                && it.machine_id == caller.machine_id
                && it.session_id == session_id
        };
        let (listed, trees) = (self.list(), self.0.lock());
        let launches =
            listed.iter().filter(|it| is_callers(it)).filter_map(|it| trees.get(&it.launch_id));
        launches.filter_map(|it| it.gateway.upgrade()).collect()
    }

    /// Waits for the trees of sessions' earlier owners, which may hold what a new one needs.
    pub(crate) async fn outwait_fenced(&self) {
        let is_fenced = |it: &&Listed| it.fence.is_passed();
        let fenced: Vec<_> =
            self.0.lock().values().filter(is_fenced).map(|it| it.tree.clone()).collect();
        futures::future::join_all(fenced.iter().map(Watch::gone)).await;
    }

    /// Says whether there was such a tree.
    pub(crate) async fn end(&self, correlation_id: &str) -> bool {
        let Some(Listed { tree, .. }) = self.0.lock().get(correlation_id).cloned() else {
            return false;
        };
        tracing::info!(target: AUDIT, correlation_id, "killed");
        tree.end().await;
        self.0.lock().remove(correlation_id);
        true
    }
}
