//! The abstract socket on which a launcher meets the entry that a library has started for it.
//!
//! Anyone can see its name, so each side asks the kernel who the other is. The launcher sends one
//! byte with both ends of the shim's control socket, the program's standard error and the gateway's
//! socket. Then it sends an [`EntryConfig`] as a line of JSON, and closes.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use crate::control::SpawnSpec;
use crate::orphans::Shim;
use crate::system::os_result;

/// Each entry takes only its own kind, so a contained launch cannot be started as a direct one.
#[derive(Serialize, Deserialize)]
pub(crate) enum EntryConfig {
    Direct(Box<SpawnSpec>),
    /// The program's environment, which may hold secrets and so is not in the handoff.
    Wrapper(BTreeMap<String, String>),
}

/// The launcher's end.
pub(crate) struct Rendezvous {
    nonce: String,
    listener: tokio::net::UnixListener,
}

impl Rendezvous {
    pub(crate) fn open() -> io::Result<Self> {
        let mut random = [0; 16];
        File::open("/dev/urandom")?.read_exact(&mut random)?;
        let nonce = format!("{:032x}", u128::from_ne_bytes(random));
        let listener = UnixListener::bind_addr(&address(&nonce)?)?;
        listener.set_nonblocking(true)?;
        Ok(Self { nonce, listener: tokio::net::UnixListener::from_std(listener)? })
    }

    pub(crate) fn nonce(&self) -> &str {
        &self.nonce
    }

    /// Waits for one child of this process, and turns everyone else away.
    pub(crate) async fn accept(self) -> io::Result<(tokio::net::UnixStream, Shim)> {
        loop {
            let (stream, _) = self.listener.accept().await?;
            match peer(&stream).and_then(Shim::below) {
                Ok(shim) => return Ok((stream, shim)),
                Err(error) => {
                    tracing::warn!(%error, "an unknown process asked for a staged launch")
                }
            }
        }
    }
}

/// Connects an entry to its launcher. Fails unless the entry's parent is the one that listens.
pub(crate) fn join(nonce: &str) -> io::Result<UnixStream> {
    let stream = UnixStream::connect_addr(&address(nonce)?)?;
    if Some(peer(&stream)?) != rustix::process::getppid() {
        return Err(io::Error::other("the launcher is not this process's parent"));
    }
    Ok(stream)
}

fn address(nonce: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("outrigger.{nonce}"))
}

/// Fails for another user's process, and for one outside our PID namespace.
fn peer(stream: impl AsFd) -> io::Result<Pid> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut length = size_of_val(&peer) as libc::socklen_t;
    let socket = stream.as_fd().as_raw_fd();
    let value = (&raw mut peer).cast();
    // SAFETY: `value` has room for `length` bytes. The id can be 0, which rustix's type cannot hold.
    os_result(unsafe {
        libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, value, &mut length)
    })?;
    let pid = Pid::from_raw(peer.pid).filter(|_| peer.uid == rustix::process::geteuid().as_raw());
    pid.ok_or_else(|| io::Error::other("the peer is another user's, or in another namespace"))
}
