//! The system calls that go to the broker: the filter that stops them, and their arguments.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use libc::{AT_FDCWD, AT_REMOVEDIR, AT_SYMLINK_NOFOLLOW, O_CREAT, O_RDWR, O_TRUNC, O_WRONLY};
use seccompiler::SeccompCmpOp::MaskedEq;
use seccompiler::{BackendError, BpfProgram, SeccompAction, SeccompFilter};

use super::listener::Notification;
use crate::backend::interior::BrokerConfig;
use crate::seccomp::{SOCKET_TYPE, when};

const FCHMODAT2: i64 = 452;
/// An `open` with any of these flags can change something.
pub(super) const WRITE_FLAGS: [i32; 4] = [O_WRONLY, O_RDWR, O_CREAT, O_TRUNC];

/// A path argument.
#[derive(Clone, Copy)]
pub(super) struct PathArg {
    /// The descriptor that a relative path starts from.
    pub(super) directory: i32,
    /// The path's address in the caller's memory. 0 stands for the descriptor's own file.
    pub(super) path: u64,
}

pub(super) enum Call {
    File(FileCall),
    Socket(SocketCall),
}

#[derive(Clone, Copy)]
pub(super) enum FileCall {
    Open {
        at: PathArg,
        flags: i32,
        mode: u32,
    },
    MakeDirectory {
        at: PathArg,
        mode: u32,
    },
    MakeNode {
        at: PathArg,
        mode: u32,
    },
    Symlink {
        at: PathArg,
        target: u64,
    },
    HardLink {
        at: PathArg,
        source: PathArg,
        flags: i32,
    },
    Rename {
        at: PathArg,
        source: PathArg,
        flags: u32,
    },
    Remove {
        at: PathArg,
        flags: i32,
    },
    Truncate {
        at: PathArg,
        length: u64,
    },
    /// `mode` is set only for a `chmod`.
    Metadata {
        at: PathArg,
        flags: i32,
        mode: Option<u32>,
    },
}

#[derive(Clone, Copy)]
pub(super) enum SocketCall {
    Connect { socket: i32, address: u64, length: usize },
    Listen { socket: i32 },
    DatagramPair { flags: i32, numbers: u64 },
}

impl Call {
    /// Returns `None` for `openat2`, whose callers all fall back on `openat`.
    pub(super) fn of(notification: &Notification) -> Option<Self> {
        let number = notification.data.nr.into();
        let arguments = notification.data.args;
        let socket = SocketCall::decode(number, arguments).map(Self::Socket);
        socket.or_else(|| FileCall::decode(number, arguments).map(Self::File))
    }
}

impl SocketCall {
    fn decode(number: i64, [a, b, c, d, ..]: [u64; 6]) -> Option<Self> {
        Some(match number {
            libc::SYS_connect => {
                Self::Connect { socket: a as i32, address: b, length: c as u32 as usize }
            }
            libc::SYS_listen => Self::Listen { socket: a as i32 },
            libc::SYS_socketpair => Self::DatagramPair { flags: b as i32, numbers: d },
            _ => return None,
        })
    }
}

impl FileCall {
    fn decode(number: i64, arguments: [u64; 6]) -> Option<Self> {
        let [a, b, c, d, e, _] = arguments;
        let from = |directory: u64, path| PathArg { directory: directory as i32, path };
        let other_metadata = |at, flags| Self::Metadata { at, flags, mode: None };
        let at = from(a, b);
        let plain = PathArg { directory: AT_FDCWD, path: a };
        Some(match number {
            libc::SYS_openat => Self::Open { at, flags: c as i32, mode: d as u32 },
            libc::SYS_mkdirat => Self::MakeDirectory { at, mode: c as u32 },
            libc::SYS_mknodat => Self::MakeNode { at, mode: c as u32 },
            libc::SYS_symlinkat => Self::Symlink { at: from(b, c), target: a },
            libc::SYS_linkat => Self::HardLink { at: from(c, d), source: at, flags: e as i32 },
            libc::SYS_renameat => Self::Rename { at: from(c, d), source: at, flags: 0 },
            libc::SYS_renameat2 => Self::Rename { at: from(c, d), source: at, flags: e as u32 },
            libc::SYS_unlinkat => Self::Remove { at, flags: c as i32 },
            libc::SYS_truncate => Self::Truncate { at: plain, length: b },
            libc::SYS_fchmodat => Self::Metadata { at, flags: 0, mode: Some(c as u32) },
            FCHMODAT2 => Self::Metadata { at, flags: d as i32, mode: Some(c as u32) },
            libc::SYS_fchmod => Self::Metadata { at: from(a, 0), flags: 0, mode: Some(b as u32) },
            libc::SYS_utimensat => other_metadata(at, d as i32),
            libc::SYS_fchownat => other_metadata(at, e as i32),
            libc::SYS_setxattr => other_metadata(plain, 0),
            libc::SYS_lsetxattr => other_metadata(plain, AT_SYMLINK_NOFOLLOW),
            libc::SYS_fchown | libc::SYS_fsetxattr => other_metadata(from(a, 0), 0),
            _ => return Self::decode_legacy(number, arguments),
        })
    }

    #[cfg(target_arch = "x86_64")]
    fn decode_legacy(number: i64, [a, b, c, ..]: [u64; 6]) -> Option<Self> {
        let [at, second] = [a, b].map(|path| PathArg { directory: AT_FDCWD, path });
        Some(match number {
            libc::SYS_open => Self::Open { at, flags: b as i32, mode: c as u32 },
            libc::SYS_creat => {
                Self::Open { at, flags: O_WRONLY | O_CREAT | O_TRUNC, mode: b as u32 }
            }
            libc::SYS_mkdir => Self::MakeDirectory { at, mode: b as u32 },
            libc::SYS_mknod => Self::MakeNode { at, mode: b as u32 },
            libc::SYS_symlink => Self::Symlink { at: second, target: a },
            libc::SYS_link => Self::HardLink { at: second, source: at, flags: 0 },
            libc::SYS_rename => Self::Rename { at: second, source: at, flags: 0 },
            libc::SYS_unlink => Self::Remove { at, flags: 0 },
            libc::SYS_rmdir => Self::Remove { at, flags: AT_REMOVEDIR },
            libc::SYS_chmod => Self::Metadata { at, flags: 0, mode: Some(b as u32) },
            libc::SYS_chown => Self::Metadata { at, flags: 0, mode: None },
            _ => return None,
        })
    }

    #[cfg(not(target_arch = "x86_64"))]
    fn decode_legacy(_: i64, _: [u64; 6]) -> Option<Self> {
        None
    }
}

/// Builds the seccomp filter that sends the broker the calls that it must check.
pub(crate) fn filter(config: &BrokerConfig) -> Result<BpfProgram, BackendError> {
    let mut rules = BTreeMap::from([
        (libc::SYS_connect, Vec::new()),
        (libc::SYS_listen, Vec::new()),
        (libc::SYS_socketpair, vec![when(&[(1, SOCKET_TYPE, libc::SOCK_DGRAM)])?]),
    ]);
    if !config.brokered.is_empty() || !config.denied.is_empty() {
        rules.insert(libc::SYS_openat2, Vec::new());
        for number in 0..=FCHMODAT2 {
            // Each argument is its own index, so the flags of an `open` tell where they are.
            let stopped = match FileCall::decode(number, [0, 1, 2, 3, 4, 5]) {
                Some(FileCall::Open { flags: index @ 1..=2, .. }) if config.denied.is_empty() => {
                    let has = |flag: &i32| when(&[(index as u8, MaskedEq(*flag as u64), *flag)]);
                    WRITE_FLAGS.iter().map(has).collect::<Result<_, _>>()?
                }
                Some(_) => Vec::new(),
                None => continue,
            };
            rules.insert(number, stopped);
        }
    }
    // The library has no action for a listener, so another is put in its place.
    let architecture = std::env::consts::ARCH.try_into()?;
    let filter =
        SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Trace(0), architecture)?;
    let mut program = BpfProgram::try_from(filter)?;
    for step in &mut program {
        if u32::from(step.code) == libc::BPF_RET && step.k == libc::SECCOMP_RET_TRACE {
            step.k = libc::SECCOMP_RET_USER_NOTIF;
        }
    }
    Ok(program)
}

/// Applies the filter to the calling process, and returns the listener for the broker.
pub(crate) fn install(filter: &BpfProgram) -> io::Result<OwnedFd> {
    let program =
        libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut().cast() };
    let install = |flags: libc::c_ulong| {
        let flags = flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        // SAFETY: the kernel only reads the program, whose steps have the layout of its own.
        match unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
        } {
            -1 => Err(io::Error::last_os_error()),
            // SAFETY: the descriptor is new, and nothing else has it.
            listener => Ok(unsafe { OwnedFd::from_raw_fd(listener as i32) }),
        }
    };
    // Before Linux 5.19 a signal can interrupt a call that the broker has already made.
    match install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => install(0),
        other => other,
    }
}
