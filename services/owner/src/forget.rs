//! Tells other machines to remove what they keep for a session that is deleted.

use std::collections::BTreeMap;
use std::time::Duration;

use outrigger_manifest::ProviderKind;
use outrigger_transport::{Network, Route, Service};
use outrigger_wire::v1::executor_service_client::ExecutorServiceClient;
use outrigger_wire::v1::{ForgetSessionRequest, Machine};
use outrigger_wire::{MachineId, SessionId};

use crate::plan::Plan;

/// A machine that is down must not keep a session from being deleted.
const TIMEOUT: Duration = Duration::from_secs(10);

/// The machines that may keep state for a session, each with the way to it.
pub(crate) struct Keepers(BTreeMap<String, Route>);

impl Keepers {
    /// `has_moved` adds the user's other machines, since tools may have run on an earlier owner.
    pub(crate) fn of<'a>(
        plans: impl Iterator<Item = &'a Plan>,
        has_moved: bool,
        network: &Network,
    ) -> Self {
        let mut keepers = BTreeMap::new();
        // The owner saves a copy that is in a pool.
        let mut is_pooled = false;
        for plan in plans {
            is_pooled |= plan.folder_tools().any(|(_, site)| !site.placement.pool.is_empty());
            let agent = Some(&plan.model).filter(|_| plan.provider_kind == ProviderKind::Agent);
            let sites = plan.folder_tools().map(|(_, site)| site).chain(agent);
            keepers
                .extend(sites.map(|site| (site.placement.machine_id.clone(), site.route.clone())));
        }
        if is_pooled {
            keepers.entry(network.me().machine_id.clone()).or_default();
        }
        if has_moved && !keepers.is_empty() {
            let is_candidate =
                |machine: &Machine| network.may_own(machine) && machine.presence.is_some();
            for machine in network.known_machines().into_iter().flatten().filter(is_candidate) {
                keepers.entry(machine.id).or_default();
            }
        }
        Self(keepers)
    }

    pub(crate) fn only(machine_id: &MachineId) -> Self {
        Self([(machine_id.to_string(), Route::default())].into())
    }

    /// A failure is only logged, and that machine then keeps its folder.
    pub(crate) async fn forget(self, root: SessionId, network: &Network) {
        let forget = async |(machine_id, route): (String, Route)| {
            let mut executor = ExecutorServiceClient::new(network.channel_by(
                &route,
                &machine_id,
                Service::Executor,
            ));
            let request = ForgetSessionRequest { session_id: root.to_string() };
            if !matches!(
                tokio::time::timeout(TIMEOUT, executor.forget_session(request)).await,
                Ok(Ok(_))
            ) {
                tracing::warn!(
                    machine_id,
                    "a machine did not confirm that it removed a session's state"
                );
            }
        };
        futures::future::join_all(self.0.into_iter().map(forget)).await;
    }
}
