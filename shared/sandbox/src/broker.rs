//! The broker: it carries out the system calls that the kernel cannot judge by itself.
//!
//! Landlock cannot protect one name in a writable folder, and a mount protects only what exists and
//! is not replaced. So a sandbox with protected paths has no right to change its project at all.
//! Each call that would is stopped by seccomp, and made here, on a copy of its arguments, if it is
//! allowed. Whatever the broker lets through unchanged is still refused by Landlock, so a process
//! gains nothing by changing an argument meanwhile. Connections are all made here, so that a Unix
//! socket of the host's cannot be reached through a grant.
//!
//! It is a thread of the keeper, outside the sandbox, with no capability.

mod approvals;
pub(crate) mod calls;
mod denials;
mod files;
mod listener;
mod sockets;
mod task;

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use self::approvals::Approvals;
use self::calls::Call;
use self::denials::Denials;
use self::listener::{Listener, Notification, Reply};
pub(crate) use self::sockets::Redirect;
use self::sockets::Sockets;
use self::task::Task;
use crate::control::{self, Report, Request};
use crate::protection::{self, Protection};
use crate::shim::namespace::Namespace;

/// How often files on probation are looked at, and waiting processes checked for life.
const TICK: Duration = Duration::from_millis(10);

/// What a launch's broker does.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Duties {
    /// The folders that only the broker can change, each with its device and inode on the host.
    pub(crate) brokered: Vec<(PathBuf, Option<(u64, u64)>)>,
    /// Folders that the process changes by itself, even inside those.
    pub(crate) direct: Vec<PathBuf>,
    pub(crate) protection: protection::Rules,
    /// The denied paths inside grants, whether they exist or not.
    pub(crate) denied: Vec<PathBuf>,
    pub(crate) redirects: Vec<Redirect>,
}

pub(crate) struct Broker {
    duties: Duties,
    namespace: Namespace,
    listener: Arc<Listener>,
    launcher: BufReader<UnixStream>,
    protection: Protection,
    denials: Denials,
    sockets: Sockets,
    approvals: Approvals,
}

impl Broker {
    pub(crate) fn new(
        duties: Duties,
        namespace: Namespace,
        listener: OwnedFd,
        launcher: BufReader<UnixStream>,
    ) -> Self {
        Self {
            protection: Protection::new(duties.protection.clone()),
            denials: Denials::new(&duties.denied),
            sockets: Sockets::default(),
            approvals: Approvals::default(),
            listener: Arc::new(Listener::new(listener)),
            duties,
            namespace,
            launcher,
        }
    }

    /// Returns once no process is left. If it fails, every brokered call fails from then on.
    pub(crate) fn serve(mut self) -> io::Result<()> {
        let served = self.serve_calls();
        let finished = self.protection.finish();
        self.send_reports();
        served.and(finished)
    }

    fn serve_calls(&mut self) -> io::Result<()> {
        let mut has_launcher = true;
        loop {
            let is_busy = self.protection.is_watching() || self.approvals.is_waiting();
            let tick = Timespec::try_from(TICK).ok().filter(|_| is_busy);
            let mut watched = vec![PollFd::new(&*self.listener, PollFlags::IN)];
            watched
                .extend(has_launcher.then(|| PollFd::new(self.launcher.get_ref(), PollFlags::IN)));
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut watched, tick.as_ref()))?;
            let calls = watched[0].revents();
            let has_request = watched.get(1).is_some_and(|it| !it.revents().is_empty());

            self.protection.review()?;
            self.approvals.forget_dead(&self.listener);
            if has_request {
                has_launcher = self.take_requests()?;
            }
            if calls.contains(PollFlags::IN) {
                self.listener.receive()?.into_iter().for_each(|it| self.handle(it));
            } else if !calls.is_empty() {
                return Ok(());
            }
            self.send_reports();
        }
    }

    /// False once the launcher has said all that it will.
    fn take_requests(&mut self) -> io::Result<bool> {
        loop {
            let mut line = String::new();
            if !matches!(self.launcher.read_line(&mut line), Ok(1..)) {
                return Ok(false);
            }
            match serde_json::from_str(&line)? {
                Request::Settle => {
                    self.send_reports();
                    self.approvals.settle();
                }
                Request::Answer { id, is_allowed } => {
                    self.approvals
                        .answer(id, is_allowed)
                        .into_iter()
                        .for_each(|it| self.handle(it));
                }
            }
            if self.launcher.buffer().is_empty() {
                return Ok(true);
            }
        }
    }

    fn handle(&mut self, notification: Notification) {
        let (listener, root) = (self.listener.clone(), self.namespace.root());
        let task = Task::new(&listener, notification, &root);
        let reply = match Call::of(&notification) {
            Some(Call::Socket(call)) => self.socket_call(&task, call),
            Some(Call::File(call)) => self.file_call(&task, call),
            None => Err(Errno::NOSYS),
        };
        // A notice must reach the launcher before the process can end.
        self.send_reports();
        listener.reply(notification.id, reply.unwrap_or_else(Reply::Error));
    }

    /// With no launcher nobody is left to tell, and the tree is ending.
    fn send_reports(&mut self) {
        for path in self.protection.take_set_aside() {
            let text = format!(
                "`{}` would have had git run a program or look outside the project, so the sandbox \
                 moved it to the folder `set-aside` in Outrigger's home.",
                self.protection.rules().name(&path)
            );
            self.approvals.reports.push(Report::Notice { text, is_important: true });
        }
        for line in self.approvals.reports.drain(..).flat_map(|report| control::line(&report)) {
            drop(self.launcher.get_ref().write_all(&line));
        }
    }
}

/// What a process is told of a failure of the broker's own.
fn errno(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::ACCESS)
}
