//! A route for calls to one service of one machine.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use http::{Request, Response, Uri};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tonic::Status;
use tonic::body::Body;
use tonic::transport::Endpoint;
use tower::ServiceExt;

use crate::{Handler, Peer, server_name};

/// A link that is silent for both of these together, 15 s, is taken for dead.
pub(crate) const PING_INTERVAL: Duration = Duration::from_secs(5);
pub(crate) const PING_TIMEOUT: Duration = Duration::from_secs(10);
pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The connection's window is far larger than a stream's, so that stalled streams stall no others.
pub(crate) const STREAM_WINDOW: u32 = 1 << 20;
pub(crate) const CONNECTION_WINDOW: u32 = 1 << 30;

/// What a generated client is made from. Cheap to clone.
#[derive(Clone)]
pub struct Channel(Route);

#[derive(Clone)]
enum Route {
    Dialled(tonic::transport::Channel),
    /// Straight into this process's own layers and handlers.
    InProcess(Handler, Arc<Peer>),
}

impl Channel {
    /// Connects at first use, and again after a failure, to wherever `address` then says. Only the
    /// machine with this id is accepted there.
    pub fn dial(
        tls: Arc<ClientConfig>,
        machine_id: &str,
        address: impl Fn() -> io::Result<String> + Send + 'static,
    ) -> Self {
        let machine_id = machine_id.to_owned();
        let connector = tower::service_fn(move |_: Uri| {
            let (tls, machine_id, address) = (tls.clone(), machine_id.clone(), address());
            async move {
                let stream = connect(tls, machine_id, address?);
                io::Result::Ok(TokioIo::new(
                    tokio::time::timeout(HANDSHAKE_TIMEOUT, stream).await??,
                ))
            }
        });
        // The connector does the TLS, so tonic must not be told of it; the origin has the scheme.
        let channel = Endpoint::from_static("http://outrigger")
            .origin(Uri::from_static("https://outrigger"))
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .connect_with_connector_lazy(connector);
        Self(Route::Dialled(channel))
    }

    pub(crate) fn in_process(handler: Handler, caller: Peer) -> Self {
        Self(Route::InProcess(handler, Arc::new(caller)))
    }
}

async fn connect(
    tls: Arc<ClientConfig>,
    machine_id: String,
    address: String,
) -> io::Result<TlsStream<TcpStream>> {
    let at = |error: io::Error| io::Error::new(error.kind(), format!("{address}: {error}"));
    let socket = TcpStream::connect(&address).await.map_err(at)?;
    socket.set_nodelay(true)?;
    let name = ServerName::try_from(server_name(&machine_id)).map_err(io::Error::other)?;
    let stream = TlsConnector::from(tls).connect(name, socket).await.map_err(at)?;
    let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    match certificate.and_then(|certificate| Peer::of_certificate(certificate)) {
        Some(peer) if peer.machine_id == machine_id => Ok(stream),
        _ => Err(at(io::Error::other("another machine answered"))),
    }
}

impl tower::Service<Request<Body>> for Channel {
    type Response = Response<Body>;
    type Error = Status;
    type Future = BoxFuture<'static, Result<Response<Body>, Status>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        crate::tracing::outgoing(request.headers_mut());
        match self.0.clone() {
            Route::Dialled(channel) => Box::pin(async move {
                channel.oneshot(request).await.map_err(|error| Status::from_error(error.into()))
            }),
            Route::InProcess(handler, caller) => Box::pin(async move {
                request.extensions_mut().insert(Peer::clone(&caller));
                let Ok(response) = handler.0.oneshot(request).await;
                Ok(response)
            }),
        }
    }
}
