//! The context that all tasks of one runtime share.

use std::ops::Range;
use std::sync::Arc;

use outrigger_chat::Head;
use outrigger_store::End;
use outrigger_transport::{Channel, Service};
use outrigger_trust::{Host, Trust};
use outrigger_wire::v1::{HistoryItem, LaunchContext};
use outrigger_wire::{Code, Error, Operation, SessionId, blocking};
use prost_types::Timestamp;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::OwnerState;
use crate::plan::{Plan, Site};

#[derive(Clone)]
pub(crate) struct Scope {
    pub(super) state: Arc<OwnerState>,
    pub(super) plan: Arc<Plan>,
    pub(super) session: SessionId,
    /// Launches are made in the root's name, so subagents share the folders that hosts keep for it.
    pub(super) root: LaunchContext,
    /// The time of the last item of an earlier epoch.
    pub(crate) last_active: Option<Timestamp>,
    pub(super) disposing: CancellationToken,
    /// The tasks that each wait for one conversation's processes to exit.
    pub(super) closings: TaskTracker,
}

impl Scope {
    pub(crate) fn new(
        state: Arc<OwnerState>,
        plan: Arc<Plan>,
        session: SessionId,
        root: &Head,
    ) -> Self {
        let root = crate::project::root_context(root);
        Self {
            state,
            plan,
            session,
            root,
            last_active: None,
            disposing: CancellationToken::new(),
            closings: TaskTracker::new(),
        }
    }

    pub(super) fn context(&self, component: &str, site: &Site) -> LaunchContext {
        site.context(component, &self.root)
    }

    pub(super) fn channel(&self, site: &Site, service: Service) -> Channel {
        self.state.network.channel_by(&site.route, &site.placement.machine_id, service)
    }

    /// Reads a page of items from one end of `range`, oldest first, as a model is sent them.
    pub(super) async fn history(
        &self,
        range: Range<u64>,
        from: End,
    ) -> Result<Vec<HistoryItem>, Error> {
        let read = self.state.store.history(self.session, range, from).await;
        let mut items = read.map_err(self.state.store_error(Operation::Model))?;
        for item in &mut items {
            item.inline_files();
            item.name_guest();
        }
        Ok(items)
    }

    /// Checks that a component can be reached, and verifies its profiles. Its host verifies them
    /// again.
    pub(super) async fn verify(&self, component: &str, site: &Site) -> Result<Trust, Error> {
        site.target_json.clone().map_err(|why| {
            why.about(&format!("The executor of `{component}`"), Operation::Launch)
        })?;
        let state = self.state.clone();
        let Site { placement, profiles, .. } = site.clone();
        blocking(move || {
            let is_owner = placement.machine_id == state.network.me().machine_id;
            let listed = (!is_owner).then(|| state.network.directory().find(&placement.machine_id));
            let listed = listed.and_then(Result::ok).flatten();
            let pool = &listed.unwrap_or_default().pool;
            let host =
                Host { id: &placement.machine_id, name: &placement.machine_name, pool, is_owner };
            state.catalog.verify(&profiles, host)
        })
        .await
        .map_err(|error| self.name_repin(error, component))
    }

    /// Suggests `outrigger repin` for a profile that has changed in the owner's own catalog.
    fn name_repin(&self, error: Error, component: &str) -> Error {
        if error.code() != Code::TrustProfileStale {
            return error;
        }
        let message = format!(
            "A trust profile of `{component}` has changed since the session pinned it, by an edit or \
             an upgrade. `outrigger repin {}` accepts it as it is now.",
            self.root.session_id
        );
        Operation::Launch.error(error.code(), message).because(&error)
    }
}
