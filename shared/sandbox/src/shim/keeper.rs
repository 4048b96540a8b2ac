//! The process that asks MXC for a sandbox with the shim in it, and outlives both.
//!
//! The sandbox dies with the thread that made it, and inherits that process's descriptors, so it is
//! made here and not in the node. It gets two: the control socket, and our own program.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use mxc_sdk::v1::{ContainerRequest, Containment, FilesystemPolicy, MxcProcess};
use outrigger_trust::Access;
use rustix::fs::{Mode, OFlags};
use rustix::process::Pid;

use super::{OWN_PROGRAM, reaper};
use crate::backend::mounts::Table;
use crate::control::{self, Report};

/// The first argument that makes the binary a keeper.
pub(super) const ARGUMENT: &str = "__mxc";
/// Where `bwrap` is looked for. The host's `PATH` may have a folder that a sandbox can write.
pub(crate) const SEARCH_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/run/current-system/sw/bin";
/// How long the shim inside has to end its tree by itself.
const SHIM_GRACE: Duration = Duration::from_secs(3);

pub(crate) fn arguments(table: &Table) -> Vec<OsString> {
    let mounts = table.iter().flat_map(|(path, access)| {
        let how = match access {
            Some(Access::ReadWrite) => "write",
            Some(Access::ReadOnly) => "read",
            None => "hide",
        };
        [how.into(), path.into()]
    });
    [ARGUMENT.into()].into_iter().chain(mounts).collect()
}

pub(super) fn run(arguments: &[OsString]) -> io::Result<()> {
    // SAFETY: nothing in this process has opened a descriptor yet, so none of these has an owner.
    if unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let mut socket = UnixStream::from(rustix::io::dup(io::stdin())?);
    let complaint = match keep(arguments, &socket) {
        Ok(said) => said,
        Err(error) => error.to_string(),
    };
    if complaint.is_empty() {
        return Ok(());
    }
    socket.write_all(&control::line(&Report::Failed(complaint))?)
}

/// Gives what bubblewrap said, which is nothing unless it failed.
fn keep(arguments: &[OsString], socket: &UnixStream) -> io::Result<String> {
    let signals = reaper::adopt_orphans()?;
    let mut sandbox = spawn(arguments, socket)?;
    let pid = Pid::from_raw(sandbox.id().cast_signed()).ok_or(io::ErrorKind::NotFound)?;
    reaper::supervise(pid, signals, socket, SHIM_GRACE)?;
    let mut said = String::new();
    if let Some(mut stderr) = sandbox.take_stderr() {
        stderr.read_to_string(&mut said)?;
    }
    Ok(said.trim_end().into())
}

fn spawn(arguments: &[OsString], socket: &UnixStream) -> io::Result<MxcProcess> {
    let mut filesystem = FilesystemPolicy::default();
    for [how, path] in arguments.as_chunks().0 {
        let list = match how.to_str() {
            Some("write") => &mut filesystem.readwrite_paths,
            Some("read") => &mut filesystem.readonly_paths,
            _ => &mut filesystem.denied_paths,
        };
        list.push(path.to_str().ok_or(io::ErrorKind::InvalidFilename)?.into());
    }
    let program = rustix::fs::open(OWN_PROGRAM, OFlags::PATH, Mode::empty())?;
    let (program, socket) = (program.as_raw_fd(), socket.as_raw_fd());
    let request = ContainerRequest {
        filesystem: Some(filesystem),
        containment: Containment::Bubblewrap,
        ..ContainerRequest::new(format!(
            "exec /proc/self/fd/{program} {} <&{socket}",
            super::ARGUMENT
        ))
    };
    mxc_sdk::v1::spawn(request, Default::default()).map_err(io::Error::other)
}
