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

use super::calls::At;
use super::errno;
use super::listener::{Listener, Notification};
use crate::resolve::MAX_LINKS;

const PAGE_BYTES: u64 = 4096;
const PATH_BYTES: usize = libc::PATH_MAX as usize;
const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);
/// The names under which a process finds its own descriptors.
const OWN_DESCRIPTORS: [&str; 3] = ["/proc/self/fd", "/proc/thread-self/fd", "/dev/fd"];
/// How often a look-up is repeated that a rename anywhere on the machine has disturbed.
const TRIES: usize = 64;

pub(super) struct Task<'a> {
    pub(super) listener: &'a Listener,
    pub(super) notification: Notification,
    /// Of the sandbox.
    root: &'a OwnedFd,
    status: OnceCell<String>,
}

/// What a call does with the last part of its path.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Last {
    /// It follows a link there.
    Followed,
    /// It takes what is there.
    Taken,
    /// It makes or removes that name.
    Named,
}

/// A name in a folder of the sandbox.
pub(super) struct Entry {
    pub(super) folder: OwnedFd,
    /// One part, and never `..`. `None`: `folder` is itself the file, which has no name any more.
    pub(super) name: Option<OsString>,
    /// With no link in it but, perhaps, its last part.
    pub(super) path: PathBuf,
}

/// The name under which this process reaches one of its own descriptors.
pub(super) fn own_name(file: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn path_of(file: &OwnedFd) -> Result<PathBuf, Errno> {
    fs::read_link(own_name(file)).map_err(errno)
}

/// A path's folder, and its last part with any slashes after it.
fn split(path: &Path, last: Last) -> (&Path, &OsStr) {
    let bytes = path.as_os_str().as_bytes();
    let end = bytes.iter().rposition(|it| *it != b'/').map_or(0, |at| at + 1);
    let start = bytes[..end].iter().rposition(|it| *it == b'/').map_or(0, |at| at + 1);
    let is_folder = matches!(&bytes[start..end], b"" | b"." | b"..");
    if is_folder || (end < bytes.len() && last != Last::Named) {
        return (path, ".".as_ref());
    }
    let folder = if start == 0 { b"." } else { &bytes[..start] };
    (OsStr::from_bytes(folder).as_ref(), OsStr::from_bytes(&bytes[start..]))
}

/// For a path that starts at one of the process's descriptors: that, and the rest.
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

    /// Fails if the call no longer waits, and so all that was read may be another process's.
    pub(super) fn confirm(&self) -> Result<(), Errno> {
        self.listener.is_waiting(self.notification.id).then_some(()).ok_or(Errno::SRCH)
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

    /// A copy of one of its descriptors, or its working directory.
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
    pub(super) fn locate(&self, at: At, last: Last, may_be_empty: bool) -> Result<Entry, Errno> {
        let path = if at.path == 0 { PathBuf::new() } else { self.path(at.path)? };
        match (path.as_os_str().is_empty(), may_be_empty) {
            (true, true) => self.find(at.directory, None, Last::Taken),
            (true, false) => Err(Errno::NOENT),
            (false, _) => self.find(at.directory, Some(path), last),
        }
    }

    /// Looks a path up as the process would, and never leaves the sandbox's root.
    pub(super) fn find(
        &self,
        from: i32,
        mut path: Option<PathBuf>,
        mut last: Last,
    ) -> Result<Entry, Errno> {
        let is_absolute = path.as_ref().is_some_and(|it| it.is_absolute());
        let mut base = if is_absolute {
            self.root.try_clone().map_err(errno)?
        } else {
            self.descriptor(from)?
        };
        for _ in 0..=MAX_LINKS {
            let Some(written) = path.take() else {
                let named = path_of(&base)?;
                if rustix::fs::fstat(&base)?.st_nlink == 0 || !named.is_absolute() {
                    return Ok(Entry { folder: base, name: None, path: named });
                }
                (path, last) = (Some(named), Last::Taken);
                continue;
            };
            if let Some((number, rest)) = through_descriptor(&written)
                && (last == Last::Followed || !rest.as_os_str().is_empty())
            {
                base = self.descriptor(number)?;
                path = (!rest.as_os_str().is_empty()).then(|| rest.into());
                continue;
            }
            let (folder, name) = split(&written, last);
            let folder = self.open_folder(&base, folder)?;
            if last == Last::Followed
                && let Ok(target) = rustix::fs::readlinkat(&folder, name, Vec::new())
            {
                (base, path) = (folder, Some(OsString::from_vec(target.into_bytes()).into()));
                continue;
            }
            let path = path_of(&folder)?.join(name).components().collect();
            return Ok(Entry { folder, name: Some(name.into()), path });
        }
        Err(Errno::LOOP)
    }

    fn open_folder(&self, base: &OwnedFd, path: &Path) -> Result<OwnedFd, Errno> {
        let open = |from: &OwnedFd, path: &Path, scope: ResolveFlags| {
            let scope = scope | ResolveFlags::NO_MAGICLINKS;
            let mut tries =
                (0..TRIES).map(|_| rustix::fs::openat2(from, path, FOLDER, Mode::empty(), scope));
            tries.find(|it| !matches!(it, Err(Errno::AGAIN))).unwrap_or(Err(Errno::AGAIN))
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

impl Entry {
    pub(super) fn name(&self) -> Result<&OsStr, Errno> {
        self.name.as_deref().ok_or(Errno::NOENT)
    }

    /// It follows no link.
    pub(super) fn open(&self, flags: OFlags, mode: Mode) -> Result<OwnedFd, Errno> {
        let flags = flags | OFlags::CLOEXEC | OFlags::NOCTTY;
        match &self.name {
            Some(name) => rustix::fs::openat(&self.folder, name, flags | OFlags::NOFOLLOW, mode),
            None => rustix::fs::openat(CWD, own_name(&self.folder), flags, mode),
        }
    }

    /// The broker must never wait, whatever is put there meanwhile.
    pub(super) fn open_at_once(&self, flags: OFlags, mode: Mode) -> Result<OwnedFd, Errno> {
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
            ("a", Last::Named, (".", "a")),
            ("/a", Last::Followed, ("/", "a")),
            ("a//b/", Last::Named, ("a//", "b/")),
            ("a/link/", Last::Taken, ("a/link/", ".")),
            ("a/..", Last::Named, ("a/..", ".")),
            ("../", Last::Named, ("../", ".")),
            ("/", Last::Named, ("/", ".")),
        ] {
            let (folder, name) = split(path.as_ref(), last);
            assert_eq!((folder.to_str().unwrap(), name.to_str().unwrap()), expected, "{path}");
        }
    }
}
