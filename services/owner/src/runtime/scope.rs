//! What every task of an epoch knows.

use std::ops::Range;
use std::sync::Arc;

use outrigger_chat::Head;
use outrigger_store::End;
use outrigger_transport::{Channel, Service};
use outrigger_trust::{Host, Trust};
use outrigger_wire::v1::{HistoryItem, LaunchContext};
use outrigger_wire::{Code, Error, Operation};
use prost_types::Timestamp;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

use crate::Parts;
use crate::plan::{Plan, Site};

#[derive(Clone)]
pub(crate) struct Scope {
    pub(super) parts: Arc<Parts>,
    pub(super) plan: Arc<Plan>,
    pub(super) session: Uuid,
    /// Launches are the root's, so that its subagents share the folders that hosts keep for it.
    pub(super) root: LaunchContext,
    /// The time of the last item of an earlier epoch.
    pub(crate) last_active: Option<Timestamp>,
    pub(super) disposing: CancellationToken,
    /// Each waits for the processes of one conversation to be gone.
    pub(super) closings: TaskTracker,
}

impl Scope {
    pub(crate) fn new(parts: Arc<Parts>, plan: Arc<Plan>, session: Uuid, root: &Head) -> Self {
        let (session_id, generation, epoch) =
            (root.session_id.clone(), root.generation, root.epoch);
        let root = LaunchContext { session_id, generation, epoch, ..Default::default() };
        let (disposing, closings) = Default::default();
        Self { parts, plan, session, root, last_active: None, disposing, closings }
    }

    pub(super) fn context(&self, component: &str, site: &Site) -> LaunchContext {
        let placement = &site.placement;
        LaunchContext {
            target_json: site.target_json.clone().unwrap_or_default(),
            component: component.into(),
            trust: placement.trust.clone(),
            working_directory: placement.working_directory.clone(),
            attended: true,
            reach: site.reach.clone(),
            ..self.root.clone()
        }
    }

    pub(super) fn channel(&self, site: &Site, service: Service) -> Channel {
        self.parts.network.channel_by(&site.route, &site.placement.machine_id, service)
    }

    /// Items from one end of `range`, oldest first.
    pub(super) async fn history(
        &self,
        range: Range<u64>,
        from: End,
    ) -> Result<Vec<HistoryItem>, Error> {
        let read = self.parts.store.history(self.session, range, from).await;
        read.map_err(self.parts.store_fault(Operation::Model))
    }

    /// The owner's own reading of a component's profiles, if it can be reached. Its host makes another.
    pub(super) async fn verify(&self, component: &str, site: &Site) -> Result<Trust, Error> {
        site.target_json.clone().map_err(|why| {
            why.about(&format!("The executor of `{component}`"), Operation::Launch)
        })?;
        let (parts, placement) = (self.parts.clone(), site.placement.clone());
        crate::blocking(move || {
            let is_owner = placement.machine_id == parts.network.me().machine_id;
            let host = Host { id: &placement.machine_id, name: &placement.machine_name, is_owner };
            parts.catalog.verify(&placement.trust, host)
        })
        .await
        .map_err(|error| self.name_repin(error, component))
    }

    /// A profile that differs in the owner's own catalog needs nothing but a new pin.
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
