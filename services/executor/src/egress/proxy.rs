//! One connection to the HTTP and CONNECT proxy.

use std::convert::Infallible;
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::header::{CONNECTION, HOST, PROXY_AUTHORIZATION};
use http::{Method, Request, StatusCode};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use outrigger_sandbox::Gateway;
use outrigger_trust::Destination;
use parking_lot::Mutex;
use tokio::io::Interest;
use tokio::net::TcpStream;

use super::dial::{self, DialError, Route};
use super::intercept::Interception;
use super::tasks::Tasks;
use super::{Egress, log_broken};

/// How often a connection that waits is checked for life.
const RECHECK: Duration = Duration::from_millis(100);
/// How long a half-closed client gets for an answer that needs no person.
const ANSWER_GRACE: Duration = Duration::from_secs(1);

/// One connection from the process.
struct ProxyConnection<'a> {
    egress: &'a Egress,
    gateway: &'a Gateway,
    /// A second handle on the connection, to see it close.
    client: TcpStream,
    tasks: Tasks,
    /// A tunnel to a host with a credential. It is served once `CONNECT` has been answered.
    intercepted: Mutex<Option<(Interception<'a>, OnUpgrade)>>,
}

pub(super) async fn serve(egress: &Egress, gateway: &Gateway, stream: TcpStream) -> io::Result<()> {
    let client = TcpStream::from_std(stream.as_fd().try_clone_to_owned()?.into())?;
    let tasks = Tasks::default();
    let intercepted = Mutex::default();
    ProxyConnection { egress, gateway, client, tasks, intercepted }.serve(stream).await
}

impl ProxyConnection<'_> {
    async fn serve(self, client: TcpStream) -> io::Result<()> {
        let answer =
            service_fn(|request| async { Ok::<_, Infallible>(self.answer(request).await) });
        let mut server = hyper::server::conn::http1::Builder::new();
        let server = server.preserve_header_case(true).half_close(true);
        let served = server.serve_connection(TokioIo::new(client), answer).with_upgrades().await;
        served.map_err(io::Error::other)?;
        if let Some((interception, near)) = self.intercepted.into_inner() {
            interception.serve(TokioIo::new(near.await.map_err(io::Error::other)?)).await?;
        }
        self.tasks.finish().await;
        Ok(())
    }

    async fn answer(&self, request: Request<Incoming>) -> Response {
        let Some(destination) = dial::destination(&request) else {
            let text = "This is a proxy. Send CONNECT, or an absolute http:// URL.\n";
            return (StatusCode::BAD_REQUEST, text).into_response();
        };
        let passed = self.dispatch(request, &destination).await;
        passed.unwrap_or_else(|error| error.into_response(&destination))
    }

    async fn dispatch(
        &self,
        mut request: Request<Incoming>,
        to: &Destination,
    ) -> Result<Response, DialError> {
        let broken = |error: hyper::Error| DialError::Unreachable(error.to_string());
        let egress = self.egress;
        let Some(credentials) = egress.credentials_for(to) else {
            return self.pass(request, self.route(to).await?).await.map_err(broken);
        };
        // No server inside the sandbox is tried, since the process could start one to get the key.
        let route = self.dial(to).await?;
        let interception = Interception { egress, credentials, to: to.clone(), route };
        if request.method() != Method::CONNECT {
            return interception.answer(request, &self.tasks).await.map_err(broken);
        }
        *self.intercepted.lock() = Some((interception, hyper::upgrade::on(&mut request)));
        Ok(StatusCode::OK.into_response())
    }

    async fn route(&self, to: &Destination) -> Result<Route, DialError> {
        // The server may be inside the sandbox, as a test suite's is. Clients proxy even that.
        for address in to.loopback_addresses() {
            if let Ok(stream) = self.gateway.connect_inside((*address, to.port).into()).await {
                return Ok(Route { stream, upstream: None });
            }
        }
        self.dial(to).await
    }

    async fn dial(&self, to: &Destination) -> Result<Route, DialError> {
        tokio::select! {
            biased;
            dialled = self.egress.dial(to) => dialled,
            () = self.abandoned() => Err(DialError::Unreachable("the client has gone".into())),
        }
    }

    /// Returns once the process has closed its end, and has been given time to get its answer.
    async fn abandoned(&self) {
        while !self.client.ready(Interest::READABLE).await.is_ok_and(|ready| ready.is_read_closed())
        {
            tokio::time::sleep(RECHECK).await;
        }
        // One that has closed only for writing may still wait for a dial, but not for a person.
        while !self.egress.approvals.is_asking() {
            tokio::time::sleep(RECHECK).await;
        }
        tokio::time::sleep(ANSWER_GRACE).await;
    }

    async fn pass(&self, mut request: Request<Incoming>, route: Route) -> hyper::Result<Response> {
        let Route { stream, upstream } = route;
        let tunnel =
            (request.method() == Method::CONNECT).then(|| hyper::upgrade::on(&mut request));
        let tunnel = match (tunnel, &upstream) {
            (Some(near), None) => {
                self.tasks.spawn(splice(near, async { Ok(stream) }));
                return Ok(StatusCode::OK.into_response());
            }
            (tunnel, _) => tunnel,
        };
        // What was checked is the URL's host, so that is the one that the server is asked for.
        let authority =
            request.uri().authority().and_then(|authority| authority.as_str().rsplit('@').next());
        let host = authority.and_then(|host| host.parse().ok());
        if upstream.is_none() {
            *request.uri_mut() =
                request.uri().path_and_query().cloned().map(Into::into).unwrap_or_default();
        }
        let headers = request.headers_mut();
        for own in
            [CONNECTION.as_str(), HOST.as_str(), PROXY_AUTHORIZATION.as_str(), "proxy-connection"]
        {
            headers.remove(own);
        }
        headers.extend(host.map(|host| (HOST, host)));
        if let Some(login) = upstream.and_then(|proxy| proxy.login) {
            headers.append(PROXY_AUTHORIZATION, login);
        }

        let mut client = hyper::client::conn::http1::Builder::new();
        let (mut sender, connection) =
            client.preserve_header_case(true).handshake(TokioIo::new(stream)).await?;
        self.tasks.spawn(async { log_broken(connection.with_upgrades().await) });
        let mut response = sender.send_request(request).await?;
        match tunnel.filter(|_| response.status().is_success()) {
            Some(near) => {
                let far = hyper::upgrade::on(&mut response);
                self.tasks.spawn(splice(near, async { far.await.map(TokioIo::new) }));
                Ok(StatusCode::OK.into_response())
            }
            None => Ok(response.map(Body::new)),
        }
    }
}

async fn splice<S>(near: OnUpgrade, far: impl Future<Output = hyper::Result<S>>)
where
    S: tokio::io::AsyncRead + tokio::io::AsyncWrite + Unpin,
{
    match tokio::try_join!(near, far) {
        Ok((near, mut far)) => log_broken(super::carry(TokioIo::new(near), &mut far).await),
        failed => log_broken(failed),
    }
}
