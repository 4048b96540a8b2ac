//! The shim: our own binary, run again with one thread and no runtime. It confines one program,
//! starts it, and stays outside the sandbox as the reaper of its tree.

mod confine;
mod reaper;
mod syscalls;

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Pid, Signal};

use self::confine::Cage;
use crate::backend::OWN_PROGRAM;
use crate::control::{self, Order, Report, Rules};

/// The first argument that makes the binary a shim.
pub const ARGUMENT: &str = "__shim";

/// Runs as the shim. Call it first thing in `main`, with the control socket as standard input.
pub fn run() -> io::Result<()> {
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let program = match start(&socket) {
        Ok(program) => program,
        Err(error) => return socket.write_all(&control::line(&Report::Failed(error.to_string()))?),
    };
    // If the launcher is gone the reaper sees that too, and must still run.
    let reported = socket.write_all(&control::line(&Report::Started)?);
    let exit = reaper::supervise(program, &socket)?;
    reported.and(socket.write_all(&control::line(&Report::Ended(exit))?))
}

fn start(socket: &UnixStream) -> io::Result<Pid> {
    hide_descriptors()?;
    rustix::process::setsid()?;
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;

    let [stdin, stdout, stderr] = control::receive_pipes(socket)?;
    let mut line = String::new();
    BufReader::new(socket).read_line(&mut line)?;
    let order: Order = serde_json::from_str(&line)?;

    let mut cage = match &order.confinement {
        Rules::Unconfined => None,
        Rules::Contained { grants, network } => {
            Some(Cage::new(grants, *network, order.program.is_none())?)
        }
    };
    let mut command = Command::new(order.program.as_deref().unwrap_or(OWN_PROGRAM.as_ref()));
    if order.program.is_none() {
        command.arg0("outrigger");
    }
    command.args(order.args).env_clear().envs(order.env).current_dir(order.cwd);
    command.stdin(stdin).stdout(stdout).stderr(stderr).process_group(0);
    let enter = move || {
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        cage.take().map_or(Ok(()), Cage::enter)
    };
    // SAFETY: this process has one thread, so the forked child may run any code.
    let child = unsafe { command.pre_exec(enter) }.spawn().map_err(|error| {
        io::Error::other(format!("starting {}: {error}", command.get_program().display()))
    })?;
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
