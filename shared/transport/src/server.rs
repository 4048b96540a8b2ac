//! Serving RPCs over mutual TLS.

use std::io;
use std::time::Duration;

use futures::{Stream, StreamExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::transport::Server;

use crate::channel::{
    CONNECTION_WINDOW, HANDSHAKE_TIMEOUT, PING_INTERVAL, PING_TIMEOUT, STREAM_WINDOW,
};
use crate::{Credentials, layers, tls};

const CONCURRENT_HANDSHAKES: usize = 512;
/// A failed `accept` usually means that descriptors have run out.
const ACCEPT_BACK_OFF: Duration = Duration::from_millis(100);

/// A process's services, with health and reflection, behind the layers.
#[derive(Clone)]
pub struct Handler(pub(crate) Routes);

impl Handler {
    /// `names` are the full names of the services in `routes`.
    pub async fn new(routes: Routes, names: &[&str]) -> io::Result<Self> {
        let (reporter, health) = tonic_health::server::health_reporter();
        for name in names {
            reporter.set_service_status(name, tonic_health::ServingStatus::Serving).await;
        }
        let reflection = || {
            let builder = tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(outrigger_wire::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET);
            let names = names.iter().chain(&[tonic_health::pb::health_server::SERVICE_NAME]);
            names.fold(builder, |builder, name| builder.with_service_name(*name))
        };
        let routes = routes
            .add_service(health)
            .add_service(reflection().build_v1().map_err(io::Error::other)?)
            .add_service(reflection().build_v1alpha().map_err(io::Error::other)?);
        Ok(Self(layers::wrap(routes)))
    }
}

/// Serves until `stop` is cancelled and the calls in flight have ended.
pub fn serve(
    listener: TcpListener,
    credentials: &Credentials,
    handler: Handler,
    stop: CancellationToken,
) -> io::Result<impl Future<Output = io::Result<()>> + use<>> {
    let incoming = connections(listener, tls::server(credentials)?.into());
    let server = Server::builder()
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .serve_with_incoming_shutdown(handler.0, incoming, stop.cancelled_owned());
    Ok(async { server.await.map_err(io::Error::other) })
}

fn connections(
    listener: TcpListener,
    acceptor: TlsAcceptor,
) -> impl Stream<Item = io::Result<TlsStream<TcpStream>>> {
    let handshake = move |accepted: io::Result<(TcpStream, _)>| {
        let acceptor = acceptor.clone();
        async move {
            let (socket, from) = match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!(%error, "a connection could not be accepted");
                    tokio::time::sleep(ACCEPT_BACK_OFF).await;
                    return None;
                }
            };
            let secured = async {
                socket.set_nodelay(true)?;
                tokio::time::timeout(HANDSHAKE_TIMEOUT, acceptor.accept(socket)).await?
            };
            let refused = |error: &_| tracing::info!(%from, %error, "a TLS handshake failed");
            secured.await.inspect_err(refused).ok()
        }
    };
    futures::stream::poll_fn(move |context| listener.poll_accept(context).map(Some))
        .map(handshake)
        .buffer_unordered(CONCURRENT_HANDSHAKES)
        .filter_map(|secured| std::future::ready(secured.map(Ok)))
}
