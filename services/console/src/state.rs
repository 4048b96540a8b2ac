//! What all of the console's requests share.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use outrigger_transport::Network;
use outrigger_viewer::setup::ModelSetup;
use outrigger_wire::v1::Machine;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::listen::TlsFiles;
use crate::token::Token;
use crate::widgets::{PageResult, failed_on};

pub struct Settings {
    pub network: Network,
    /// The node's home, which has no link in it.
    pub home: std::path::PathBuf,
    pub token: Token,
    /// The URL at which people open the console.
    pub url: Url,
    pub tls: Option<TlsFiles>,
    /// This machine's keys and default model.
    pub setup: Arc<dyn ModelSetup>,
    /// Whether the launchpad starts with "Continue in background" checked.
    pub background: bool,
}

pub(crate) struct ConsoleState {
    pub(crate) settings: Settings,
    /// The port that it listens on. Behind a proxy, the URL may have another.
    pub(crate) port: u16,
    pub(crate) seats: Seats,
    pub(crate) stop: CancellationToken,
}

pub(crate) type Console = Arc<ConsoleState>;

impl ConsoleState {
    /// The machine with this id, or this machine if the id is empty.
    pub(crate) async fn machine(&self, id: &str) -> PageResult<Machine> {
        let network = &self.settings.network;
        let id = if id.is_empty() { &network.me().machine_id } else { id };
        network.machine(id).await.map_err(failed_on(network.name()))
    }
}

/// The attachment tokens in use. Two sockets with the same one would keep pushing each other out
/// of the session, so the older socket is closed.
#[derive(Default)]
pub(crate) struct Seats(Mutex<HashMap<String, Weak<CancellationToken>>>);

impl Seats {
    /// The result is cancelled when another socket claims the same attachment token.
    pub(crate) fn claim(&self, seat: &str) -> Arc<CancellationToken> {
        let mut seats = self.0.lock();
        seats.retain(|_, replaced| replaced.strong_count() > 0);
        let replaced = Arc::default();
        if let Some(old) =
            seats.insert(seat.into(), Arc::downgrade(&replaced)).and_then(|old| old.upgrade())
        {
            old.cancel();
        }
        replaced
    }
}
