//! The ways into and out of a sandbox that has a network of its own: sockets that are made inside,
//! and used outside.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use outrigger_trust::Destination;
use parking_lot::Mutex;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use crate::backend::interior::PROXY_PORT;
use crate::control::{receive_any_descriptors, receive_descriptors, send_descriptors};

/// Holds the proxy's URL in a process that has one of ours.
pub const PROXY_VARIABLE: &str = "OUTRIGGER_PROXY";
pub(crate) const STANDARD_PROXY_VARIABLES: [&str; 4] =
    ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"];
/// On an old kernel the program can stop its shim, so a read from the shim needs a timeout.
const SHIM_TIMEOUT: Duration = Duration::from_secs(5);

/// The launcher's end. Whoever has it serves the process's proxy.
pub struct Gateway {
    /// Each listener has the service that it stands for, or `None` for the proxy.
    listeners: Vec<(TcpListener, Option<Destination>)>,
    shim: Arc<Mutex<UnixStream>>,
}

/// A connection from inside the sandbox.
pub struct GatewayConnection {
    pub stream: TcpStream,
    /// The service of [`crate::Launch::reach`] that it is for. `None` means the proxy.
    pub service: Option<Destination>,
}

/// The service behind each gateway port, in the order of the ports. `None` is the proxy.
pub(crate) type GatewayPorts = Vec<Option<Destination>>;

impl Gateway {
    /// Call it once the shim has started the program.
    pub(crate) fn receive(shim: UnixStream, exits: GatewayPorts) -> io::Result<Self> {
        shim.set_read_timeout(Some(SHIM_TIMEOUT))?;
        let mut listeners = Vec::new();
        for service in exits {
            for listener in receive_any_descriptors(&shim)? {
                let listener = std::net::TcpListener::from(listener);
                listener.set_nonblocking(true)?;
                listeners.push((TcpListener::from_std(listener)?, service.clone()));
            }
        }
        Ok(Self { listeners, shim: Arc::new(shim.into()) })
    }

    /// Waits for ever if the process has no network.
    pub async fn accept(&self) -> io::Result<GatewayConnection> {
        std::future::poll_fn(|context| {
            for (listener, service) in &self.listeners {
                if let Poll::Ready(accepted) = listener.poll_accept(context) {
                    return Poll::Ready(accepted.map(|(stream, _)| GatewayConnection {
                        stream,
                        service: service.clone(),
                    }));
                }
            }
            Poll::Pending
        })
        .await
    }

    /// Connects to a server that runs inside the sandbox.
    pub async fn connect_inside(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let is_ours = |listener: &TcpListener| {
            listener.local_addr().is_ok_and(|local| local.port() == address.port())
        };
        if self.listeners.iter().any(|(listener, _)| is_ours(listener)) {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        let shim = self.shim.clone();
        let ask = move || {
            let mut shim = shim.lock();
            shim.write_all(&[address.is_ipv6().into()])?;
            receive_descriptors(&*shim)
        };
        let [socket] = tokio::task::spawn_blocking(ask).await??;
        TcpSocket::from_std_stream(socket.into()).connect(address).await
    }
}

/// Runs in the shim. Binds `exits` ports, and sends their listeners to the launcher.
pub(crate) fn open(launcher: &UnixStream, exits: u16) -> io::Result<()> {
    for port in PROXY_PORT..PROXY_PORT + exits {
        let mut listeners =
            vec![OwnedFd::from(std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port))?)];
        // A kernel may have no IPv6.
        listeners
            .extend(std::net::TcpListener::bind((Ipv6Addr::LOCALHOST, port)).map(OwnedFd::from));
        send_descriptors(launcher, &listeners)?;
    }
    Ok(())
}

/// Runs in the shim. Sends the launcher a new socket for each byte that it writes.
pub(crate) fn serve(mut launcher: UnixStream) -> io::Result<()> {
    let mut is_ipv6 = [0];
    while launcher.read(&mut is_ipv6)? > 0 {
        let family = if is_ipv6 == [0] { AddressFamily::INET } else { AddressFamily::INET6 };
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        match rustix::net::socket_with(family, SocketType::STREAM, flags, None) {
            Ok(socket) => send_descriptors(&launcher, &[socket])?,
            Err(_) => launcher.write_all(&[0])?,
        }
    }
    Ok(())
}
