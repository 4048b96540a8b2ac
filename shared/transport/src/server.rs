//! Serving RPCs over mutual TLS.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use futures::{FutureExt, Stream, StreamExt};
use outrigger_listener::{Connection, Listener};
use outrigger_wire::v1::peer_service_server::{self, PeerServiceServer};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use crate::channel::{CONNECTION_WINDOW, PING_INTERVAL, PING_TIMEOUT, STREAM_WINDOW};
use crate::greeting::Greeter;
use crate::guarded::Guarded;
use crate::layers::{self, Authenticator};
use crate::standing::Standing;
use crate::{Network, reflection};

/// A process's services, with health and reflection, behind the layers.
#[derive(Clone)]
pub struct Handler {
    pub(crate) routes: Routes,
    opened: CancellationToken,
    /// The health reporter, and each service name that it answers for.
    health: Arc<(HealthReporter, Vec<String>)>,
}

impl Handler {
    /// `names` are the full names of the services in `routes`. Calls from other machines wait for
    /// [`Handler::open`].
    pub async fn new(routes: Routes, names: &[&str], network: &Network) -> Self {
        let names = &[names, &[peer_service_server::SERVICE_NAME]].concat();
        let (reporter, health) = tonic_health::server::health_reporter();
        for name in names {
            reporter.set_service_status(name, ServingStatus::Serving).await;
        }
        let routes = reflection::add(routes, names)
            .add_service(PeerServiceServer::new(Greeter {
                revocations: network.revocations().clone(),
                connections: network.connections().clone(),
            }))
            .add_service(health);
        let me = Arc::new(network.me().clone());
        let opened = CancellationToken::new();
        let authenticator = Authenticator {
            me,
            revocations: network.revocations().clone(),
            opened: opened.clone(),
        };
        let names = names.iter().chain(&[""]).map(ToString::to_string).collect();
        Self {
            routes: layers::wrap(routes, authenticator),
            opened,
            health: Arc::new((reporter, names)),
        }
    }

    /// Lets other machines in, now that the node has asked who was revoked while it was down.
    pub fn open(&self) {
        self.opened.cancel();
    }

    /// Makes the health service report that the process is stopping. Calls are still served.
    pub async fn report_stopping(&self) {
        let (reporter, names) = &*self.health;
        for name in names {
            reporter.set_service_status(name, ServingStatus::NotServing).await;
        }
    }
}

/// Serves until `stop` is cancelled and the calls in flight have ended.
pub fn serve(
    listener: TcpListener,
    network: &Network,
    handler: Handler,
    stop: CancellationToken,
) -> impl Future<Output = io::Result<()>> + use<> {
    let incoming = connections(listener, network.clone());
    let server = Server::builder()
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .serve_with_incoming_shutdown(handler.routes, incoming, stop.cancelled_owned());
    async { server.await.map_err(io::Error::other) }
}

fn connections(
    listener: TcpListener,
    network: Network,
) -> impl Stream<Item = io::Result<Guarded<TlsStream<Connection>>>> {
    let handshake = move |(connection, from): (Connection, SocketAddr)| {
        let network = network.clone();
        async move {
            let admission = connection.admission();
            let acceptor = TlsAcceptor::from(network.credentials().server.clone());
            let refused = |error: &_| tracing::info!(%from, %error, "a TLS handshake failed");
            let stream = acceptor.accept(connection).await.inspect_err(refused).ok()?;
            let Some(standing) = Standing::of(stream.get_ref().1) else {
                // A machine that is joining has no certificate, and needs only a moment.
                return Some(Guarded::new(stream, None, None));
            };
            // A peer that is already revoked is left to the layers, which answer it with an error.
            let (peer, list) = (&standing.shown().certificate.identity, network.revocations());
            let is_revoked = list.has(&peer.machine_id);
            if !is_revoked {
                admission.grant();
            }
            network.connections().add(&standing);
            let watched = (!is_revoked && peer != network.me()).then(|| list.clone());
            let lapse = standing.clone().lapse(network.keyring().clone(), watched);
            Some(Guarded::new(stream, Some(standing), Some(lapse.boxed())))
        }
    };
    let accept = async |mut listener: Listener| Some((listener.accept().await, listener));
    // The listener limits how many handshakes there are.
    futures::stream::unfold(Listener::new(listener), accept)
        .map(handshake)
        .buffer_unordered(usize::MAX)
        .filter_map(|secured| std::future::ready(secured.map(Ok)))
}
