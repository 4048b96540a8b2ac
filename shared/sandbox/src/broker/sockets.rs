//! Makes connections on a process's behalf. A Unix socket's file can lie in any grant, and no mount
//! keeps a process from it, so only those on which the sandbox itself listens may be reached.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, sockopt};

use super::calls::SocketCall;
use super::listener::{Listener, Reply};
use super::task::{LastComponent, Task, proc_path};
use super::{Broker, errno};
use crate::system::os_result;

/// Opens the file of a Unix socket.
const SIOCUNIXFILE: libc::Ioctl = 0x89e0;
/// Each listening socket costs the broker a descriptor. Past this many, the oldest can no longer be
/// reached.
const MAX_LISTENERS: usize = 512;
/// Each blocking call costs a thread.
const MAX_WAITING_CALLS: usize = 256;

#[derive(Default)]
pub(super) struct Sockets {
    /// The files of the sandbox's listening sockets, held open so that no inode can be reused.
    own: VecDeque<(OwnedFd, (u64, u64))>,
    /// Each waiting thread holds a clone, so the reference count counts them.
    threads: Arc<()>,
}

/// Parses a `sockaddr`, if it is an IPv4 or IPv6 one.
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

/// Parses a `sockaddr`, if it is a Unix one that names a file.
fn socket_path(bytes: &[u8]) -> Option<&OsStr> {
    let (family, rest) = bytes.split_first_chunk()?;
    let path = rest.split(|byte| *byte == 0).next().filter(|path| !path.is_empty())?;
    (i32::from(u16::from_ne_bytes(*family)) == libc::AF_UNIX).then(|| OsStr::from_bytes(path))
}

fn connect_raw(socket: &OwnedFd, address: &[u8]) -> Result<(), Errno> {
    let length = address.len() as libc::socklen_t;
    // SAFETY: the kernel reads `length` bytes, and needs no alignment.
    let result = unsafe { libc::connect(socket.as_raw_fd(), address.as_ptr().cast(), length) };
    os_result(result).map(drop).map_err(errno)
}

impl Sockets {
    fn note_listener(&mut self, socket: &OwnedFd) -> Result<(), Errno> {
        if sockopt::socket_domain(socket)? != AddressFamily::UNIX {
            return Ok(());
        }
        // SAFETY: the call takes no pointer.
        let file = match unsafe { libc::ioctl(socket.as_raw_fd(), SIOCUNIXFILE) } {
            // The socket is abstract or unbound, and so has no file.
            -1 => return Ok(()),
            // SAFETY: the descriptor is new, and nothing else has it.
            file => unsafe { OwnedFd::from_raw_fd(file) },
        };
        let found = rustix::fs::fstat(&file)?;
        self.own.retain(|(file, _)| rustix::fs::fstat(file).is_ok_and(|stat| stat.st_nlink > 0));
        self.own.push_front((file, (found.st_dev, found.st_ino)));
        self.own.truncate(MAX_LISTENERS);
        Ok(())
    }

    /// Runs `work`, which may block for any time, on a new thread, and replies with its result.
    pub(super) fn reply_from_thread(
        &self,
        listener: &Arc<Listener>,
        task: &Task<'_>,
        work: impl FnOnce() -> Result<Reply, Errno> + Send + 'static,
    ) -> Result<Reply, Errno> {
        if Arc::strong_count(&self.threads) > MAX_WAITING_CALLS {
            return Err(Errno::AGAIN);
        }
        let listener = listener.clone();
        let id = task.notification.id;
        let counted = self.threads.clone();
        // If the other side never comes, the thread ends with the process.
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
            // A datagram socket can send to any named one, so `SEQPACKET` stands in for it.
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

    /// The kernel never gets the call, since another thread could swap the socket and the address.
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
        let redirect =
            self.config.redirects.iter().find(|redirect| Some(redirect.from) == wanted).map(
                |redirect| {
                    let loopback = match domain {
                        AddressFamily::INET => IpAddr::V4(Ipv4Addr::LOCALHOST),
                        _ => IpAddr::V6(Ipv6Addr::LOCALHOST),
                    };
                    SocketAddr::new(loopback, redirect.to_port)
                },
            );
        let is_outside = |to: &SocketAddr| !to.ip().is_loopback() && !to.ip().is_unspecified();
        if let Some(outside) = wanted.filter(|to| redirect.is_none() && is_outside(to)) {
            self.approvals.notify(format!(
                "The sandbox has no route to {outside}: only programs that use its HTTP proxy get \
                 out. For plain TCP, the user can start the session with `--reach {outside}`."
            ));
        }
        task.check_still_waiting()?;
        let may_wait = !rustix::fs::fcntl_getfl(&socket)?.contains(OFlags::NONBLOCK);
        let connect = move || match (&file, redirect) {
            (Some(file), _) => {
                rustix::net::connect(&socket, &SocketAddrUnix::new(proc_path(file))?)
            }
            (_, Some(redirect)) => rustix::net::connect(&socket, &redirect),
            _ => connect_raw(&socket, &address),
        };
        // Another thread can make a socket blocking at any time. That stalls only its own sandbox.
        if may_wait {
            return self
                .sockets
                .reply_from_thread(&self.listener, task, move || connect().map(|()| Reply::Done));
        }
        connect().map(|()| Reply::Done)
    }

    fn own_socket(&mut self, task: &Task<'_>, path: &OsStr) -> Result<OwnedFd, Errno> {
        let entry = task.find(libc::AT_FDCWD, Some(path.into()), LastComponent::Followed)?;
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
        // This is the error for a dead server's socket, so a new server will replace the file.
        Err(Errno::CONNREFUSED)
    }
}
