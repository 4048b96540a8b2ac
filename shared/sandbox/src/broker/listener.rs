//! The kernel's side of seccomp's user notification.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;

use crate::system::os_result;

/// Has the kernel switch straight between a process and the broker. Linux 6.6 has it.
const SYNCHRONOUS_WAKE_UP: u64 = 1;

/// A system call that is blocked until the broker replies.
pub(super) type Notification = libc::seccomp_notif;

/// How a call ends.
pub(super) enum Reply {
    /// The kernel runs the call, under the sandbox's own rules.
    Continue,
    Done,
    Error(Errno),
    /// The call returns a descriptor for this file.
    Open {
        file: OwnedFd,
        closes_on_exec: bool,
    },
    /// The call stays blocked until a thread or a person's answer ends it.
    Later,
}

pub(super) struct Listener(OwnedFd);

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Listener {
    pub(super) fn new(descriptor: OwnedFd) -> Self {
        let request = libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS;
        // SAFETY: the call takes no pointer. An older kernel refuses it, and is only slower.
        unsafe { libc::ioctl(descriptor.as_raw_fd(), request, SYNCHRONOUS_WAKE_UP) };
        Self(descriptor)
    }

    /// # Safety
    /// `argument` must be of the type that `request` takes.
    unsafe fn ioctl<T>(&self, request: libc::Ioctl, argument: &mut T) -> Result<i32, Errno> {
        // SAFETY: as the caller has promised.
        let result =
            unsafe { libc::ioctl(self.0.as_raw_fd(), request, std::ptr::from_mut(argument)) };
        os_result(result).map_err(super::errno)
    }

    /// Returns `None` if the process has died since the listener became readable.
    pub(super) fn receive(&self) -> io::Result<Option<Notification>> {
        // SAFETY: it holds only integers.
        let mut notification: Notification = unsafe { std::mem::zeroed() };
        // SAFETY: the type is the request's.
        match unsafe { self.ioctl(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notification) } {
            Ok(_) => Ok(Some(notification)),
            Err(Errno::NOENT | Errno::INTR) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// While a call waits, its thread's id is still its own.
    pub(super) fn is_waiting(&self, mut id: u64) -> bool {
        // SAFETY: the type is the request's.
        unsafe { self.ioctl(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id) }.is_ok()
    }

    /// Adds a file to the process's descriptors, and returns its number there.
    pub(super) fn install(
        &self,
        id: u64,
        file: OwnedFd,
        closes_on_exec: bool,
    ) -> Result<i32, Errno> {
        let mut request = libc::seccomp_notif_addfd {
            id,
            flags: 0,
            srcfd: file.as_raw_fd().cast_unsigned(),
            newfd: 0,
            newfd_flags: if closes_on_exec { libc::O_CLOEXEC.cast_unsigned() } else { 0 },
        };
        // SAFETY: the type is the request's.
        unsafe { self.ioctl(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut request) }
    }

    pub(super) fn reply(&self, id: u64, reply: Reply) {
        let mut response = libc::seccomp_notif_resp { id, val: 0, error: 0, flags: 0 };
        match reply {
            Reply::Later => return,
            Reply::Done => {}
            Reply::Continue => response.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
            Reply::Error(error) => response.error = -error.raw_os_error(),
            // Installing first closes our copy before the process can try to run the file.
            Reply::Open { file, closes_on_exec } => match self.install(id, file, closes_on_exec) {
                Ok(number) => response.val = number.into(),
                Err(error) => response.error = -error.raw_os_error(),
            },
        }
        // SAFETY: the type is the request's. It fails only if the process has gone.
        unsafe { self.ioctl(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) }.ok();
    }
}
