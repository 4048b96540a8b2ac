//! Starts a program with its limits and restrictions applied.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::SigSet;
use rustix::process::{Pid, Resource, Rlimit, Signal};
use rustix::thread::CpuSet;

use super::confine::Restrictions;
use crate::control::{self, Bounds, OWN_PROGRAM, SpawnSpec};
use crate::{Terminal, gateway, namespace};

pub(super) struct Program {
    pub(super) spec: SpawnSpec,
    /// The program's stdin, stdout and stderr, and the gateway's socket.
    pub(super) pipes: [OwnedFd; 4],
    pub(super) cgroups: Vec<OwnedFd>,
    /// The socket to the outer shim, under `mxc`. The seccomp listener is sent on it.
    pub(super) outer: Option<UnixStream>,
}

pub(super) fn open_cgroups(spec: &SpawnSpec) -> io::Result<Vec<OwnedFd>> {
    let open = |path| File::options().write(true).open(path).map(OwnedFd::from);
    spec.bounds.cgroups.iter().map(open).collect()
}

fn apply(bounds: &Bounds, cgroups: &[OwnedFd]) -> io::Result<()> {
    for cgroup in cgroups {
        rustix::io::write(cgroup, b"0")?;
    }
    if let Some(most) = bounds.processes {
        let most = Some(
            rustix::process::getrlimit(Resource::Nproc).maximum.map_or(most, |hard| hard.min(most)),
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
        let Self {
            spec,
            pipes: [mut stdin, mut stdout, mut stderr, gateway_socket],
            cgroups,
            outer,
        } = self;
        let gateway_socket = UnixStream::from(gateway_socket);
        if let Some(request) = spec.terminal {
            let (Terminal(launchers), terminal) = Terminal::open(request)?;
            control::send_descriptors(&gateway_socket, &[launchers])?;
            if request.has_errors {
                stderr = terminal.try_clone()?;
            }
            (stdin, stdout) = (terminal.try_clone()?, terminal);
        }
        if let Some(interior) = spec.interior() {
            interior.mounts.iter().try_for_each(namespace::check)?;
            gateway::open(&gateway_socket, interior.exits)?;
        }
        let has_terminal = spec.terminal.is_some();
        let has_gateway = spec.interior().is_some();
        let mut restrictions = Restrictions::new(&spec, has_terminal.then_some(&stdin))?;

        let mut command = Command::new(spec.program.as_deref().unwrap_or(OWN_PROGRAM.as_ref()));
        if spec.program.is_none() {
            command.arg0("outrigger");
        }
        command.args(spec.args).env_clear().envs(spec.env).current_dir(spec.cwd);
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
            apply(&spec.bounds, &cgroups)?;
            restrictions.take().map_or(Ok(()), |restrictions| restrictions.enter(outer.as_ref()))
        };
        // SAFETY: this process still has one thread, so the forked child may run any code.
        let child = unsafe { command.pre_exec(enter) }.spawn().map_err(|error| {
            io::Error::other(format!("starting {}: {error}", command.get_program().display()))
        })?;
        if has_gateway {
            // The thread ends with this process. If it fails, the launcher sees its end close.
            std::thread::Builder::new().spawn(|| gateway::serve(gateway_socket))?;
        }
        Ok(Pid::from_child(&child))
    }
}
