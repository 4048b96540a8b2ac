//! A TCP listener that times out and caps connections that have not authenticated. Internal.
//!
//! Such a connection waits in a lobby. When that is full, a new one evicts one that has had its
//! chance, so that idle connections cannot keep an honest client out.

mod connection;
mod lobby;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::connect_info::Connected;
use axum::serve::IncomingStream;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};

pub use self::connection::Connection;
pub use self::lobby::Admission;
use self::lobby::Lobby;

/// A failed `accept` usually means that descriptors have run out.
const ACCEPT_BACK_OFF: Duration = Duration::from_millis(100);

pub struct Listener {
    socket: TcpListener,
    lobby: Arc<Lobby>,
    /// A connection that waits for room in the lobby. It is kept here so that `accept` can be
    /// cancelled.
    next: Option<(TcpStream, SocketAddr)>,
}

impl Listener {
    /// Its lobby takes an eighth of the process's descriptors, and 4,096 at the most.
    pub fn new(socket: TcpListener) -> Self {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let capacity = (descriptors / 8).clamp(8, 4096) as usize;
        Self { socket, lobby: Arc::new(Lobby::new(capacity)), next: None }
    }

    pub async fn accept(&mut self) -> (Connection, SocketAddr) {
        loop {
            if self.next.is_some() {
                self.lobby.make_room().await;
            }
            if let Some((stream, from)) = self.next.take() {
                return (Connection::new(stream, &self.lobby, from.ip()), from);
            }
            match self.socket.accept().await {
                Ok(accepted) => {
                    self.next = accepted.0.set_nodelay(true).is_ok().then_some(accepted)
                }
                Err(error) => {
                    tracing::warn!(%error, "a connection could not be accepted");
                    tokio::time::sleep(ACCEPT_BACK_OFF).await;
                }
            }
        }
    }
}

impl axum::serve::Listener for Listener {
    type Io = Connection;
    type Addr = SocketAddr;

    fn accept(&mut self) -> impl Future<Output = (Connection, SocketAddr)> + Send {
        Self::accept(self)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}

impl Connected<IncomingStream<'_, Listener>> for Admission {
    fn connect_info(stream: IncomingStream<'_, Listener>) -> Self {
        stream.io().admission()
    }
}
