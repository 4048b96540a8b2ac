//! `restartable.py`, on a port that stays the test's own while the server is down.

use tokio::net::TcpSocket;

use crate::support::*;

/// A loopback port that refuses connections, until a server with `SO_REUSEADDR` listens on it.
pub(super) fn reserve_port() -> (TcpSocket, u16) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = socket.local_addr().unwrap().port();
    (socket, port)
}

pub(super) struct Restartable {
    pub(super) url: String,
    process: Option<Running>,
    transport: &'static str,
    port: u16,
    _reservation: TcpSocket,
    journal: tempfile::NamedTempFile,
}

impl Restartable {
    pub(super) fn new(transport: &'static str) -> Self {
        let (_reservation, port) = reserve_port();
        let journal = tempfile::NamedTempFile::new().unwrap();
        let mut server =
            Self { url: String::new(), process: None, transport, port, _reservation, journal };
        server.restart();
        server
    }

    pub(super) fn kill(&mut self) {
        self.process = None;
    }

    pub(super) fn restart(&mut self) {
        self.kill();
        let (port, journal) = (self.port.to_string(), self.journal.path().to_str().unwrap());
        let (process, url) = listening("restartable.py", &[self.transport, &port, journal]);
        self.process = Some(process);
        self.url = url;
    }

    /// What follows `start` in each line of the journal that begins with it.
    pub(super) fn noted(&self, start: &str) -> Vec<String> {
        let journal = std::fs::read_to_string(self.journal.path()).unwrap();
        journal.lines().filter_map(|line| Some(line.strip_prefix(start)?.trim().into())).collect()
    }

    pub(super) fn wait_for_streams(&self, count: usize) {
        eventually("the GET stream is open", || self.noted("GET").len() >= count);
    }
}
