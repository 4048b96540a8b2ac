//! Connections, made on a process's behalf. A Unix socket's file can lie in any grant, and no mount
//! keeps a process from it, so only those on which the sandbox itself listens may be reached.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, sockopt};
use serde::{Deserialize, Serialize};

use super::calls::SocketCall;
use super::listener::{Listener, Reply};
use super::task::{Last, Task, own_name};
use super::{Broker, errno};

/// Opens the file of a Unix socket.
const SIOCUNIXFILE: libc::Ioctl = 0x89e0;
/// Each takes a descriptor of the keeper's. Past this many, the oldest can no longer be reached.
const OWN_SOCKETS: usize = 512;
/// Calls that wait, each in a thread.
const WAITING: usize = 256;

/// An address inside the sandbox that stands for a service outside it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Redirect {
    pub(crate) from: SocketAddr,
    /// On the sandbox's loopback, where the launcher listens.
    pub(crate) to_port: u16,
}

#[derive(Default)]
pub(super) struct Sockets {
    /// Held open, so that no other file can get the inode of one.
    own: VecDeque<(OwnedFd, (u64, u64))>,
    /// Each thread holds a copy.
    threads: Arc<()>,
}

/// `None` unless it is an IPv4 or IPv6 address.
fn internet_address(bytes: &[u8]) -> Option<SocketAddr> {
    let (family, rest) = bytes.split_first_chunk()?;
    let (port, rest) = rest.split_first_chunk()?;
    let address = match i32::from(u16::from_ne_bytes(*family)) {
        libc::AF_INET => IpAddr::from(*rest.first_chunk::<4>()?),
        libc::AF_INET6 => IpAddr::from(*rest.get(4..)?.first_chunk::<16>()?),
        _ => return None,
    };
    Some((address.to_canonical(), u16::from_be_bytes(*port)).into())
}

/// `None` unless it is a Unix socket's, and names a file.
fn socket_path(bytes: &[u8]) -> Option<&OsStr> {
    let (family, rest) = bytes.split_first_chunk()?;
    let path = rest.split(|byte| *byte == 0).next().filter(|it| !it.is_empty())?;
    (i32::from(u16::from_ne_bytes(*family)) == libc::AF_UNIX).then(|| OsStr::from_bytes(path))
}

fn connect_raw(socket: &OwnedFd, address: &[u8]) -> Result<(), Errno> {
    let length = address.len() as libc::socklen_t;
    // SAFETY: the kernel reads `length` bytes, and needs no alignment.
    match unsafe { libc::connect(socket.as_raw_fd(), address.as_ptr().cast(), length) } {
        0 => Ok(()),
        _ => Err(errno(io::Error::last_os_error())),
    }
}

impl Sockets {
    fn note_listener(&mut self, socket: &OwnedFd) -> Result<(), Errno> {
        if sockopt::socket_domain(socket)? != AddressFamily::UNIX {
            return Ok(());
        }
        // SAFETY: the call takes no pointer.
        let file = match unsafe { libc::ioctl(socket.as_raw_fd(), SIOCUNIXFILE) } {
            // It has no file.
            -1 => return Ok(()),
            // SAFETY: the descriptor is new, and nothing else has it.
            file => unsafe { OwnedFd::from_raw_fd(file) },
        };
        let found = rustix::fs::fstat(&file)?;
        self.own.retain(|(file, _)| rustix::fs::fstat(file).is_ok_and(|it| it.st_nlink > 0));
        self.own.push_front((file, (found.st_dev, found.st_ino)));
        self.own.truncate(OWN_SOCKETS);
        Ok(())
    }

    /// Ends a call with what `work` gives, which may take any time.
    pub(super) fn wait_for(
        &self,
        listener: &Arc<Listener>,
        task: &Task<'_>,
        work: impl FnOnce() -> Result<Reply, Errno> + Send + 'static,
    ) -> Result<Reply, Errno> {
        if Arc::strong_count(&self.threads) > WAITING {
            return Err(Errno::AGAIN);
        }
        let (listener, id, counted) =
            (listener.clone(), task.notification.id, self.threads.clone());
        // It ends with the keeper, if the other side never comes.
        let thread = std::thread::Builder::new().spawn(move || {
            listener.reply(id, work().unwrap_or_else(Reply::Error));
            drop(counted);
        });
        thread.map(|_| Reply::Later).map_err(errno)
    }
}

impl Broker {
    pub(super) fn socket_call(
        &mut self,
        task: &Task<'_>,
        call: SocketCall,
    ) -> Result<Reply, Errno> {
        match call {
            SocketCall::Listen { socket } => {
                self.sockets.note_listener(&task.descriptor(socket)?).map(|()| Reply::Continue)
            }
            SocketCall::Connect { length, .. } if length > size_of::<libc::sockaddr_storage>() => {
                Err(Errno::INVAL)
            }
            SocketCall::Connect { socket, address, length } => {
                self.connect(task, task.descriptor(socket)?, task.read(address, length)?)
            }
            // A datagram socket can send to any named one. These keep messages apart too, and cannot.
            SocketCall::DatagramPair { flags, numbers } => {
                let flags = SocketFlags::from_bits_truncate((flags & !0xf).cast_unsigned());
                let pair = rustix::net::socketpair(
                    AddressFamily::UNIX,
                    SocketType::SEQPACKET,
                    flags,
                    None,
                )?;
                let mut installed = Vec::new();
                for end in <[_; 2]>::from(pair) {
                    let closes_on_exec = flags.contains(SocketFlags::CLOEXEC);
                    installed.extend(
                        task.listener
                            .install(task.notification.id, end, closes_on_exec)?
                            .to_ne_bytes(),
                    );
                }
                task.write(numbers, installed).map(|()| Reply::Done)
            }
        }
    }

    /// Never left to the kernel, since another thread could then swap the socket and the address.
    fn connect(
        &mut self,
        task: &Task<'_>,
        socket: OwnedFd,
        address: Vec<u8>,
    ) -> Result<Reply, Errno> {
        let domain = sockopt::socket_domain(&socket)?;
        let file = socket_path(&address).filter(|_| domain == AddressFamily::UNIX);
        let file = file.map(|path| self.own_socket(task, path)).transpose()?;
        let is_stream = sockopt::socket_type(&socket)? == SocketType::STREAM;
        let wanted = internet_address(&address).filter(|_| is_stream);
        let redirect = self.duties.redirects.iter().find(|it| Some(it.from) == wanted).map(|it| {
            let loopback = match domain {
                AddressFamily::INET => IpAddr::V4(Ipv4Addr::LOCALHOST),
                _ => IpAddr::V6(Ipv6Addr::LOCALHOST),
            };
            SocketAddr::new(loopback, it.to_port)
        });
        let is_outside = |it: &SocketAddr| !it.ip().is_loopback() && !it.ip().is_unspecified();
        if let Some(outside) = wanted.filter(|it| redirect.is_none() && is_outside(it)) {
            self.approvals.notify(format!(
                "The sandbox has no route to {outside}: only programs that use its HTTP proxy get \
                 out. For plain TCP, the user can start the session with `--reach {outside}`."
            ));
        }
        task.confirm()?;
        let may_wait = !rustix::fs::fcntl_getfl(&socket)?.contains(OFlags::NONBLOCK);
        let connect = move || match (&file, redirect) {
            (Some(file), _) => rustix::net::connect(&socket, &SocketAddrUnix::new(own_name(file))?),
            (_, Some(redirect)) => rustix::net::connect(&socket, &redirect),
            _ => connect_raw(&socket, &address),
        };
        // Another thread can make a socket blocking at any time. That stalls only its own sandbox.
        if may_wait {
            return self
                .sockets
                .wait_for(&self.listener, task, move || connect().map(|()| Reply::Done));
        }
        connect().map(|()| Reply::Done)
    }

    fn own_socket(&mut self, task: &Task<'_>, path: &OsStr) -> Result<OwnedFd, Errno> {
        let entry = task.find(libc::AT_FDCWD, Some(path.into()), Last::Followed)?;
        let file = entry.open(OFlags::PATH, Mode::empty())?;
        let found = rustix::fs::fstat(&file)?;
        if self.sockets.own.iter().any(|(_, own)| *own == (found.st_dev, found.st_ino)) {
            return Ok(file);
        }
        if FileType::from_raw_mode(found.st_mode).is_socket() {
            let name = self.protection.rules().name(&entry.path);
            self.approvals.notify(format!(
                "No process of this sandbox listens on the socket `{name}`, and the host's sockets are out of its reach."
            ));
        }
        // As for a socket that a dead server has left, so that a new one replaces it.
        Err(Errno::CONNREFUSED)
    }
}
