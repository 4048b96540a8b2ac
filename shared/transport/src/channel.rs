//! A route for calls to one service of one machine.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use http::{Request, Response, Uri};
use hyper_util::rt::TokioIo;
use outrigger_wire::{Code, Error, Operation};
use parking_lot::Mutex;
use rustls::ClientConfig;
use tonic::Status;
use tonic::body::Body;
use tonic::transport::Endpoint;
use tower::ServiceExt;

use crate::{Destination, DialTarget, Dialer, Handler, Peer, Reached, greeting, layers};

/// A link that is silent for both of these together, 15 s, is taken for dead.
pub(crate) const PING_INTERVAL: Duration = Duration::from_secs(5);
pub(crate) const PING_TIMEOUT: Duration = Duration::from_secs(10);
pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The connection's window is far larger than a stream's, so that stalled streams stall no others.
pub(crate) const STREAM_WINDOW: u32 = 1 << 20;
pub(crate) const CONNECTION_WINDOW: u32 = 1 << 30;

/// The transport for a generated gRPC client. It is cheap to clone.
#[derive(Clone)]
pub struct Channel(Kind);

#[derive(Clone)]
enum Kind {
    Dialled(Arc<Dialled>),
    /// Calls go straight to this process's own layers and handlers.
    InProcess(Handler, Arc<Peer>),
    /// Every call fails, with this message.
    Unroutable(&'static str),
}

struct Dialled {
    dialer: Dialer,
    to: Destination,
    ways: Arc<dyn Fn() -> io::Result<Vec<DialTarget>> + Send + Sync>,
    link: Mutex<Option<Link>>,
}

/// The connection of one pair of certificates. Its streams outlive it.
struct Link {
    tls: Arc<ClientConfig>,
    channel: tonic::transport::Channel,
    reached: Arc<Mutex<Option<Reached>>>,
}

impl Channel {
    /// Connects at first use, and again after a failure, by the ways that `ways` then gives.
    pub fn dial(
        dialer: Dialer,
        to: Destination,
        ways: impl Fn() -> io::Result<Vec<DialTarget>> + Send + Sync + 'static,
    ) -> Self {
        let dialled = Dialled { dialer, to, ways: Arc::new(ways), link: Mutex::default() };
        Self(Kind::Dialled(Arc::new(dialled)))
    }

    pub(crate) fn in_process(handler: Handler, caller: Peer) -> Self {
        Self(Kind::InProcess(handler, Arc::new(caller)))
    }

    pub(crate) fn unroutable(message: &'static str) -> Self {
        Self(Kind::Unroutable(message))
    }

    /// Returns the peer that its last connection reached.
    pub fn reached(&self) -> Option<Reached> {
        let Kind::Dialled(dialled) = &self.0 else { return None };
        dialled.link.lock().as_ref().and_then(|link| link.reached.lock().clone())
    }
}

impl Dialled {
    /// Fails if it is known, without dialling, that no call can work.
    fn check(&self, operation: Operation) -> Result<(), Error> {
        let Dialer::Member(keyring, revocations) = &self.dialer else { return Ok(()) };
        if !keyring.current().certificate.is_current() {
            let message = "The caller's certificate is outside its dates. `outrigger doctor` on \
                           its machine says what to do.";
            return Err(operation.error(Code::Unauthorized, message));
        }
        let revoked = revocations.as_ref().map(|list| list.current()).unwrap_or_default();
        let Some(name) = self.to.machine_id.as_ref().and_then(|id| revoked.names.get(id)) else {
            return Ok(());
        };
        let message = format!("Machine `{name}` was revoked. Use another machine.");
        Err(operation.error(Code::Unavailable, message).retryable(false))
    }

    /// Returns the connection, or a new one if our certificate was replaced or the peer's has
    /// expired.
    fn channel(&self) -> tonic::transport::Channel {
        let tls = self.dialer.tls();
        let mut link = self.link.lock();
        link.take_if(|link| {
            let has_ended = |reached: &Reached| !reached.certificate.is_current();
            !Arc::ptr_eq(&link.tls, &tls) || link.reached.lock().as_ref().is_some_and(has_ended)
        });
        link.get_or_insert_with(|| self.link(tls)).channel.clone()
    }

    fn link(&self, tls: Arc<ClientConfig>) -> Link {
        let reached = Arc::<Mutex<_>>::default();
        let parts = (self.dialer.clone(), self.to.clone(), self.ways.clone(), reached.clone());
        let connector = tower::service_fn(move |_: Uri| {
            let (dialer, to, ways, reached) = parts.clone();
            let connecting: BoxFuture<'_, io::Result<_>> = Box::pin(async move {
                let (connection, what) = dialer.connect(&to, ways()?).await?;
                *reached.lock() = Some(what);
                Ok(TokioIo::new(connection))
            });
            connecting
        });
        // The connector does the TLS, so tonic must not be told of it; the origin has the scheme.
        let channel = Endpoint::from_static("http://outrigger")
            .origin(Uri::from_static("https://outrigger"))
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .connect_with_connector_lazy(connector);
        Link { tls, channel, reached }
    }

    async fn call(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, Status> {
        self.check(layers::operation(request.uri().path()))?;
        let channel = self.channel();
        let is_greeting = request.uri().path() == greeting::PATH;
        let response = channel.clone().oneshot(request).await;
        let response = response.map_err(|error| Status::from_error(error.into()))?;
        if let Some(revocations) = self.dialer.revocations().filter(|_| !is_greeting) {
            greeting::if_lists_differ(channel, revocations, response.headers()).await;
        }
        Ok(response)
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
            Kind::Dialled(dialled) => Box::pin(dialled.call(request)),
            Kind::InProcess(handler, caller) => Box::pin(async move {
                request.extensions_mut().insert(Peer::clone(&caller));
                let Ok(response) = handler.routes.oneshot(request).await;
                Ok(response)
            }),
            Kind::Unroutable(message) => {
                let operation = layers::operation(request.uri().path());
                let error = operation.error(Code::InvalidRequest, message);
                Box::pin(std::future::ready(Err(error.into())))
            }
        }
    }
}
