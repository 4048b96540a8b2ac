//! The shim: our own binary, run again with no runtime. It confines one program, starts it, and
//! stays outside that confinement as the reaper of its tree.

mod confine;
pub(crate) mod entry;
mod interior;
pub(crate) mod keeper;
mod reaper;
mod syscalls;

use std::ffi::{OsStr, OsString};
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::signal::SigSet;
use rustix::process::{Pid, Signal};

use self::confine::Cage;
use crate::control::{self, Order, Report};
use crate::gateway;

/// The first argument that makes the binary a shim.
pub(crate) const ARGUMENT: &str = "__shim";
/// The running program's own file, even after an upgrade has replaced it on disk.
pub(crate) const OWN_PROGRAM: &str = "/proc/self/exe";
/// How long the program has to notice that its input is closed.
const INPUT_GRACE: Duration = Duration::from_millis(250);

/// Runs as a shim, if that is what the arguments ask for. Call it first thing in `main`.
pub fn run(arguments: &[OsString]) -> Option<io::Result<()>> {
    match arguments {
        [only] if only == ARGUMENT => Some(serve()),
        [first, rest @ ..] if first == keeper::ARGUMENT => Some(keeper::run(rest)),
        [first, rest @ ..] if first == entry::DIRECT => Some(entry::direct(rest)),
        [first, rest @ ..] if first == entry::WRAPPER => Some(entry::wrapper(rest)),
        _ => None,
    }
}

/// Starts a shim or a keeper, which inherits no variable.
pub(crate) fn command(arguments: &[impl AsRef<OsStr>], control: OwnedFd) -> Command {
    let mut command = Command::new(OWN_PROGRAM);
    command.arg0("outrigger").args(arguments).current_dir("/");
    command.env_clear().env("PATH", keeper::SEARCH_PATH);
    command.stdin(control).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

/// The control socket is standard input.
fn serve() -> io::Result<()> {
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let started = reaper::adopt_orphans().and_then(|signals| Ok((signals, start(&socket)?)));
    let (signals, program) = match started {
        Ok(started) => started,
        Err(error) => return socket.write_all(&control::line(&Report::Failed(error.to_string()))?),
    };
    // If the launcher is gone the reaper sees that too, and must still run.
    let reported = socket.write_all(&control::line(&Report::Started)?);
    let exit = reaper::supervise(program, signals, &socket, INPUT_GRACE)?;
    reported.and(socket.write_all(&control::line(&Report::Ended(exit))?))
}

fn start(socket: &UnixStream) -> io::Result<Pid> {
    hide_descriptors()?;
    rustix::thread::set_name(c"outrigger")?;
    let [stdin, stdout, stderr, way_out] = control::receive_descriptors(socket)?;
    let mut line = String::new();
    BufReader::new(socket).read_line(&mut line)?;
    let order: Order = serde_json::from_str(&line)?;

    let interior = order.rules.as_ref().and_then(|rules| rules.interior.as_ref());
    interior.map(|interior| interior::furnish(interior, &order.cwd)).transpose()?;
    let way_out = interior.filter(|it| it.has_gateway).map(|_| UnixStream::from(way_out));
    way_out.iter().try_for_each(gateway::open)?;
    let is_own = order.program.is_none();
    let mut cage = order.rules.as_ref().map(|rules| Cage::new(rules, is_own)).transpose()?;

    let mut command = Command::new(order.program.as_deref().unwrap_or(OWN_PROGRAM.as_ref()));
    if is_own {
        command.arg0("outrigger");
    }
    command.args(order.args).env_clear().envs(order.env).current_dir(order.cwd);
    command.stdin(stdin).stdout(stdout).stderr(stderr).process_group(0);
    let enter = move || {
        SigSet::empty().thread_set_mask()?;
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        cage.take().map_or(Ok(()), Cage::enter)
    };
    // SAFETY: this process still has one thread, so the forked child may run any code.
    let child = unsafe { command.pre_exec(enter) }.spawn().map_err(|error| {
        io::Error::other(format!("starting {}: {error}", command.get_program().display()))
    })?;
    if let Some(launcher) = way_out {
        // It ends with this process. If it fails, the launcher sees its end close.
        std::thread::Builder::new().spawn(|| gateway::serve(launcher))?;
    }
    Ok(Pid::from_child(&child))
}

/// Keeps every descriptor but the standard three from the next `exec`. Safe to call after a fork.
pub(crate) fn hide_descriptors() -> io::Result<()> {
    // SAFETY: the call takes no pointer, and closes nothing now.
    match unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
