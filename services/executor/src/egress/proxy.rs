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
use hyper_util::rt::TokioIo;
use outrigger_sandbox::Gateway;
use outrigger_trust::Destination;
use parking_lot::Mutex;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::dial::{self, DialError, Route};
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
    /// The tasks that carry bytes once a request has been answered.
    tasks: Mutex<JoinSet<()>>,
}

pub(super) async fn serve(egress: &Egress, gateway: &Gateway, stream: TcpStream) -> io::Result<()> {
    let client = TcpStream::from_std(stream.as_fd().try_clone_to_owned()?.into())?;
    ProxyConnection { egress, gateway, client, tasks: Mutex::default() }.serve(stream).await;
    Ok(())
}

impl ProxyConnection<'_> {
    async fn serve(self, client: TcpStream) {
        let answer =
            service_fn(|request| async { Ok::<_, Infallible>(self.answer(request).await) });
        let mut server = hyper::server::conn::http1::Builder::new();
        let server = server.preserve_header_case(true).half_close(true);
        let served = server.serve_connection(TokioIo::new(client), answer).with_upgrades().await;
        if served.is_ok() {
            self.tasks.into_inner().join_all().await;
        }
        log_broken(served);
    }

    fn carry(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut tasks = self.tasks.lock();
        while tasks.try_join_next().is_some() {}
        tasks.spawn(task);
    }

    async fn answer(&self, request: Request<Incoming>) -> Response {
        let Some(destination) = dial::destination(&request) else {
            let text = "This is a proxy. Send CONNECT, or an absolute http:// URL.\n";
            return (StatusCode::BAD_REQUEST, text).into_response();
        };
        let passed = async {
            let route = self.route(&destination).await?;
            self.pass(request, route)
                .await
                .map_err(|error| DialError::Unreachable(error.to_string()))
        };
        match passed.await {
            Ok(response) => response,
            Err(DialError::Refused(refusal)) => {
                let text = format!("The sandbox refuses {destination}: {}.\n", refusal.reason());
                (StatusCode::FORBIDDEN, text).into_response()
            }
            Err(DialError::Unreachable(cause)) => {
                let text = format!("{destination} cannot be reached: {cause}.\n");
                (StatusCode::BAD_GATEWAY, text).into_response()
            }
        }
    }

    async fn route(&self, to: &Destination) -> Result<Route, DialError> {
        // The server may be inside the sandbox, as a test suite's is. Clients proxy even that.
        for address in to.loopback_addresses() {
            if let Ok(stream) = self.gateway.connect_inside((*address, to.port).into()).await {
                return Ok(Route { stream, upstream: None });
            }
        }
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
                self.carry(splice(near, async { Ok(stream) }));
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
        self.carry(async { log_broken(connection.with_upgrades().await) });
        let mut response = sender.send_request(request).await?;
        match tunnel.filter(|_| response.status().is_success()) {
            Some(near) => {
                let far = hyper::upgrade::on(&mut response);
                self.carry(splice(near, async { far.await.map(TokioIo::new) }));
                Ok(StatusCode::OK.into_response())
            }
            None => Ok(response.map(Body::new)),
        }
    }
}

async fn splice<S>(near: hyper::upgrade::OnUpgrade, far: impl Future<Output = hyper::Result<S>>)
where
    S: tokio::io::AsyncRead + tokio::io::AsyncWrite + Unpin,
{
    match tokio::try_join!(near, far) {
        Ok((near, mut far)) => {
            log_broken(tokio::io::copy_bidirectional(&mut TokioIo::new(near), &mut far).await)
        }
        failed => log_broken(failed),
    }
}
