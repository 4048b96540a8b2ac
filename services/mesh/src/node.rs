//! A node's membership of the mesh, and the background work that keeps it current.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use outrigger_transport::{Network, is_loopback};
use outrigger_wire::v1::Presence;
use outrigger_wire::{Error, blocking};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::hub::Hub;
use crate::registrar::Registrar;
use crate::roster::{LastSync, Roster};
use crate::{FailureLog, renewal, trust, uplink};

const REFRESH_INTERVAL: Duration = Duration::from_secs(10);
/// How many peers get an announcement at each refresh, on the CA's machine or while that is away.
const FAN_OUT: usize = 3;
const HUB_STARTUP_TIMEOUT: Duration = Duration::from_secs(3);

/// The mesh's settings in `config.toml`.
#[derive(Clone, Debug)]
pub struct Settings {
    /// This applies only on the CA's machine.
    pub certificate_life: Duration,
    /// How long an ephemeral worker may be silent. This too applies only there.
    pub ephemeral_grace: Duration,
    pub hub_url: Option<String>,
}

/// This machine's membership of the mesh. Cheap to clone.
#[derive(Clone)]
pub struct Mesh {
    pub(crate) network: Network,
    pub(crate) roster: Roster,
    /// It may be used only while this machine holds the CA.
    pub(crate) registrar: Arc<Registrar>,
    pub hub: Hub,
    settings: Settings,
    failure_log: Arc<FailureLog>,
    /// Cancelled once the first attempt to listen at the hub has a result.
    hub_tried: CancellationToken,
    /// Cancelled once this machine has first announced itself to the others.
    announced: CancellationToken,
    tunnels: TaskTracker,
    last_sync: Arc<Mutex<LastSync>>,
}

impl Mesh {
    pub fn open(network: Network, settings: Settings) -> Result<Self, Error> {
        let registrar = Arc::new(Registrar::new(&network, settings.certificate_life));
        trust::resume(&network)?;
        if registrar.is_holder() && !network.has_outside_ca() {
            registrar.found_chain()?;
        }
        Ok(Self {
            registrar,
            roster: Roster(network.clone()),
            hub: Hub::new(network.clone()),
            network,
            settings,
            failure_log: Arc::default(),
            hub_tried: CancellationToken::new(),
            announced: CancellationToken::new(),
            tunnels: TaskTracker::new(),
            last_sync: Arc::default(),
        })
    }

    /// Keeps the lists fresh, the certificate current and the hub dialled, until it is dropped.
    pub async fn run(&self) {
        let listen = async {
            if let Some(url) = &self.settings.hub_url {
                uplink::keep_listening(&self.network, url, &self.hub_tried, &self.tunnels).await;
            }
        };
        let renew = renewal::keep_renewed(&self.network, self.settings.certificate_life);
        tokio::join!(self.refresh_periodically(), self.maintain_ca(), renew, listen);
    }

    /// Waits briefly for [`Mesh::run`] to reach the hub, so that a started node can be called.
    pub async fn wait_until_reachable(&self) {
        if self.settings.hub_url.is_some() {
            tokio::select! {
                _ = futures::future::join(self.hub_tried.cancelled(), self.announced.cancelled()) => {}
                () = tokio::time::sleep(HUB_STARTUP_TIMEOUT) => {}
            }
        }
    }

    /// Waits until every tunnel to this machine has been closed from both ends.
    pub async fn wait_for_tunnels(&self) {
        self.tunnels.close();
        self.tunnels.wait().await;
    }

    /// On the CA's machine, goes on with a rotation, and drops the ephemeral workers that are gone.
    async fn maintain_ca(&self) {
        let (failure_log, grace) = (FailureLog::default(), self.settings.ephemeral_grace);
        loop {
            let registrar = self.registrar.clone();
            let step = trust::newest_bundle(&self.network).ok().flatten().unwrap_or_default().step;
            if registrar.is_holder() {
                failure_log.record(
                    blocking(move || registrar.advance(false).and(registrar.drop_departed(grace)))
                        .await,
                );
            }
            tokio::time::sleep(if step == 0 {
                REFRESH_INTERVAL
            } else {
                crate::trust::ROTATION_INTERVAL
            })
            .await;
        }
    }

    /// The others ask the CA's machine for addresses, so it must announce its own in case it moved.
    async fn refresh_periodically(&self) {
        let mut max_peers = usize::MAX;
        loop {
            if (self.registrar.is_holder() || !self.refresh().await)
                && let Err(error) = self.roster.announce_to_peers(max_peers).await
            {
                error.log();
            }
            self.announced.cancel();
            max_peers = FAN_OUT;
            tokio::time::sleep(REFRESH_INTERVAL).await;
        }
    }

    /// Returns whether the CA's machine answered. If it did not, the local list stays in use.
    pub(crate) async fn refresh(&self) -> bool {
        self.failure_log.record(self.roster.sync_with_founder(&self.last_sync).await)
    }

    /// Records the addresses of one of this machine's processes, which is starting.
    pub(crate) async fn update_own_presence(&self, mut presence: Presence) -> Result<(), Error> {
        presence.hub_urls = self.settings.hub_url.iter().cloned().collect();
        let merged = |known: Presence| {
            // The revision follows the clock, so that it also rises after a restore from a backup.
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
            presence.revision = known.revision.saturating_add(1).max(now);
            presence.addresses = known.addresses.into_iter().chain(presence.addresses).collect();
            // Another computer would dial its own loopback, before it tried the hub.
            presence
                .addresses
                .retain(|_, address| presence.hub_urls.is_empty() || !is_loopback(address));
            presence
        };
        let roster = self.roster.clone();
        let own_id = self.network.me().machine_id.clone();
        blocking(move || roster.update_presence(&own_id, merged)).await?;
        // After a rotation's first step, the others can be reached only with its new CA.
        let (followed, is_fresh) = tokio::join!(trust::follow_ca(&self.network), self.refresh());
        if let Err(error) = followed {
            tracing::debug!(%error, "no trust bundle was fetched");
        }
        // Either way, this learns who was revoked while the process was down.
        if !is_fresh {
            self.roster.exchange_revocations().await?;
        }
        Ok(())
    }
}
