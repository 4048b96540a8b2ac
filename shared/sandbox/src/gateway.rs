//! The way out of a sandbox that has no network: sockets that are made inside, and used outside.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use crate::control::{receive_descriptors, send_descriptors};

/// Holds the proxy's URL in a process that has one of ours.
pub const PROXY_VARIABLE: &str = "OUTRIGGER_PROXY";
/// The variables that programs look for a proxy in.
pub(crate) const USUAL_VARIABLES: [&str; 4] =
    ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"];
/// Above the ports that Linux hands out, on a loopback that is the sandbox's own.
pub(crate) const PORT: u16 = 61080;
/// On an old kernel the program can stop its shim.
const PATIENCE: Duration = Duration::from_secs(5);

/// The launcher's end. Whoever has it serves the process's proxy.
pub struct Gateway {
    listener: TcpListener,
    shim: Arc<Mutex<UnixStream>>,
}

impl Gateway {
    /// Call it once the shim has started the program.
    pub(crate) fn receive(shim: UnixStream) -> io::Result<Self> {
        shim.set_read_timeout(Some(PATIENCE))?;
        let [listener] = receive_descriptors(&shim)?;
        let listener = std::net::TcpListener::from(listener);
        listener.set_nonblocking(true)?;
        Ok(Self { listener: TcpListener::from_std(listener)?, shim: Arc::new(shim.into()) })
    }

    /// The process's next connection to its proxy.
    pub async fn accept(&self) -> io::Result<TcpStream> {
        Ok(self.listener.accept().await?.0)
    }

    /// Connects to a server that runs inside the sandbox.
    pub async fn connect_inside(&self, address: SocketAddr) -> io::Result<TcpStream> {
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

/// The shim's end: hands the listener out.
pub(crate) fn open(launcher: &UnixStream) -> io::Result<()> {
    send_descriptors(launcher, [std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, PORT))?.into()])
}

/// The shim's end: hands out a socket for each byte, until the launcher has gone.
pub(crate) fn serve(mut launcher: UnixStream) -> io::Result<()> {
    let mut is_ipv6 = [0];
    while launcher.read(&mut is_ipv6)? > 0 {
        let family = if is_ipv6 == [0] { AddressFamily::INET } else { AddressFamily::INET6 };
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        match rustix::net::socket_with(family, SocketType::STREAM, flags, None) {
            Ok(socket) => send_descriptors(&launcher, [socket])?,
            Err(_) => launcher.write_all(&[0])?,
        }
    }
    Ok(())
}
