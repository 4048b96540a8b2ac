//! The process that asks MXC for a sandbox with the shim in it, outlives both, and is their broker.
//!
//! The sandbox dies with the thread that made it, and inherits that process's descriptors, so it is
//! made here and not in the node. It gets two: a socket to the keeper, and our own program.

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

use super::namespace::Namespace;
use super::{INNER_ARGUMENT, OWN_PROGRAM, confine, program, reaper};
use crate::backend::interior::Mount;
use crate::broker::Broker;
use crate::control::{self, Order, Report};

/// The first argument that makes the binary a keeper.
pub(super) const ARGUMENT: &str = "__mxc";
/// Where `bwrap` is looked for. The host's `PATH` may have a folder that a sandbox can write.
pub(crate) const SEARCH_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/run/current-system/sw/bin";
/// How long the shim inside has to end its tree by itself.
const SHIM_GRACE: Duration = Duration::from_secs(3);
/// How long bubblewrap may take to start it.
const START_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) fn run() -> io::Result<()> {
    // SAFETY: nothing in this process has opened a descriptor yet, so none of these has an owner.
    if unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let mut launcher = super::standard_input()?;
    match keep(&launcher) {
        Ok(()) => Ok(()),
        Err(error) => launcher.write_all(&control::line(&Report::Failed(error.to_string()))?),
    }
}

fn keep(launcher: &UnixStream) -> io::Result<()> {
    // This comes first, since `sh` takes only descriptors of one digit.
    let (shim, shims_end) = UnixStream::pair()?;
    rustix::io::fcntl_setfd(&shims_end, FdFlags::empty())?;
    let signals = reaper::adopt_orphans()?;
    super::volunteer_for_oom();
    let mut requests = BufReader::new(launcher.try_clone()?);
    let (pipes, order) = control::receive_order(&mut requests)?;
    let interior = order.interior().ok_or(io::ErrorKind::InvalidInput)?;
    let mut sandbox = spawn(&interior.mounts, shims_end)?;
    let pid = Pid::from_raw(sandbox.id().cast_signed()).ok_or(io::ErrorKind::NotFound)?;

    let broker = start(shim, requests, pipes, order);
    reaper::supervise(pid, signals, launcher, SHIM_GRACE)?;
    // Bubblewrap says nothing unless it has failed.
    let mut said = String::new();
    if let Some(mut stderr) = sandbox.take_stderr() {
        stderr.read_to_string(&mut said)?;
    }
    let served = broker.and_then(|broker| match broker {
        Some(thread) => {
            thread.join().unwrap_or_else(|_| Err(io::Error::other("the broker panicked")))
        }
        None => Ok(()),
    });
    if said.is_empty() { served } else { Err(io::Error::other(said.trim_end())) }
}

/// Completes the sandbox, has the shim start the program, and starts the broker. `None` if the shim
/// has failed, which it reports itself. On any failure the shim sees its socket close, and ends.
fn start(
    mut shim: UnixStream,
    requests: BufReader<UnixStream>,
    pipes: [OwnedFd; 4],
    order: Order,
) -> io::Result<Option<JoinHandle<io::Result<()>>>> {
    let interior = order.interior().ok_or(io::ErrorKind::InvalidInput)?;
    shim.set_read_timeout(Some(START_TIMEOUT))?;
    let namespace = Namespace::receive(&shim)?;
    namespace.furnish(interior, &order.cwd)?;
    let mut given = vec![requests.get_ref().try_clone()?.into()];
    given.extend(program::open_cgroups(&order)?);
    control::send_descriptors(&shim, &given)?;
    control::send_descriptors(&shim, &pipes)?;
    shim.write_all(&control::line(&order)?)?;
    drop((given, pipes));

    let Some(listener) = control::receive_any_descriptors(&shim)?.pop() else { return Ok(None) };
    let broker = Broker::new(interior.duties.clone(), namespace, listener, requests);
    // It must be able to do no more than the processes that it acts for.
    let serve = || confine::drop_capabilities().and_then(|()| broker.serve());
    std::thread::Builder::new().spawn(serve).map(Some)
}

fn spawn(mounts: &[Mount], socket: UnixStream) -> io::Result<MxcProcess> {
    let mut filesystem = FilesystemPolicy::default();
    for Mount { path, source, .. } in mounts.iter().filter(|mount| !mount.is_late) {
        let list = match source.as_ref().map(|it| it.access) {
            Some(Access::ReadWrite) => &mut filesystem.readwrite_paths,
            Some(Access::ReadOnly) => &mut filesystem.readonly_paths,
            None => &mut filesystem.denied_paths,
        };
        list.push(path.to_str().ok_or(io::ErrorKind::InvalidFilename)?.into());
    }
    let program = rustix::fs::open(OWN_PROGRAM, OFlags::PATH, Mode::empty())?;
    let (program, socket) = (program.as_raw_fd(), socket.as_raw_fd());
    let request = ContainerRequest {
        filesystem: Some(filesystem),
        containment: Containment::Bubblewrap,
        ..ContainerRequest::new(format!("exec /proc/self/fd/{program} {INNER_ARGUMENT} <&{socket}"))
    };
    mxc_sdk::v1::spawn(request, Default::default()).map_err(io::Error::other)
}
