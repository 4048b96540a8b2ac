//! The thread that made a call, seen from outside: its memory, its descriptors and its paths.

use std::cell::OnceCell;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};

use super::calls::PathArg;
use super::errno;
use super::listener::{Listener, Notification};
use crate::resolve::MAX_LINKS;

const PAGE_BYTES: u64 = 4096;
const PATH_BYTES: usize = libc::PATH_MAX as usize;
const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);
/// The names under which a process finds its own descriptors.
const OWN_DESCRIPTORS: [&str; 3] = ["/proc/self/fd", "/proc/thread-self/fd", "/dev/fd"];
/// How often a look-up is repeated that a rename anywhere on the machine has disturbed.
const MAX_TRIES: usize = 64;

pub(super) struct Task<'a> {
    pub(super) listener: &'a Listener,
    pub(super) notification: Notification,
    /// The sandbox's root folder.
    root: &'a OwnedFd,
    status: OnceCell<String>,
}

/// What a call does with the last part of its path.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum LastComponent {
    /// The call follows a link there.
    Followed,
    /// The call acts on whatever is there, even a link.
    NotFollowed,
    /// The call makes or removes the name itself.
    NameOnly,
}

/// A name in a folder of the sandbox.
pub(super) struct Location {
    pub(super) folder: OwnedFd,
    /// This is one component, and never `..`. If it is `None`, `folder` is itself the file, which
    /// has no name any more.
    pub(super) name: Option<OsString>,
    /// Only the last component of this path may be a link.
    pub(super) path: PathBuf,
}

/// Returns the `/proc` path of one of this process's descriptors.
pub(super) fn proc_path(file: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn path_of(file: &OwnedFd) -> Result<PathBuf, Errno> {
    fs::read_link(proc_path(file)).map_err(errno)
}

/// Splits a path into its folder and its last component, which keeps any trailing slashes.
fn split(path: &Path, last: LastComponent) -> (&Path, &OsStr) {
    let bytes = path.as_os_str().as_bytes();
    let end = bytes.iter().rposition(|byte| *byte != b'/').map_or(0, |at| at + 1);
    let start = bytes[..end].iter().rposition(|byte| *byte == b'/').map_or(0, |at| at + 1);
    let is_folder = matches!(&bytes[start..end], b"" | b"." | b"..");
    if is_folder || (end < bytes.len() && last != LastComponent::NameOnly) {
        return (path, ".".as_ref());
    }
    let folder = if start == 0 { b"." } else { &bytes[..start] };
    (OsStr::from_bytes(folder).as_ref(), OsStr::from_bytes(&bytes[start..]))
}

/// Splits a path such as `/proc/self/fd/3/a` into the descriptor and the rest.
fn through_descriptor(path: &Path) -> Option<(i32, &Path)> {
    if let Ok(rest) = path.strip_prefix("/proc/self/cwd") {
        return Some((libc::AT_FDCWD, rest));
    }
    let mut rest = OWN_DESCRIPTORS.iter().find_map(|start| path.strip_prefix(start).ok())?.iter();
    Some((rest.next()?.to_str()?.parse().ok()?, rest.as_path()))
}

impl<'a> Task<'a> {
    pub(super) fn new(
        listener: &'a Listener,
        notification: Notification,
        root: &'a OwnedFd,
    ) -> Self {
        Self { listener, notification, root, status: OnceCell::new() }
    }

    /// Fails if the call no longer waits, in which case all that was read may be another process's.
    pub(super) fn check_still_waiting(&self) -> Result<(), Errno> {
        if self.listener.is_waiting(self.notification.id) { Ok(()) } else { Err(Errno::SRCH) }
    }

    fn status(&self, field: &str) -> Result<&str, Errno> {
        let read =
            || fs::read(format!("/proc/{}/status", self.notification.pid)).unwrap_or_default();
        let status = self.status.get_or_init(|| String::from_utf8_lossy(&read()).into());
        status.lines().find_map(|line| line.strip_prefix(field)).map(str::trim).ok_or(Errno::SRCH)
    }

    pub(super) fn program(&self) -> &str {
        self.status("Name:").unwrap_or_default()
    }

    pub(super) fn process(&self) -> Result<Pid, Errno> {
        self.status("Tgid:")?.parse().ok().and_then(Pid::from_raw).ok_or(Errno::SRCH)
    }

    pub(super) fn umask(&self) -> Result<Mode, Errno> {
        u32::from_str_radix(self.status("Umask:")?, 8).map(Mode::from_raw_mode).or(Err(Errno::SRCH))
    }

    pub(super) fn read(&self, address: u64, length: usize) -> Result<Vec<u8>, Errno> {
        let mut bytes = vec![0; length];
        self.copy(libc::SYS_process_vm_readv, address, &mut bytes).map(|()| bytes)
    }

    pub(super) fn write(&self, address: u64, mut bytes: Vec<u8>) -> Result<(), Errno> {
        self.copy(libc::SYS_process_vm_writev, address, &mut bytes)
    }

    fn copy(&self, call: libc::c_long, address: u64, bytes: &mut [u8]) -> Result<(), Errno> {
        let ours = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
        let theirs = libc::iovec { iov_base: address as *mut _, iov_len: bytes.len() };
        let thread = self.notification.pid;
        // SAFETY: `ours` is all of `bytes`, and `theirs` is in another process.
        match unsafe { libc::syscall(call, thread, &ours, 1_usize, &theirs, 1_usize, 0_usize) } {
            -1 => Err(errno(io::Error::last_os_error())),
            copied if copied as usize == bytes.len() => Ok(()),
            _ => Err(Errno::FAULT),
        }
    }

    pub(super) fn path(&self, mut address: u64) -> Result<PathBuf, Errno> {
        let mut path = Vec::new();
        while path.len() < PATH_BYTES {
            // The page after its end may not be mapped.
            let page = self.read(address, (PAGE_BYTES - address % PAGE_BYTES) as usize)?;
            if let Ok(rest) = std::ffi::CStr::from_bytes_until_nul(&page) {
                path.extend(rest.to_bytes());
                return Ok(OsString::from_vec(path).into());
            }
            address += page.len() as u64;
            path.extend(page);
        }
        Err(Errno::NAMETOOLONG)
    }

    /// Duplicates one of the task's descriptors, or opens its working directory.
    pub(super) fn descriptor(&self, number: i32) -> Result<OwnedFd, Errno> {
        let thread = self.notification.pid;
        if number == libc::AT_FDCWD {
            return rustix::fs::open(format!("/proc/{thread}/cwd"), FOLDER, Mode::empty());
        }
        let open = |id| rustix::process::pidfd_open(id, PidfdFlags::empty());
        // Most calls come from a process's first thread, whose id is the process's.
        let first = Pid::from_raw(thread.cast_signed()).ok_or(Errno::SRCH).and_then(open);
        let process = first.or_else(|_| open(self.process()?))?;
        rustix::process::pidfd_getfd(process, number, PidfdGetfdFlags::empty())
    }

    /// With `may_be_empty`, an empty path stands for the descriptor's own file.
    pub(super) fn locate(
        &self,
        at: PathArg,
        last: LastComponent,
        may_be_empty: bool,
    ) -> Result<Location, Errno> {
        let path = if at.path == 0 { PathBuf::new() } else { self.path(at.path)? };
        match (path.as_os_str().is_empty(), may_be_empty) {
            (true, true) => self.find(at.directory, None, LastComponent::NotFollowed),
            (true, false) => Err(Errno::NOENT),
            (false, _) => self.find(at.directory, Some(path), last),
        }
    }

    /// Looks a path up as the process would, and never leaves the sandbox's root.
    pub(super) fn find(
        &self,
        from: i32,
        mut path: Option<PathBuf>,
        mut last: LastComponent,
    ) -> Result<Location, Errno> {
        let is_absolute = path.as_ref().is_some_and(|path| path.is_absolute());
        let mut base = if is_absolute {
            self.root.try_clone().map_err(errno)?
        } else {
            self.descriptor(from)?
        };
        for _ in 0..=MAX_LINKS {
            let Some(written) = path.take() else {
                let named = path_of(&base)?;
                if rustix::fs::fstat(&base)?.st_nlink == 0 || !named.is_absolute() {
                    return Ok(Location { folder: base, name: None, path: named });
                }
                (path, last) = (Some(named), LastComponent::NotFollowed);
                continue;
            };
            if let Some((number, rest)) = through_descriptor(&written)
                && (last == LastComponent::Followed || !rest.as_os_str().is_empty())
            {
                base = self.descriptor(number)?;
                path = (!rest.as_os_str().is_empty()).then(|| rest.into());
                continue;
            }
            let (folder, name) = split(&written, last);
            let folder = self.open_folder(&base, folder)?;
            if last == LastComponent::Followed
                && let Ok(target) = rustix::fs::readlinkat(&folder, name, Vec::new())
            {
                (base, path) = (folder, Some(OsString::from_vec(target.into_bytes()).into()));
                continue;
            }
            let path = path_of(&folder)?.join(name).components().collect();
            return Ok(Location { folder, name: Some(name.into()), path });
        }
        Err(Errno::LOOP)
    }

    fn open_folder(&self, base: &OwnedFd, path: &Path) -> Result<OwnedFd, Errno> {
        let open = |from: &OwnedFd, path: &Path, scope: ResolveFlags| {
            let scope = scope | ResolveFlags::NO_MAGICLINKS;
            let mut tries = (0..MAX_TRIES)
                .map(|_| rustix::fs::openat2(from, path, FOLDER, Mode::empty(), scope));
            tries.find(|result| !matches!(result, Err(Errno::AGAIN))).unwrap_or(Err(Errno::AGAIN))
        };
        if path.is_absolute() {
            return open(self.root, path, ResolveFlags::IN_ROOT);
        }
        match open(base, path, ResolveFlags::BENEATH) {
            Err(Errno::XDEV) => open(self.root, &path_of(base)?.join(path), ResolveFlags::IN_ROOT),
            other => other,
        }
    }
}

impl Location {
    pub(super) fn name(&self) -> Result<&OsStr, Errno> {
        self.name.as_deref().ok_or(Errno::NOENT)
    }

    /// Opens the file without following a link.
    pub(super) fn open(&self, flags: OFlags, mode: Mode) -> Result<OwnedFd, Errno> {
        let flags = flags | OFlags::CLOEXEC | OFlags::NOCTTY;
        match &self.name {
            Some(name) => rustix::fs::openat(&self.folder, name, flags | OFlags::NOFOLLOW, mode),
            None => rustix::fs::openat(CWD, proc_path(&self.folder), flags, mode),
        }
    }

    /// Opens the file without blocking, even if a pipe has been put in its place.
    pub(super) fn open_nonblocking(&self, flags: OFlags, mode: Mode) -> Result<OwnedFd, Errno> {
        let file = self.open(flags | OFlags::NONBLOCK, mode)?;
        rustix::fs::fcntl_setfl(&file, flags).map(|()| file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_part_never_leads_out_of_its_folder() {
        for (path, last, expected) in [
            ("a", LastComponent::NameOnly, (".", "a")),
            ("/a", LastComponent::Followed, ("/", "a")),
            ("a//b/", LastComponent::NameOnly, ("a//", "b/")),
            ("a/link/", LastComponent::NotFollowed, ("a/link/", ".")),
            ("a/..", LastComponent::NameOnly, ("a/..", ".")),
            ("../", LastComponent::NameOnly, ("../", ".")),
            ("/", LastComponent::NameOnly, ("/", ".")),
        ] {
            let (folder, name) = split(path.as_ref(), last);
            assert_eq!((folder.to_str().unwrap(), name.to_str().unwrap()), expected, "{path}");
        }
    }
}
