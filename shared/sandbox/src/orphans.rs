//! This process's children, and what a killed shim leaves among them.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, OwnedFd};
use std::{fs, io};

use parking_lot::Mutex;
use rustix::process::{Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, WaitOptions};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::process::{Child, Command};

/// The live shims. The lock is held over each spawn, so a sweep never takes one for an orphan.
static SHIMS: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());

/// A running shim.
pub(crate) struct Shim {
    parent: Parent,
    /// The id of this process's child, which is the shim or its entry.
    pub(crate) pid: u32,
}

enum Parent {
    Launcher(Child),
    /// A pidfd of the library's child. The library reaps that child: it may signal the id until it
    /// has, and by then another process could have it.
    Entry(AsyncFd<OwnedFd>),
}

impl Shim {
    pub(crate) fn spawn(mut command: Command) -> io::Result<Self> {
        let mut shims = SHIMS.lock();
        let child = command.spawn()?;
        let pid = child.id().ok_or(io::ErrorKind::NotFound)?;
        shims.insert(pid);
        Ok(Self { parent: Parent::Launcher(child), pid })
    }

    /// Tracks the shim that `entry` is about to start. Fails unless a library of this process
    /// spawned `entry`.
    pub(crate) fn below(entry: Pid) -> io::Result<Self> {
        let pidfd = rustix::process::pidfd_open(entry, PidfdFlags::empty())?;
        // Only a parent may wait.
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        rustix::process::waitid(WaitId::PidFd(pidfd.as_fd()), peek)?;
        if has_left_session(entry) {
            return Err(io::Error::other("it is in another session"));
        }
        // SAFETY: an `OwnedFd` keeps its one descriptor open for as long as it lives.
        let pidfd = unsafe { AsyncFd::register_with_interest(pidfd, Interest::READABLE) }?;
        Ok(Self { parent: Parent::Entry(pidfd), pid: entry.as_raw_pid().cast_unsigned() })
    }

    pub(crate) fn has_entry(&self) -> bool {
        matches!(self.parent, Parent::Entry(_))
    }

    /// Waits until its entry is dead, and for ever if it has none.
    pub(crate) async fn abandoned(&self) -> io::Result<()> {
        match &self.parent {
            Parent::Launcher(_) => std::future::pending().await,
            Parent::Entry(pidfd) => pidfd.readable().await.map(drop),
        }
    }

    /// Waits for the shim. If it may not have finished its work, ends what it left.
    pub(crate) async fn finish(mut self) -> io::Result<()> {
        if let Parent::Launcher(child) = &mut self.parent {
            let status = child.wait().await;
            SHIMS.lock().remove(&self.pid);
            if status?.success() {
                return Ok(());
            }
        } else {
            self.abandoned().await?;
        }
        tokio::task::spawn_blocking(sweep).await?
    }
}

/// All that a shim starts has left this process's session for good, and a library's child has not.
fn has_left_session(child: Pid) -> bool {
    // SAFETY: the calls take no pointer. Unlike rustix's, they can give 0, for a session that began
    // outside our PID namespace.
    let (theirs, ours) = unsafe { (libc::getsid(child.as_raw_pid()), libc::getsid(0)) };
    theirs != -1 && theirs != ours
}

/// Kills and reaps every child that a shim has left, until there is none.
fn sweep() -> io::Result<()> {
    loop {
        let shims = SHIMS.lock();
        let mut orphans = children()?;
        orphans.retain(|child| !shims.contains(&child.as_raw_pid().cast_unsigned()));
        orphans.retain(|child| has_left_session(*child));
        if orphans.is_empty() {
            return Ok(());
        }
        for orphan in orphans {
            signal(orphan, Signal::KILL);
            rustix::process::waitpid(Some(orphan), WaitOptions::NOHANG)?;
        }
        drop(shims);
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
}

/// Lists the children of every thread of this process.
pub(crate) fn children() -> io::Result<Vec<Pid>> {
    let mut children = Vec::new();
    for thread in fs::read_dir("/proc/self/task")? {
        let thread = thread?.path();
        match fs::read_to_string(thread.join("children")) {
            Ok(list) => children.extend(list.split_whitespace().flat_map(str::parse::<i32>)),
            Err(_) if !thread.exists() => {}
            Err(error) => return Err(error),
        }
    }
    Ok(children.into_iter().filter_map(Pid::from_raw).collect())
}

/// Signals a child that has not been reaped, so its id is still its own: its process group if it
/// leads one, and otherwise the child alone.
pub(crate) fn signal(child: Pid, signal: Signal) {
    let sent = match rustix::process::getpgid(Some(child)) {
        Ok(group) if group == child => rustix::process::kill_process_group(group, signal),
        _ => rustix::process::kill_process(child, signal),
    };
    if let Err(error) = sent {
        tracing::debug!(%error, "a child could not be signalled");
    }
}
