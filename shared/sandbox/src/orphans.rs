//! This process's children, and what a killed shim leaves among them.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs, io};

use rustix::process::{Pid, Signal, WaitOptions};
use tokio::process::{Child, Command};

/// The live shims. The lock is held over each spawn, so a sweep never takes one for an orphan.
static SHIMS: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());

fn shims() -> MutexGuard<'static, BTreeSet<u32>> {
    SHIMS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A running shim.
pub(crate) struct Shim {
    child: Child,
    pub(crate) pid: u32,
}

impl Shim {
    pub(crate) fn spawn(mut command: Command) -> io::Result<Self> {
        let mut shims = shims();
        let child = command.spawn()?;
        let pid = child.id().ok_or(io::ErrorKind::NotFound)?;
        shims.insert(pid);
        Ok(Self { child, pid })
    }

    /// Waits for the shim. If it did not finish its work, ends what it left.
    pub(crate) async fn finish(mut self) -> io::Result<()> {
        let status = self.child.wait().await;
        shims().remove(&self.pid);
        if !status?.success() {
            tokio::task::spawn_blocking(sweep).await??;
        }
        Ok(())
    }
}

/// Kills and reaps every child that is not a shim, until none is left.
fn sweep() -> io::Result<()> {
    loop {
        let shims = shims();
        let mut orphans = children()?;
        orphans.retain(|child| !shims.contains(&child.as_raw_pid().cast_unsigned()));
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

/// The children of every thread of this process.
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
