//! The outer shim asks MXC for a sandbox with the inner one in it, outlives both, and runs the
//! broker.
//!
//! The sandbox dies with the thread that made it, and inherits that process's descriptors, so it is
//! made here and not in the node. It gets two: a socket to this process, and our own program.

use std::io::{self, BufReader, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::thread::JoinHandle;
use std::time::Duration;

use mxc_sdk::v1::{ContainerRequest, Containment, FilesystemPolicy, MxcProcess};
use outrigger_trust::Access;
use rustix::fs::{Mode, OFlags};
use rustix::io::FdFlags;
use rustix::process::Pid;

use super::{INNER_ARGUMENT, confine, program, reaper};
use crate::backend::interior::Mount;
use crate::broker::Broker;
use crate::control::{self, OWN_PROGRAM, Report, SpawnSpec};
use crate::namespace::Namespace;
use crate::system::os_result;

/// The first argument that makes the binary an outer shim.
pub(super) const ARGUMENT: &str = "__mxc";
/// How long the shim inside has to end its tree by itself.
const SHIM_GRACE: Duration = Duration::from_secs(3);
/// How long bubblewrap may take to start it.
const START_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) fn run() -> io::Result<()> {
    // SAFETY: nothing in this process has opened a descriptor yet, so none of these has an owner.
    os_result(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) })?;
    let mut launcher = super::standard_input()?;
    match supervise(&launcher) {
        Ok(()) => Ok(()),
        Err(error) => launcher.write_all(&control::json_line(&Report::Failed(error.to_string()))?),
    }
}

fn supervise(launcher: &UnixStream) -> io::Result<()> {
    // This comes first, since `sh` takes only descriptors of one digit.
    let (shim, shims_end) = UnixStream::pair()?;
    rustix::io::fcntl_setfd(&shims_end, FdFlags::empty())?;
    let signals = reaper::adopt_orphans()?;
    super::raise_oom_score();
    let mut requests = BufReader::new(launcher.try_clone()?);
    let (pipes, spec) = control::receive_spec(&mut requests)?;
    let interior = spec.interior().ok_or(io::ErrorKind::InvalidInput)?;
    let mut sandbox = spawn(&interior.mounts, shims_end)?;
    let pid = Pid::from_raw(sandbox.id().cast_signed()).ok_or(io::ErrorKind::NotFound)?;

    let broker = start(shim, requests, pipes, spec);
    reaper::supervise(pid, signals, launcher, SHIM_GRACE)?;
    // Bubblewrap says nothing unless it has failed.
    let mut errors = String::new();
    if let Some(mut stderr) = sandbox.take_stderr() {
        stderr.read_to_string(&mut errors)?;
    }
    let served = broker.and_then(|broker| match broker {
        Some(thread) => {
            thread.join().unwrap_or_else(|_| Err(io::Error::other("the broker panicked")))
        }
        None => Ok(()),
    });
    if errors.is_empty() { served } else { Err(io::Error::other(errors.trim_end())) }
}

/// Completes the sandbox, has the shim start the program, and starts the broker. Returns `None` if
/// the shim has failed, which it reports itself. On any failure the shim sees its socket close, and
/// ends.
fn start(
    mut shim: UnixStream,
    requests: BufReader<UnixStream>,
    pipes: [OwnedFd; 4],
    spec: SpawnSpec,
) -> io::Result<Option<JoinHandle<io::Result<()>>>> {
    let interior = spec.interior().ok_or(io::ErrorKind::InvalidInput)?;
    shim.set_read_timeout(Some(START_TIMEOUT))?;
    let mut namespace = Namespace::receive(&shim)?;
    namespace.finish_mounts(interior, &spec.cwd)?;
    let mut given = vec![requests.get_ref().try_clone()?.into()];
    given.extend(program::open_cgroups(&spec)?);
    control::send_descriptors(&shim, &given)?;
    control::send_descriptors(&shim, &pipes)?;
    shim.write_all(&control::json_line(&spec)?)?;
    drop((given, pipes));

    let Some(listener) = control::receive_any_descriptors(&shim)?.pop() else { return Ok(None) };
    let broker = Broker::new(interior.broker.clone(), namespace, listener, requests);
    // The broker must be able to do no more than the processes that it acts for.
    let serve = || confine::drop_capabilities().and_then(|()| broker.serve());
    std::thread::Builder::new().spawn(serve).map(Some)
}

fn spawn(mounts: &[Mount], socket: UnixStream) -> io::Result<MxcProcess> {
    let mut filesystem = FilesystemPolicy::default();
    for Mount { path, source, .. } in mounts.iter().filter(|mount| !mount.is_late) {
        let list = match source.as_ref().map(|source| source.access) {
            Some(Access::ReadWrite) => &mut filesystem.readwrite_paths,
            Some(Access::ReadOnly) => &mut filesystem.readonly_paths,
            None => &mut filesystem.denied_paths,
        };
        list.push(path.to_str().ok_or(io::ErrorKind::InvalidFilename)?.into());
    }
    let program = rustix::fs::open(OWN_PROGRAM, OFlags::PATH, Mode::empty())?;
    let program = program.as_raw_fd();
    let socket = socket.as_raw_fd();
    let request = ContainerRequest {
        filesystem: Some(filesystem),
        containment: Containment::Bubblewrap,
        ..ContainerRequest::new(format!("exec /proc/self/fd/{program} {INNER_ARGUMENT} <&{socket}"))
    };
    mxc_sdk::v1::spawn(request, Default::default()).map_err(io::Error::other)
}
