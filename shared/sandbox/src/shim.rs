//! The shim: our own binary, run again with no runtime. It confines one program, starts it, and
//! stays outside that confinement as the reaper of its tree. Under `mxc` there are two: the outer
//! shim makes the sandbox, and starts the inner one in it.

mod confine;
pub(crate) mod entry;
mod outer;
mod program;
mod reaper;

use std::ffi::OsString;
use std::io::{self, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::Pid;

use self::program::Program;
use crate::control::{self, OWN_PROGRAM, Report, SpawnSpec};
use crate::namespace::Namespace;
use crate::system::{SEARCH_PATH, os_result};

/// The first argument that makes the binary a shim.
const ARGUMENT: &str = "__shim";
/// The first argument of the inner shim.
const INNER_ARGUMENT: &str = "__inner";
/// How long the program has to notice that its input is closed.
const INPUT_GRACE: Duration = Duration::from_millis(250);
/// When the machine runs out of memory, the kernel kills a tree before the node or the user's own work.
const OOM_SCORE_ADJUSTMENT: &str = "500";

/// Runs as a shim, if that is what the arguments ask for. Call it first thing in `main`.
pub fn run(arguments: &[OsString]) -> Option<io::Result<()>> {
    match arguments {
        [only] if only == ARGUMENT => Some(serve_launcher()),
        [only] if only == INNER_ARGUMENT => Some(serve_inner()),
        [only] if only == outer::ARGUMENT => Some(outer::run()),
        [first, rest @ ..] if first == entry::DIRECT => Some(entry::direct(rest)),
        [first, rest @ ..] if first == entry::WRAPPER => Some(entry::wrapper(rest)),
        _ => None,
    }
}

/// Builds the command for the shim, or under `mxc` for the outer shim. It inherits no variable.
pub(crate) fn command(spec: &SpawnSpec, control: OwnedFd) -> Command {
    let mut command = Command::new(OWN_PROGRAM);
    let argument = if spec.interior().is_some() { outer::ARGUMENT } else { ARGUMENT };
    command.arg0("outrigger").arg(argument).current_dir("/");
    command.env_clear().env("PATH", SEARCH_PATH);
    command.stdin(control).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

fn standard_input() -> io::Result<UnixStream> {
    Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
}

/// Runs the shim of a launch that is not under `mxc`. Standard input is the control socket.
fn serve_launcher() -> io::Result<()> {
    serve(standard_input()?, || {
        raise_oom_score();
        let (pipes, spec) = control::receive_spec(&mut BufReader::new(standard_input()?))?;
        if spec.interior().is_some() {
            return Err(io::Error::other("this launch needs the outer shim"));
        }
        let cgroups = program::open_cgroups(&spec)?;
        Program { spec, pipes, cgroups, outer: None }.start()
    })
}

/// Runs the inner shim. Standard input leads to the outer shim, which passes on the control socket
/// and the spec.
fn serve_inner() -> io::Result<()> {
    let outer = standard_input()?;
    Namespace::offer(&outer)?;
    let mut given = control::receive_any_descriptors(&outer)?.into_iter();
    let launcher = given.next().ok_or(io::ErrorKind::UnexpectedEof)?;
    serve(launcher.into(), || {
        let (pipes, spec) = control::receive_spec(&mut BufReader::new(standard_input()?))?;
        Program { spec, pipes, cgroups: given.collect(), outer: Some(outer) }.start()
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
            return launcher.write_all(&control::json_line(&Report::Failed(error.to_string()))?);
        }
    };
    // If the launcher is gone the reaper sees that too, and must still run.
    let reported = launcher.write_all(&control::json_line(&Report::Started)?);
    let exit = reaper::supervise(program, signals, &launcher, INPUT_GRACE)?;
    reported.and(launcher.write_all(&control::json_line(&Report::Ended(exit))?))
}

/// Every process of the tree inherits the score. It fails only where `/proc` is read-only, or where
/// the node is held to a higher one.
fn raise_oom_score() {
    drop(std::fs::write("/proc/self/oom_score_adj", OOM_SCORE_ADJUSTMENT));
}

/// Keeps every descriptor but the standard three from the next `exec`. Safe to call after a fork.
pub(crate) fn hide_descriptors() -> io::Result<()> {
    // SAFETY: the call takes no pointer, and closes nothing now.
    let result =
        unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
    os_result(result).map(drop)
}
