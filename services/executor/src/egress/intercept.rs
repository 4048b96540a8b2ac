//! A connection to a host that has a credential. The proxy reads each request, so that it can put
//! the key in, and each answer, so that it can keep the key out.

mod request;
mod response;

use std::io;

use axum::response::{IntoResponse, Response};
use http::{Request, StatusCode};
use hyper::body::Incoming;
use hyper::client::conn::http1::SendRequest;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use outrigger_trust::Destination;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader};

use self::request::Scheme;
use super::credentials::Credentials;
use super::dial::{DialError, Route};
use super::tasks::Tasks;
use super::{Egress, log_broken, tunnel};

/// The first byte of every TLS connection.
const TLS_HANDSHAKE: u8 = 0x16;

pub(super) trait Duplex: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Duplex for S {}

/// The requests of one connection from the process, all for one destination.
struct Interceptor<'a> {
    egress: &'a Egress,
    credentials: &'a Credentials,
    to: Destination,
    server: tokio::sync::Mutex<ServerConnection>,
    tasks: &'a Tasks,
}

enum ServerConnection {
    /// Nothing has been sent on it, and the server has not been verified.
    Dialled(Route),
    Ready(SendRequest<Incoming>),
    Closed,
}

/// A connection that has been allowed and dialled, before its first request.
pub(super) struct Interception<'a> {
    pub(super) egress: &'a Egress,
    pub(super) credentials: &'a Credentials,
    pub(super) to: Destination,
    /// It must come from [`Egress::dial`], and so never lead back into the sandbox.
    pub(super) route: Route,
}

impl<'a> Interception<'a> {
    fn start(self, tasks: &'a Tasks) -> Interceptor<'a> {
        let Self { egress, credentials, to, route } = self;
        let server = ServerConnection::Dialled(route).into();
        Interceptor { egress, credentials, to, server, tasks }
    }

    /// Serves a stream that the process takes for one to the server, with or without TLS.
    pub(super) async fn serve(self, near: impl Duplex) -> io::Result<()> {
        let tasks = Tasks::default();
        let interceptor = self.start(&tasks);
        let mut near = BufReader::new(near);
        if near.fill_buf().await?.first() == Some(&TLS_HANDSHAKE) {
            let near = interceptor.credentials.tls.acceptor.accept(near).await?;
            interceptor.serve(near, Scheme::Https).await?;
        } else {
            interceptor.serve(near, Scheme::Http).await?;
        }
        drop(interceptor);
        tasks.finish().await;
        Ok(())
    }

    /// Answers one request for an `http://` URL. `tasks` must outlive the answer's body.
    pub(super) async fn answer(
        self,
        request: Request<Incoming>,
        tasks: &'a Tasks,
    ) -> hyper::Result<Response> {
        self.start(tasks).answer(request, Scheme::Http).await
    }
}

impl Interceptor<'_> {
    async fn serve(&self, near: impl Duplex, scheme: Scheme) -> io::Result<()> {
        let answer = service_fn(|request| self.answer(request, scheme));
        let mut server = hyper::server::conn::http1::Builder::new();
        let server = server.preserve_header_case(true).auto_date_header(false);
        let served = server.serve_connection(TokioIo::new(near), answer).with_upgrades().await;
        served.map_err(io::Error::other)
    }

    /// An error means that the server's connection broke. The process's is then closed too, so that
    /// it applies its own rules about trying again.
    async fn answer(
        &self,
        mut request: Request<Incoming>,
        scheme: Scheme,
    ) -> hyper::Result<Response> {
        if let Err(reason) = request::check(&request, &self.to, scheme) {
            return Ok(self.refuse(StatusCode::FORBIDDEN, reason));
        }
        let mut server = self.server.lock().await;
        let previous = std::mem::replace(&mut *server, ServerConnection::Closed);
        let mut sender = match self.connect(previous, scheme).await {
            Ok(sender) => sender,
            Err(response) => return Ok(*response),
        };
        let near = request::prepare(&mut request);
        self.credentials.inject(&self.to, request.headers_mut());
        let mut response = sender.send_request(request).await?;
        *server = ServerConnection::Ready(sender);

        if response::is_compressed(response.headers()) {
            let reason = "its answer is compressed, so it cannot be searched for a credential";
            return Ok(self.refuse(StatusCode::BAD_GATEWAY, reason));
        }
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let Some(near) = near else {
                let reason = "it switched to a protocol that was not asked for";
                return Ok(self.refuse(StatusCode::BAD_GATEWAY, reason));
            };
            let far = hyper::upgrade::on(&mut response);
            let mask = self.credentials.mask();
            self.tasks.spawn(async { log_broken(response::splice_masked(near, far, mask).await) });
        }
        Ok(response::masked(response, self.credentials.mask()))
    }

    /// Returns a connection on which a key may be sent, or else the answer for the process.
    async fn connect(
        &self,
        mut previous: ServerConnection,
        scheme: Scheme,
    ) -> Result<SendRequest<Incoming>, Box<Response>> {
        let to = &self.to;
        if let ServerConnection::Ready(sender) = &mut previous
            && sender.ready().await.is_err()
        {
            previous = ServerConnection::Closed;
        }
        let route = match previous {
            ServerConnection::Ready(sender) => return Ok(sender),
            ServerConnection::Dialled(route) => route,
            ServerConnection::Closed => {
                self.egress.dial(to).await.map_err(|error| error.into_response(to))?
            }
        };
        if scheme == Scheme::Http && !stays_on_loopback(to, &route) {
            let reason = "it has a credential, which needs HTTPS anywhere but on loopback";
            return Err(self.refuse(StatusCode::FORBIDDEN, reason).into());
        }
        let unreachable = |error: io::Error| DialError::from(error).into_response(to);
        let stream = tunnel(route, to).await.map_err(unreachable)?;
        if scheme == Scheme::Http {
            return Ok(self.handshake(stream).await.map_err(unreachable)?);
        }
        let verified = self.credentials.tls.connect(to, stream).await.map_err(|error| {
            // Every fault that rustls finds has this kind, and none of the network's has.
            if error.kind() != io::ErrorKind::InvalidData {
                return unreachable(error);
            }
            tracing::warn!(correlation_id = self.egress.launch_id, %to, %error, "TLS failed");
            let reason = "it has a credential, and did not prove who it is with a certificate that this machine trusts";
            self.refuse(StatusCode::BAD_GATEWAY, reason)
        })?;
        Ok(self.handshake(verified).await.map_err(unreachable)?)
    }

    async fn handshake(&self, stream: impl Duplex) -> io::Result<SendRequest<Incoming>> {
        let mut client = hyper::client::conn::http1::Builder::new();
        let opened = client.preserve_header_case(true).handshake(TokioIo::new(stream)).await;
        let (sender, connection) = opened.map_err(io::Error::other)?;
        self.tasks.spawn(async { log_broken(connection.with_upgrades().await) });
        Ok(sender)
    }

    fn refuse(&self, status: StatusCode, reason: &str) -> Response {
        self.egress.audit(&self.to, reason);
        self.egress.notify(&self.to, &format!("{reason}."));
        (status, format!("The sandbox refuses {}: {reason}.\n", self.to)).into_response()
    }
}

/// A name that merely resolves to loopback does not count, since nothing vouches for a look-up.
fn stays_on_loopback(to: &Destination, route: &Route) -> bool {
    (to.host == "localhost" || to.address().is_some_and(|address| address.is_loopback()))
        && route.upstream.is_none()
        && route.stream.peer_addr().is_ok_and(|peer| peer.ip().is_loopback())
}
