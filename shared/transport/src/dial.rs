//! Making one connection: by whichever way works first, and only to the machine that was meant.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use outrigger_wire::v1::peer_service_client::PeerServiceClient;
use outrigger_wire::v1::{ExtendRequest, MachineRole, TunnelTarget};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::channel::HANDSHAKE_TIMEOUT;
use crate::guarded::Guarded;
use crate::standing::{Shown, Standing};
use crate::tunnel::{self, Io};
use crate::{Certificate, Channel, DialTarget, Keyring, Revocations, Service};

/// How long a way has to itself, before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(300);
/// TLS requires a server name, but a peer is identified only by its certificate's URI.
const SERVER_NAME: &str = "outrigger";

pub(crate) type Connection = Guarded<TlsStream<Box<dyn Io>>>;

/// The identity with which connections are made. It is cheap to clone.
#[derive(Clone)]
pub enum Dialer {
    /// An identity of a mesh, which refuses revoked machines if it has their list.
    Member(Arc<Keyring>, Option<Arc<Revocations>>),
    /// Settings that never change, such as those for enrolment.
    Fixed(Arc<ClientConfig>),
}

/// What a channel leads to.
#[derive(Clone)]
pub struct Destination {
    /// `None` for whichever node of the mesh answers.
    pub machine_id: Option<String>,
    pub service: Service,
}

/// What a connection reached, and how.
#[derive(Clone, Debug)]
pub struct Reached {
    pub certificate: Certificate,
    /// The id of the hub that it goes through.
    pub hub_id: Option<String>,
    shown: Arc<Shown>,
}

impl Dialer {
    /// Returns a channel to whichever node of the mesh is at `address`.
    pub fn node_at(&self, address: &str) -> Channel {
        let way = DialTarget::Direct(address.into());
        let anyone = Destination { machine_id: None, service: Service::Executor };
        Channel::dial(self.clone(), anyone, move || Ok(vec![way.clone()]))
    }

    pub(crate) fn tls(&self) -> Arc<ClientConfig> {
        match self {
            Self::Member(keyring, _) => keyring.current().client.clone(),
            Self::Fixed(tls) => tls.clone(),
        }
    }

    pub(crate) fn revocations(&self) -> Option<&Arc<Revocations>> {
        match self {
            Self::Member(_, revocations) => revocations.as_ref(),
            Self::Fixed(_) => None,
        }
    }

    pub(crate) async fn connect(
        &self,
        to: &Destination,
        ways: Vec<DialTarget>,
    ) -> io::Result<(Connection, Reached)> {
        let mut waiting = ways.into_iter();
        let mut trying = FuturesUnordered::new();
        let mut faults = Vec::new();
        loop {
            trying.extend(waiting.next().map(|way| self.attempt(to, way).boxed()));
            tokio::select! {
                tried = trying.next() => match tried {
                    Some(Ok(connected)) => return Ok(connected),
                    Some(Err(fault)) => faults.push(fault),
                    None if faults.is_empty() => return Err(io::Error::other("it has announced no address")),
                    None => return Err(io::Error::other(faults.join("; "))),
                },
                () = tokio::time::sleep(HEAD_START), if waiting.len() > 0 => {}
            }
        }
    }

    async fn attempt(
        &self,
        to: &Destination,
        way: DialTarget,
    ) -> Result<(Connection, Reached), String> {
        let connected = async {
            let (stream, hub_id): (Box<dyn Io>, _) = match &way {
                DialTarget::Direct(address) => {
                    let socket = TcpStream::connect(address).await?;
                    socket.set_nodelay(true)?;
                    (Box::new(socket), None)
                }
                DialTarget::Hub(address) => {
                    let hub = self.node_at(address);
                    let machine_id = to.machine_id.clone().unwrap_or_default();
                    let target = TunnelTarget { machine_id, service: to.service.name().into() };
                    let stream = tunnel::dial(hub.clone(), target).await?;
                    (stream, hub.reached().map(|hub| hub.certificate.identity.machine_id))
                }
            };
            let name = ServerName::try_from(SERVER_NAME).map_err(io::Error::other)?;
            let stream = TlsConnector::from(self.tls()).connect(name, stream).await?;
            let standing = Standing::of(stream.get_ref().1)
                .ok_or_else(|| io::Error::other("the server's certificate has no identity"))?;
            let shown = standing.shown();
            self.accept(to, &shown.certificate)?;
            let lapse = self.watch(to.service, way.clone(), standing.clone());
            let reached = Reached { certificate: shown.certificate.clone(), hub_id, shown };
            io::Result::Ok((Guarded::new(stream, Some(standing), lapse), reached))
        };
        let connected = tokio::time::timeout(HANDSHAKE_TIMEOUT, connected).await;
        connected.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())).map_err(
            |error| match &way {
                DialTarget::Direct(address) => format!("{address}: {error}"),
                DialTarget::Hub(address) => format!("through {address}: {error}"),
            },
        )
    }

    /// Returns the work that extends a new connection, and ends when that must.
    fn watch(
        &self,
        service: Service,
        way: DialTarget,
        standing: Arc<Standing>,
    ) -> Option<BoxFuture<'static, &'static str>> {
        let Self::Member(keyring, revocations) = self else { return None };
        let machine_id = Some(standing.shown().certificate.identity.machine_id.clone());
        let (dialer, id) = (self.clone(), standing.id);
        let extend = move || {
            let (to, way) = (Destination { machine_id: machine_id.clone(), service }, way.clone());
            let channel = Channel::dial(dialer.clone(), to, move || Ok(vec![way.clone()]));
            async move {
                let request = ExtendRequest { connection: id.to_vec().into() };
                PeerServiceClient::new(channel.clone()).extend(request).await.ok()?;
                Some(channel.reached()?.shown)
            }
        };
        let extending = standing.clone().keep_extended(keyring.clone(), extend);
        let lapse = standing.lapse(keyring.clone(), revocations.clone());
        let either = async move {
            tokio::select! {
                reason = lapse => reason,
                never = extending => never,
            }
        };
        Some(either.boxed())
    }

    /// Checks the peer's identity before any request is sent. The handshake has checked the
    /// signatures.
    fn accept(&self, to: &Destination, shown: &Certificate) -> io::Result<()> {
        let peer = &shown.identity;
        let is_foreign = matches!(self, Self::Member(own, _) if own.current().certificate.identity.mesh != peer.mesh);
        let fault = if is_foreign || to.machine_id.as_ref().is_some_and(|id| *id != peer.machine_id)
        {
            "another machine answered"
        } else if !shown.is_current() {
            // The handshake counts whole seconds.
            "its certificate has ended"
        } else if peer.role == MachineRole::Client {
            "a client answered, which may host nothing"
        } else if self.revocations().is_some_and(|list| list.has(&peer.machine_id)) {
            "a revoked machine answered"
        } else {
            return Ok(());
        };
        Err(io::Error::other(fault))
    }
}
