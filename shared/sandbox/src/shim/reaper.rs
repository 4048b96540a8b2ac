//! The shim's second job: outliving the program and everything that it starts.

use std::collections::HashSet;
use std::io;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, Signal as Caught};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions};

use crate::control::Exit;
use crate::orphans::{children, signal};

/// How long the tree has between SIGTERM and SIGKILL.
const TERM_GRACE: Duration = Duration::from_secs(1);
/// An orphan is adopted with no signal, so the list of children is read again this often.
const RECHECK: Duration = Duration::from_millis(20);

struct Reaper {
    program: Pid,
    exit: Option<Exit>,
    signals: SignalFd,
    must_stop: bool,
}

/// Gives this process a session of its own, and makes it the parent of every orphan below it. Call it
/// before any thread or child is started.
pub(super) fn adopt_orphans() -> io::Result<SignalFd> {
    rustix::process::setsid()?;
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    let caught = SigSet::from_iter([Caught::SIGCHLD, Caught::SIGTERM, Caught::SIGINT]);
    caught.thread_block()?;
    Ok(SignalFd::with_flags(&caught, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?)
}

/// Waits until the program exits, the launcher's end of `control` closes, or the shim is told to
/// stop. Then gives the program `grace` to exit, and ends the whole tree.
pub(super) fn supervise(
    program: Pid,
    signals: SignalFd,
    control: &UnixStream,
    grace: Duration,
) -> io::Result<Exit> {
    let mut reaper = Reaper { program, exit: None, signals, must_stop: false };

    while reaper.reap()? && reaper.exit.is_none() && !reaper.must_stop {
        reaper.wait(Some(control), None)?;
    }
    let deadline = Instant::now() + grace;
    while reaper.reap()? && reaper.exit.is_none() && Instant::now() < deadline {
        reaper.wait(None, Some(RECHECK))?;
    }
    let deadline = Instant::now() + TERM_GRACE;
    let mut warned = HashSet::new();
    while reaper.reap()? && Instant::now() < deadline {
        for child in children()?.into_iter().filter(|child| warned.insert(*child)) {
            signal(child, Signal::TERM);
        }
        reaper.wait(None, Some(RECHECK))?;
    }
    // Each death hands us the dead process's children, so one pass is not enough.
    while reaper.reap()? {
        for child in children()? {
            signal(child, Signal::KILL);
        }
        reaper.wait(None, Some(RECHECK))?;
    }
    Ok(reaper.exit.unwrap_or(Exit::Unknown))
}

impl Reaper {
    /// Reaps dead children, and returns whether any child is left.
    fn reap(&mut self) -> io::Result<bool> {
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.program && self.exit.is_none() => {
                    let signal = status.terminating_signal().map(Exit::Signal);
                    self.exit = status.exit_status().map(Exit::Code).or(signal);
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => return Ok(true),
                Err(Errno::CHILD) => return Ok(false),
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Sleeps until a signal comes, `control` closes, or the time is up.
    fn wait(&mut self, control: Option<&UnixStream>, limit: Option<Duration>) -> io::Result<()> {
        let mut watched = vec![PollFd::new(&self.signals, PollFlags::IN)];
        watched.extend(control.map(|control| PollFd::new(control, PollFlags::RDHUP)));
        let limit = limit.map(Timespec::try_from).transpose().map_err(io::Error::other)?;
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut watched, limit.as_ref()))?;
        self.must_stop |= watched.get(1).is_some_and(|control| !control.revents().is_empty());
        while let Some(caught) = self.signals.read_signal()? {
            self.must_stop |= caught.ssi_signo != Caught::SIGCHLD as u32;
        }
        Ok(())
    }
}
