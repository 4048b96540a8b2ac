//! The HTTP and CONNECT proxy that is a contained process's only way out.

mod dial;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::header::{CONNECTION, HOST, PROXY_AUTHORIZATION};
use http::{Method, Request, StatusCode};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use outrigger_catalog::Secrets;
use outrigger_sandbox::{Failure, Gateway};
use outrigger_telemetry::log::AUDIT;
use outrigger_trust::Trust;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use self::dial::{Destination, Dialler, Fault, Route};

/// Later ones wait until one of these has closed.
const CONNECTIONS: usize = 256;
/// After this many, one process's refusals are only counted, so that it cannot flush the log.
const AUDITED: usize = 1000;
const ACCEPT_BACK_OFF: Duration = Duration::from_millis(100);

/// One launch's proxy.
pub(crate) struct Egress {
    launch_id: String,
    dialler: Dialler,
    refusals: AtomicUsize,
}

/// One connection from the process.
struct Visit<'a> {
    egress: &'a Egress,
    gateway: &'a Gateway,
    /// Those that carry bytes once a request has been answered.
    carriers: Mutex<JoinSet<()>>,
}

impl Egress {
    /// Blocks on the disk.
    pub(crate) fn new(
        launch_id: &str,
        trust: Trust,
        secrets: &Secrets,
    ) -> Result<Arc<Self>, Failure> {
        let dialler = Dialler::new(trust, secrets)?;
        Ok(Arc::new(Self { launch_id: launch_id.into(), dialler, refusals: 0.into() }))
    }

    pub(crate) fn has_refused(&self) -> bool {
        self.refusals.load(Ordering::Relaxed) > 0
    }

    /// Serves until it is dropped, which closes every connection.
    pub(crate) async fn serve(self: Arc<Self>, gateway: Option<Gateway>) -> Infallible {
        let Some(gateway) = gateway.map(Arc::new) else { return std::future::pending().await };
        let mut visits = JoinSet::new();
        loop {
            tokio::select! {
                Some(_) = visits.join_next() => {}
                accepted = gateway.accept(), if visits.len() < CONNECTIONS => match accepted {
                    Ok(client) => {
                        let (egress, gateway) = (self.clone(), gateway.clone());
                        visits.spawn(async move {
                            let carriers = Mutex::default();
                            Visit { egress: &egress, gateway: &gateway, carriers }.serve(client).await;
                        });
                    }
                    Err(error) => {
                        tracing::warn!(correlation_id = self.launch_id, %error, "the proxy could not accept");
                        tokio::time::sleep(ACCEPT_BACK_OFF).await;
                    }
                },
            }
        }
    }

    pub(crate) fn audit(&self, destination: &dyn std::fmt::Display, reason: &str) {
        outrigger_telemetry::metrics().egress_refusal();
        if self.refusals.fetch_add(1, Ordering::Relaxed) < AUDITED {
            let correlation_id = &self.launch_id;
            tracing::info!(target: AUDIT, correlation_id, %destination, reason, "egress-refused");
        }
    }
}

impl Drop for Egress {
    fn drop(&mut self) {
        if let more @ 1.. = self.refusals.get_mut().saturating_sub(AUDITED) {
            let (correlation_id, reason) = (&self.launch_id, format!("{more} more were refused"));
            tracing::info!(target: AUDIT, correlation_id, reason, "egress-refused");
        }
    }
}

/// The process sees a broken connection for itself.
fn note<T>(ended: Result<T, impl std::fmt::Display>) {
    if let Err(error) = ended {
        tracing::debug!(%error, "a proxied connection broke");
    }
}

impl Visit<'_> {
    async fn serve(self, client: TcpStream) {
        note(client.set_nodelay(true));
        let answer =
            service_fn(|request| async { Ok::<_, Infallible>(self.answer(request).await) });
        let mut server = hyper::server::conn::http1::Builder::new();
        let server = server.preserve_header_case(true).half_close(true);
        let served = server.serve_connection(TokioIo::new(client), answer).with_upgrades().await;
        if served.is_ok() {
            self.carriers.into_inner().join_all().await;
        }
        note(served);
    }

    fn carry(&self, carrier: impl Future<Output = ()> + Send + 'static) {
        let mut carriers = self.carriers.lock();
        while carriers.try_join_next().is_some() {}
        carriers.spawn(carrier);
    }

    async fn answer(&self, request: Request<Incoming>) -> Response {
        let Some(destination) = Destination::of(&request) else {
            let text = "This is a proxy. Send CONNECT, or an absolute http:// URL.\n";
            return (StatusCode::BAD_REQUEST, text).into_response();
        };
        let passed = async {
            let route = self.egress.dialler.dial(&destination, self.gateway).await?;
            self.pass(request, route).await.map_err(|error| Fault::Unreachable(error.to_string()))
        };
        match passed.await {
            Ok(response) => response,
            Err(Fault::Refused(reason)) => {
                self.egress.audit(&destination, reason);
                let text = format!("The sandbox refuses {destination}: {reason}.\n");
                (StatusCode::FORBIDDEN, text).into_response()
            }
            Err(Fault::Unreachable(cause)) => {
                let text = format!("{destination} cannot be reached: {cause}.\n");
                (StatusCode::BAD_GATEWAY, text).into_response()
            }
        }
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
        let authority = request.uri().authority().and_then(|it| it.as_str().rsplit('@').next());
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
        headers.extend(
            upstream.into_iter().flat_map(|it| it.login).map(|it| (PROXY_AUTHORIZATION, it)),
        );

        let mut client = hyper::client::conn::http1::Builder::new();
        let (mut sender, connection) =
            client.preserve_header_case(true).handshake(TokioIo::new(stream)).await?;
        self.carry(async { note(connection.with_upgrades().await) });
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
            note(tokio::io::copy_bidirectional(&mut TokioIo::new(near), &mut far).await)
        }
        failed => note(failed),
    }
}
