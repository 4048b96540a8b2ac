//! A program's own terminal. The launcher copies bytes to and from it, so the program never has the
//! user's, and cannot type into that.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;

use serde::{Deserialize, Serialize};
use tokio::net::unix::pipe;

use crate::system::os_result;

/// Asks for a terminal as the program's input and output.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TerminalRequest {
    pub rows: u16,
    pub columns: u16,
    /// Whether the terminal is the program's standard error too.
    pub has_errors: bool,
}

/// The launcher's end.
pub struct Terminal(pub(crate) OwnedFd);

impl Terminal {
    /// Opens a pseudo-terminal, and returns the launcher's end and the program's.
    pub(crate) fn open(request: TerminalRequest) -> io::Result<(Self, OwnedFd)> {
        let flags = libc::O_NOCTTY | libc::O_NONBLOCK;
        let ours = Self(
            File::options().read(true).write(true).custom_flags(flags).open("/dev/ptmx")?.into(),
        );
        let raw = ours.0.as_raw_fd();
        let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
        // SAFETY: the first call reads one integer, and the second gives a new descriptor.
        let theirs = unsafe {
            os_result(libc::ioctl(raw, libc::TIOCSPTLCK, &0))?;
            OwnedFd::from_raw_fd(os_result(libc::ioctl(raw, libc::TIOCGPTPEER, flags))?)
        };
        let mut settings = rustix::termios::tcgetattr(&theirs)?;
        settings.input_modes |= rustix::termios::InputModes::IUTF8;
        rustix::termios::tcsetattr(&theirs, rustix::termios::OptionalActions::Now, &settings)?;
        ours.resize(request.rows, request.columns)?;
        Ok((ours, theirs))
    }

    pub fn resize(&self, rows: u16, columns: u16) -> io::Result<()> {
        let size =
            rustix::termios::Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        Ok(rustix::termios::tcsetwinsize(&self.0, size)?)
    }

    /// Reading fails with `EIO` once the program's end is closed.
    pub(crate) fn pipes(&self) -> io::Result<(pipe::Sender, pipe::Receiver)> {
        Ok((
            pipe::Sender::from_owned_fd_unchecked(self.0.try_clone()?)?,
            pipe::Receiver::from_owned_fd_unchecked(self.0.try_clone()?)?,
        ))
    }
}

/// Whether this process may use the terminal that is its standard input, and is not in its background.
pub fn is_in_foreground() -> bool {
    rustix::termios::tcgetpgrp(io::stdin())
        .ok()
        .is_none_or(|group| group == rustix::process::getpgrp())
}

/// Drops what has been typed at a terminal and not yet read, such as its answers to a program's
/// escape sequences.
pub fn discard_input(terminal: impl std::os::fd::AsFd) -> io::Result<()> {
    Ok(rustix::termios::tcflush(terminal, rustix::termios::QueueSelector::IFlush)?)
}
