//! A contained process's only ways out: an HTTP and CONNECT proxy, and the services that it may reach.

mod approvals;
mod credentials;
mod dial;
mod intercept;
mod proxy;
mod tasks;

use std::collections::HashSet;
use std::convert::Infallible;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use http::header::PROXY_AUTHORIZATION;
use outrigger_catalog::Secrets;
use outrigger_sandbox::{Failure, Gateway, GatewayConnection, Launch};
use outrigger_telemetry::log::AUDIT;
use outrigger_trust::{AddressClass, Destination, Trust};
use outrigger_wire::{Code, limits};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

pub(crate) use self::approvals::{Approvals, ProjectApprovals};
use self::credentials::Credentials;
use self::dial::{DialError, Dialler, Refusal, Route};
use self::intercept::Interception;

/// Further connections wait until one has closed.
const MAX_CONNECTIONS: usize = 256;
/// After this many, one process's refusals are only counted, so that it cannot flush the log.
const MAX_AUDITED: usize = 1000;
/// A tool call's result names at most this many refusals.
const MAX_NOTICES: usize = 8;
/// The size limit of an upstream proxy's answer to `CONNECT`.
const HEAD_BYTES: usize = 16 << 10;
const ACCEPT_BACK_OFF: Duration = Duration::from_millis(100);

/// One launch's proxy.
pub(crate) struct Egress {
    launch_id: String,
    dialler: Dialler,
    credentials: Option<Credentials>,
    approvals: Approvals,
    refusals: AtomicUsize,
    /// The destinations whose refusal has been reported since the last tool call ended.
    noticed: Mutex<HashSet<Destination>>,
}

/// Parses the requested services. Fails unless the profiles allow each, or would ask about it.
pub(crate) fn check_reach(written: &[String], trust: &Trust) -> Result<Vec<Destination>, Failure> {
    let check = |text: &String| {
        let invalid = |form| {
            Failure::new(Code::InvalidRequest, format!("Its `reach` is malformed: {form}."), text)
        };
        let service: Destination = text.parse().map_err(invalid)?;
        let Destination { host, port } = &service;
        let classes = service
            .literal_class()
            .map_or(vec![AddressClass::Public, AddressClass::Private], |class| vec![class]);
        if classes
            .into_iter()
            .any(|class| trust.allows(host, *port, class) || trust.may_approve(host, *port, class))
        {
            return Ok(service);
        }
        let advice = format!(
            "Its trust profiles there do not let it reach {service}. Each that limits the network \
             must list it in `allowed-hosts`, or have `unlisted-hosts: ask`. A ceiling must list a \
             private address, and a link-local one is always refused."
        );
        Err(Failure::new(Code::Unauthorized, advice, text))
    };
    if written.len() > limits::REACH {
        return Err(Failure::new(
            Code::LimitExceeded,
            "It may reach at most 16 services.",
            written.len(),
        ));
    }
    written.iter().map(check).collect()
}

impl Egress {
    /// Gives `launch` a placeholder for each credential, so call it once the rest of its `env` is
    /// set. Blocks on the disk.
    pub(crate) fn new(
        launch: &mut Launch,
        trust: Trust,
        secrets: &Secrets,
        approvals: Approvals,
    ) -> Result<Arc<Self>, Failure> {
        let launch_id = launch.id.clone();
        let credentials = Credentials::load(launch, &trust, secrets)?;
        let dialler = Dialler::new(trust, secrets)?;
        Ok(Arc::new(Self {
            launch_id,
            dialler,
            credentials,
            approvals,
            refusals: 0.into(),
            noticed: Mutex::default(),
        }))
    }

    /// Forgets the refusals of the tool call that has just ended.
    pub(crate) fn settle(&self) {
        self.approvals.settle();
        self.noticed.lock().clear();
    }

    async fn dial(&self, to: &Destination) -> Result<Route, DialError> {
        if self.approvals.node_service.as_ref() == Some(to) {
            let stream = dial::connect((Ipv4Addr::LOCALHOST, to.port)).await?;
            return Ok(Route { stream, upstream: None });
        }
        let dialled =
            self.dialler.dial(to, |is_private| self.approvals.approve(to, is_private)).await;
        if let Err(DialError::Refused(refusal)) = &dialled {
            self.audit(to, refusal.reason());
            self.notify(to, &format!("{}.{}", refusal.reason(), remedy(*refusal, to)));
        }
        dialled
    }

    /// Returns the launch's credentials, if one of them is for `to`.
    fn credentials_for(&self, to: &Destination) -> Option<&Credentials> {
        self.credentials.as_ref().filter(|credentials| credentials.covers(to))
    }

    /// Reports a refusal to the session, since most programs show nothing of a proxy's answer.
    fn notify(&self, to: &Destination, explanation: &str) {
        let mut noticed = self.noticed.lock();
        if noticed.len() >= MAX_NOTICES || !noticed.insert(to.clone()) {
            return;
        }
        self.approvals.attendant.notify(format!("The sandbox refused {to}: {explanation}"), false);
    }

    pub(crate) fn has_refused(&self) -> bool {
        self.refusals.load(Ordering::Relaxed) > 0
    }

    /// Serves until it is dropped, which closes every connection.
    pub(crate) async fn serve(self: Arc<Self>, gateway: Option<Arc<Gateway>>) -> Infallible {
        let Some(gateway) = gateway else { return std::future::pending().await };
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                Some(_) = connections.join_next() => {}
                accepted = gateway.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                    Ok(connection) => {
                        let egress = self.clone();
                        let gateway = gateway.clone();
                        connections.spawn(async move { log_broken(egress.serve_connection(connection, &gateway).await) });
                    }
                    Err(error) => {
                        tracing::warn!(correlation_id = self.launch_id, %error, "the proxy could not accept");
                        tokio::time::sleep(ACCEPT_BACK_OFF).await;
                    }
                },
            }
        }
    }

    async fn serve_connection(
        &self,
        GatewayConnection { stream, service }: GatewayConnection,
        gateway: &Gateway,
    ) -> io::Result<()> {
        stream.set_nodelay(true)?;
        if let Some(service) = service {
            return self.carry_service(stream, &service).await;
        }
        proxy::serve(self, gateway, stream).await
    }

    async fn carry_service(&self, mut near: TcpStream, service: &Destination) -> io::Result<()> {
        let far = match self.dial(service).await {
            Ok(route) => match self.credentials_for(service) {
                Some(credentials) => {
                    let to = service.clone();
                    return Interception { egress: self, credentials, to, route }.serve(near).await;
                }
                None => tunnel(route, service).await,
            },
            Err(DialError::Unreachable(cause)) => Err(io::Error::other(cause)),
            Err(DialError::Refused(_)) => return Ok(()),
        };
        // The process has its connection already, and would see no more than its end.
        let mut far = far.inspect_err(|error| {
            let mut noticed = self.noticed.lock();
            if noticed.insert(service.clone()) {
                self.approvals.attendant.notify(
                    format!("{service} cannot be reached from the sandbox's machine: {error}."),
                    false,
                );
            }
        })?;
        carry(&mut near, &mut far).await
    }

    pub(crate) fn audit(&self, destination: &dyn std::fmt::Display, reason: &str) {
        outrigger_telemetry::metrics().egress_refusal();
        if self.refusals.fetch_add(1, Ordering::Relaxed) < MAX_AUDITED {
            let correlation_id = &self.launch_id;
            tracing::info!(target: AUDIT, correlation_id, %destination, reason, "egress-refused");
        }
    }
}

impl Drop for Egress {
    fn drop(&mut self) {
        if let more @ 1.. = self.refusals.get_mut().saturating_sub(MAX_AUDITED) {
            let correlation_id = &self.launch_id;
            let reason = format!("{more} more were refused");
            tracing::info!(target: AUDIT, correlation_id, reason, "egress-refused");
        }
    }
}

fn remedy(refusal: Refusal, to: &Destination) -> String {
    match refusal {
        Refusal::NotApproved => format!(
            " The user can approve it in an attached session, or start one with `--reach {to}`; \
             `--yes` approves only public hosts."
        ),
        Refusal::Unlisted => " The user can add it there.".into(),
        Refusal::Class => String::new(),
    }
}

/// Only logs the error, since the process sees a broken connection for itself.
fn log_broken<T>(ended: Result<T, impl std::fmt::Display>) {
    if let Err(error) = ended {
        tracing::debug!(%error, "a proxied connection broke");
    }
}

/// Opens a plain connection to `to`, through the upstream proxy if the route leads to one.
async fn tunnel(Route { mut stream, upstream }: Route, to: &Destination) -> io::Result<TcpStream> {
    let Some(upstream) = upstream else { return Ok(stream) };
    let login = upstream.login.iter().flat_map(|value| value.to_str());
    let login: String = login.map(|value| format!("{PROXY_AUTHORIZATION}: {value}\r\n")).collect();
    stream
        .write_all(format!("CONNECT {to} HTTP/1.1\r\nhost: {to}\r\n{login}\r\n").as_bytes())
        .await?;
    // The answer is read a byte at a time, since the service may speak first.
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") && head.len() < HEAD_BYTES {
        head.push(stream.read_u8().await?);
    }
    let is_open =
        head.split(|byte| *byte == b' ').nth(1).is_some_and(|status| status.starts_with(b"2"));
    if is_open { Ok(stream) } else { Err(io::Error::other("the upstream proxy refused it")) }
}

/// Joins a process's connection to the one that was made for it. Most bytes are downloads.
async fn carry(
    mut near: impl AsyncRead + AsyncWrite + Unpin,
    mut far: impl AsyncRead + AsyncWrite + Unpin,
) -> io::Result<()> {
    tokio::io::copy_bidirectional_with_sizes(&mut near, &mut far, 32 << 10, 128 << 10)
        .await
        .map(drop)
}
