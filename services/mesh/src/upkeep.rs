//! A node's part in the mesh, and the work that it does unasked.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use outrigger_transport::{Network, is_loopback};
use outrigger_wire::Error;
use outrigger_wire::v1::Presence;
use tokio_util::sync::CancellationToken;

use crate::hub::Hub;
use crate::registrar::Registrar;
use crate::roster::{Roster, blocking};
use crate::{Outage, renewal, uplink};

const REFRESH_INTERVAL: Duration = Duration::from_secs(10);
/// Nodes to speak to at each refresh, for a machine that has no CA's machine to speak to.
const FAN_OUT: usize = 3;
/// How long a start waits for its hub.
const HUB_PATIENCE: Duration = Duration::from_secs(3);

/// What `config.toml` says of the mesh.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Counts only where the CA is.
    pub certificate_life: Duration,
    pub hub_url: Option<String>,
}

/// This machine's part in the mesh. Cheap to clone.
#[derive(Clone)]
pub struct Mesh {
    pub(crate) network: Network,
    pub(crate) roster: Roster,
    /// Only on the machine that holds the CA.
    pub(crate) registrar: Option<Arc<Registrar>>,
    pub hub: Hub,
    settings: Settings,
    outage: Arc<Outage>,
    /// Cancelled once the first attempt to listen at the hub has a result.
    hub_tried: CancellationToken,
    /// Cancelled once the others have first been told where this machine is.
    told: CancellationToken,
}

impl Mesh {
    pub fn open(network: Network, settings: Settings) -> Result<Self, Error> {
        Ok(Self {
            registrar: Registrar::open(&network, settings.certificate_life)?.map(Arc::new),
            roster: Roster(network.clone()),
            hub: Hub::new(network.clone()),
            network,
            settings,
            outage: Arc::default(),
            hub_tried: CancellationToken::new(),
            told: CancellationToken::new(),
        })
    }

    /// Keeps the lists fresh, the certificate current and the hub dialled, until it is dropped.
    pub async fn tend(&self) {
        let listen = async {
            if let Some(url) = &self.settings.hub_url {
                uplink::keep_listening(&self.network, url, &self.hub_tried).await;
            }
        };
        let renew = renewal::keep_renewed(&self.network, self.settings.certificate_life);
        tokio::join!(self.keep_fresh(), renew, listen);
    }

    /// Waits a little for [`Mesh::tend`] to reach the hub, so that a node which is up can be called.
    pub async fn settle(&self) {
        if self.settings.hub_url.is_some() {
            tokio::select! {
                _ = futures::future::join(self.hub_tried.cancelled(), self.told.cancelled()) => {}
                () = tokio::time::sleep(HUB_PATIENCE) => {}
            }
        }
    }

    /// The others ask the CA's machine where each is, so that one must tell them if it has moved.
    async fn keep_fresh(&self) {
        let mut most = usize::MAX;
        loop {
            if (self.registrar.is_some() || !self.refresh().await)
                && let Err(error) = self.roster.tell(most).await
            {
                error.log();
            }
            self.told.cancel();
            most = FAN_OUT;
            tokio::time::sleep(REFRESH_INTERVAL).await;
        }
    }

    /// Says whether the CA's machine answered. If not, the list that we have serves.
    pub(crate) async fn refresh(&self) -> bool {
        self.outage.note(self.roster.exchange().await)
    }

    /// Records one of this machine's processes, which is starting.
    pub(crate) async fn record_own(&self, mut said: Presence) -> Result<(), Error> {
        said.hub_urls = Vec::from_iter(self.settings.hub_url.clone());
        let merged = |known: Presence| {
            // By the clock, so that it also rises in a home that was restored from a backup.
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
            said.revision = known.revision.saturating_add(1).max(now);
            said.addresses = known.addresses.into_iter().chain(said.addresses).collect();
            // Another computer would dial its own loopback, before it tried the hub.
            said.addresses.retain(|_, address| said.hub_urls.is_empty() || !is_loopback(address));
            said
        };
        let (roster, own_id) = (self.roster.clone(), self.network.me().machine_id.clone());
        blocking(move || roster.record(&own_id, merged)).await?;
        // Either way, this learns who was revoked while the process was down.
        if !self.refresh().await {
            self.roster.greet_all().await?;
        }
        Ok(())
    }
}
