//! Starting the program of an order, bounded and confined.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::SigSet;
use rustix::process::{Pid, Resource, Rlimit, Signal};
use rustix::thread::CpuSet;

use super::confine::Cage;
use super::{OWN_PROGRAM, namespace};
use crate::control::{self, Bounds, Order};
use crate::{Terminal, gateway};

pub(super) struct Program {
    pub(super) order: Order,
    /// Its standard three, and the gateway's socket.
    pub(super) pipes: [OwnedFd; 4],
    pub(super) cgroups: Vec<OwnedFd>,
    /// Under `mxc`. It is sent the broker's end of the filter.
    pub(super) keeper: Option<UnixStream>,
}

pub(super) fn open_cgroups(order: &Order) -> io::Result<Vec<OwnedFd>> {
    let open = |path| File::options().write(true).open(path).map(OwnedFd::from);
    order.bounds.cgroups.iter().map(open).collect()
}

fn apply(bounds: &Bounds, cgroups: &[OwnedFd]) -> io::Result<()> {
    for cgroup in cgroups {
        rustix::io::write(cgroup, b"0")?;
    }
    if let Some(most) = bounds.processes {
        let most = Some(
            rustix::process::getrlimit(Resource::Nproc).maximum.map_or(most, |it| it.min(most)),
        );
        rustix::process::setrlimit(Resource::Nproc, Rlimit { current: most, maximum: most })?;
    }
    if !bounds.processors.is_empty() {
        let mut set = CpuSet::new();
        for processor in &bounds.processors {
            set.set(*processor);
        }
        rustix::thread::sched_setaffinity(None, &set)?;
    }
    Ok(())
}

impl Program {
    pub(super) fn start(self) -> io::Result<Pid> {
        let Self { order, pipes: [mut stdin, mut stdout, mut stderr, way_out], cgroups, keeper } =
            self;
        let way_out = UnixStream::from(way_out);
        if let Some(request) = order.terminal {
            let (Terminal(launchers), terminal) = Terminal::open(request)?;
            control::send_descriptors(&way_out, &[launchers])?;
            if request.has_errors {
                stderr = terminal.try_clone()?;
            }
            (stdin, stdout) = (terminal.try_clone()?, terminal);
        }
        if let Some(interior) = order.interior() {
            interior.mounts.iter().try_for_each(namespace::check)?;
            gateway::open(&way_out, interior.exits)?;
        }
        let (has_terminal, has_gateway) = (order.terminal.is_some(), order.interior().is_some());
        let mut cage = Cage::new(&order, has_terminal.then_some(&stdin))?;

        let mut command = Command::new(order.program.as_deref().unwrap_or(OWN_PROGRAM.as_ref()));
        if order.program.is_none() {
            command.arg0("outrigger");
        }
        command.args(order.args).env_clear().envs(order.env).current_dir(order.cwd);
        command.stdin(stdin).stdout(stdout).stderr(stderr);
        let enter = move || {
            if has_terminal {
                rustix::process::setsid()?;
                rustix::process::ioctl_tiocsctty(io::stdin())?;
            } else {
                rustix::process::setpgid(None, None)?;
            }
            SigSet::empty().thread_set_mask()?;
            rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
            apply(&order.bounds, &cgroups)?;
            cage.take().map_or(Ok(()), |cage| cage.enter(keeper.as_ref()))
        };
        // SAFETY: this process still has one thread, so the forked child may run any code.
        let child = unsafe { command.pre_exec(enter) }.spawn().map_err(|error| {
            io::Error::other(format!("starting {}: {error}", command.get_program().display()))
        })?;
        if has_gateway {
            // It ends with this process. If it fails, the launcher sees its end close.
            std::thread::Builder::new().spawn(|| gateway::serve(way_out))?;
        }
        Ok(Pid::from_child(&child))
    }
}
