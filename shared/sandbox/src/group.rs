//! A command of the `shell` tool, which is itself already in its sandbox and its tree.

use std::io;
use std::path::Path;
use std::process::{ExitStatus, Stdio};

use rustix::process::{DumpableBehavior, Pid, Signal};
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};

/// A process group. Dropping it kills the group, unless its leader has ended by itself.
pub struct ProcessGroup(Child);

impl ProcessGroup {
    /// Returns the group, and one pipe that has both its stdout and its stderr. It gets no stdin.
    pub fn spawn(argv: &[&str], cwd: &Path) -> io::Result<(Self, pipe::Receiver)> {
        let (program, args) = argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let (writer, output) = pipe::pipe()?;
        let writer = writer.into_blocking_fd()?;
        let mut command = Command::new(program);
        command.args(args).current_dir(cwd).process_group(0).stdin(Stdio::null());
        Ok((Self(command.stdout(writer.try_clone()?).stderr(writer).spawn()?), output))
    }

    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.0.wait().await
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        // There is an id only until the leader is reaped, so it cannot be another's yet.
        let leader = self.0.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        if let Some(leader) = leader
            && let Err(error) = rustix::process::kill_process_group(leader, Signal::KILL)
        {
            tracing::warn!(%error, "a command could not be killed");
        }
    }
}

/// Keeps commands from reaching this process through `/proc`, where its `exe` leads to the node's
/// own program on a mount that is not read-only.
pub fn hide_from_commands() -> io::Result<()> {
    Ok(rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}
