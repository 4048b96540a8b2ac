//! Whether an open connection may go on: its other end is not revoked, and has a certificate that is
//! current and from a CA that is still trusted.
//!
//! TLS cannot show a new certificate on an old connection. So the end that dialled makes a new one, and
//! names the old by a secret that only the two ends have. A stolen certificate's connection thus ends
//! even though its machine has renewed.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use tokio::time::{Instant, sleep};

use crate::{Certificate, Keyring, Revocations};

/// How soon a connection notices what another process has stored.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How long streams have to be extended, once no new call is taken.
const GRACE: Duration = Duration::from_secs(5);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(60);
const EXPORTER_LABEL: &[u8] = b"EXPORTER-outrigger-connection";

pub(crate) type ConnectionId = [u8; 32];

/// What a peer showed in a handshake.
#[derive(Debug)]
pub(crate) struct Shown {
    pub(crate) certificate: Certificate,
    pub(crate) chain: Vec<CertificateDer<'static>>,
}

/// The other end of one connection.
pub(crate) struct Standing {
    pub(crate) id: ConnectionId,
    shown: Mutex<Arc<Shown>>,
    is_vouched_for: AtomicBool,
}

/// The connections that a process has accepted.
#[derive(Default)]
pub(crate) struct Connections(Mutex<HashMap<ConnectionId, Weak<Standing>>>);

impl Connections {
    pub(crate) fn add(&self, standing: &Arc<Standing>) {
        let mut all = self.0.lock();
        if all.len() == all.capacity() {
            all.retain(|_, standing| standing.strong_count() > 0);
        }
        all.insert(standing.id, Arc::downgrade(standing));
    }

    pub(crate) fn find(&self, id: &[u8]) -> Option<Arc<Standing>> {
        self.0.lock().get(id)?.upgrade()
    }
}

impl Standing {
    /// Returns `None` unless the finished handshake showed an identity.
    pub(crate) fn of<Side>(connection: &rustls::ConnectionCommon<Side>) -> Option<Arc<Self>> {
        let chain = connection.peer_certificates()?.to_vec();
        let shown = Shown { certificate: Certificate::from_der(chain.first()?)?, chain };
        let id = connection.export_keying_material([0; 32], EXPORTER_LABEL, None).ok()?;
        Some(Arc::new(Self { id, shown: Mutex::new(shown.into()), is_vouched_for: true.into() }))
    }

    pub(crate) fn shown(&self) -> Arc<Shown> {
        self.shown.lock().clone()
    }

    /// Whether a new call may be taken.
    pub(crate) fn is_good(&self) -> bool {
        self.is_vouched_for.load(Ordering::Relaxed) && self.shown().certificate.is_current()
    }

    /// Takes what a newer handshake showed, and says whether that was the same identity.
    pub(crate) fn extend(&self, newer: Arc<Shown>) -> bool {
        let mut shown = self.shown.lock();
        let is_same = shown.certificate.identity == newer.certificate.identity;
        if is_same {
            *shown = newer;
        }
        is_same
    }

    /// Returns, with the reason, once the connection must end.
    pub(crate) async fn lapse(
        self: Arc<Self>,
        keyring: Arc<Keyring>,
        revocations: Option<Arc<Revocations>>,
    ) -> &'static str {
        let mut checked = (keyring.current(), self.shown());
        let mut last_good = Instant::now();
        loop {
            if revocations
                .as_ref()
                .is_some_and(|list| list.has(&checked.1.certificate.identity.machine_id))
            {
                return "it was revoked";
            }
            let now = (keyring.current(), self.shown());
            if !Arc::ptr_eq(&now.0, &checked.0) || !Arc::ptr_eq(&now.1, &checked.1) {
                self.is_vouched_for.store(now.0.vouch_for(&now.1), Ordering::Relaxed);
                checked = now;
            }
            if self.is_good() {
                last_good = Instant::now();
            } else if last_good.elapsed() > GRACE {
                return "its certificate has ended, or its CA is no longer trusted";
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Calls `extend` whenever either end may have a new certificate. That returns what the peer showed.
    pub(crate) async fn keep_extended<F>(
        self: Arc<Self>,
        keyring: Arc<Keyring>,
        extend: impl Fn() -> F,
    ) -> &'static str
    where
        F: Future<Output = Option<Arc<Shown>>>,
    {
        let mut own = keyring.current().certificate.clone();
        let mut next_try = Instant::now();
        loop {
            sleep(POLL_INTERVAL).await;
            let (now_own, peer) =
                (keyring.current().certificate.clone(), &self.shown().certificate);
            // A peer renews at half of its certificate's life.
            let is_late = peer.not_after - peer.life() / 4 <= SystemTime::now();
            if now_own != own || !self.is_good() || (is_late && next_try <= Instant::now()) {
                next_try = Instant::now() + MAX_RETRY_PAUSE.min(peer.life() / 32);
                if extend().await.is_some_and(|newer| self.extend(newer)) {
                    own = now_own;
                } else if self.is_good() {
                    tokio::time::sleep_until(next_try.min(Instant::now() + GRACE)).await;
                }
            }
        }
    }
}
