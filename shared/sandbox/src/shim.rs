//! The shim: our own binary, run again with no runtime. It confines one program, starts it, and
//! stays outside that confinement as the reaper of its tree.

mod confine;
pub(crate) mod entry;
pub(crate) mod keeper;
pub(crate) mod namespace;
mod program;
mod reaper;
pub(crate) mod syscalls;

use std::ffi::OsString;
use std::io::{self, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::Pid;

use self::namespace::Namespace;
use self::program::Program;
use crate::control::{self, Order, Report};

/// The first argument that makes the binary a shim.
const ARGUMENT: &str = "__shim";
/// The same for one that a keeper has started in its sandbox.
const INNER_ARGUMENT: &str = "__inner";
/// The running program's own file, even after an upgrade has replaced it on disk.
pub(crate) const OWN_PROGRAM: &str = "/proc/self/exe";
/// How long the program has to notice that its input is closed.
const INPUT_GRACE: Duration = Duration::from_millis(250);
/// When the machine runs out of memory, the kernel kills a tree before the node or the user's own work.
const OOM_SCORE_ADJUSTMENT: &str = "500";

/// Runs as a shim, if that is what the arguments ask for. Call it first thing in `main`.
pub fn run(arguments: &[OsString]) -> Option<io::Result<()>> {
    match arguments {
        [only] if only == ARGUMENT => Some(serve_launcher()),
        [only] if only == INNER_ARGUMENT => Some(serve_keeper()),
        [only] if only == keeper::ARGUMENT => Some(keeper::run()),
        [first, rest @ ..] if first == entry::DIRECT => Some(entry::direct(rest)),
        [first, rest @ ..] if first == entry::WRAPPER => Some(entry::wrapper(rest)),
        _ => None,
    }
}

/// Starts the shim or the keeper of an order. It inherits no variable.
pub(crate) fn command(order: &Order, control: OwnedFd) -> Command {
    let mut command = Command::new(OWN_PROGRAM);
    let argument = if order.interior().is_some() { keeper::ARGUMENT } else { ARGUMENT };
    command.arg0("outrigger").arg(argument).current_dir("/");
    command.env_clear().env("PATH", keeper::SEARCH_PATH);
    command.stdin(control).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

fn standard_input() -> io::Result<UnixStream> {
    Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
}

/// The control socket is standard input.
fn serve_launcher() -> io::Result<()> {
    serve(standard_input()?, || {
        volunteer_for_oom();
        let (pipes, order) = control::receive_order(&mut BufReader::new(standard_input()?))?;
        if order.interior().is_some() {
            return Err(io::Error::other("this order needs a keeper"));
        }
        let cgroups = program::open_cgroups(&order)?;
        Program { order, pipes, cgroups, keeper: None }.start()
    })
}

/// Standard input leads to the keeper, which passes the control socket and the order on.
fn serve_keeper() -> io::Result<()> {
    let keeper = standard_input()?;
    Namespace::offer(&keeper)?;
    let mut given = control::receive_any_descriptors(&keeper)?.into_iter();
    let launcher = given.next().ok_or(io::ErrorKind::UnexpectedEof)?;
    serve(launcher.into(), || {
        let (pipes, order) = control::receive_order(&mut BufReader::new(standard_input()?))?;
        Program { order, pipes, cgroups: given.collect(), keeper: Some(keeper) }.start()
    })
}

fn serve(mut launcher: UnixStream, start: impl FnOnce() -> io::Result<Pid>) -> io::Result<()> {
    let started = reaper::adopt_orphans().and_then(|signals| {
        hide_descriptors()?;
        rustix::thread::set_name(c"outrigger")?;
        Ok((signals, start()?))
    });
    let (signals, program) = match started {
        Ok(started) => started,
        Err(error) => {
            return launcher.write_all(&control::line(&Report::Failed(error.to_string()))?);
        }
    };
    // If the launcher is gone the reaper sees that too, and must still run.
    let reported = launcher.write_all(&control::line(&Report::Started)?);
    let exit = reaper::supervise(program, signals, &launcher, INPUT_GRACE)?;
    reported.and(launcher.write_all(&control::line(&Report::Ended(exit))?))
}

/// Every process of the tree inherits it. It fails only where `/proc` is read-only, or where the
/// node is held to a higher one.
fn volunteer_for_oom() {
    drop(std::fs::write("/proc/self/oom_score_adj", OOM_SCORE_ADJUSTMENT));
}

/// Keeps every descriptor but the standard three from the next `exec`. Safe to call after a fork.
pub(crate) fn hide_descriptors() -> io::Result<()> {
    // SAFETY: the call takes no pointer, and closes nothing now.
    match unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
