//! The broker: it carries out the system calls that the kernel cannot judge by itself.
//!
//! Landlock cannot protect one name in a writable folder, and a mount protects only what exists and
//! is not replaced. So a sandbox with protected paths has no right to change its project at all.
//! Each call that would is stopped by seccomp, and made here, on a copy of its arguments, if it is
//! allowed. Whatever the broker lets through unchanged is still refused by Landlock, so a process
//! gains nothing by changing an argument meanwhile. Connections are all made here, so that a Unix
//! socket of the host's cannot be reached through a grant.
//!
//! The broker is a thread of the outer shim. It runs outside the sandbox, with no capabilities.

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
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;

use self::approvals::Approvals;
use self::calls::Call;
use self::denials::Denials;
use self::listener::{Listener, Notification, Reply};
use self::sockets::Sockets;
use self::task::Task;
use crate::backend::interior::BrokerConfig;
use crate::control::{self, BrokerRequest, Report};
use crate::namespace::Namespace;
use crate::protection::Protection;

/// How often watched files are reviewed, and waiting processes are checked for life.
const TICK: Duration = Duration::from_millis(10);

pub(crate) struct Broker {
    config: BrokerConfig,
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
        config: BrokerConfig,
        namespace: Namespace,
        listener: OwnedFd,
        launcher: BufReader<UnixStream>,
    ) -> Self {
        Self {
            protection: Protection::new(config.protection.clone()),
            denials: Denials::new(&config.denied),
            sockets: Sockets::default(),
            approvals: Approvals::default(),
            listener: Arc::new(Listener::new(listener)),
            config,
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
            if has_launcher {
                watched.push(PollFd::new(self.launcher.get_ref(), PollFlags::IN));
            }
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut watched, tick.as_ref()))?;
            let calls = watched[0].revents();
            let has_request = watched.get(1).is_some_and(|launcher| !launcher.revents().is_empty());

            self.protection.review()?;
            self.approvals.forget_dead(&self.listener);
            if has_request {
                has_launcher = self.take_requests()?;
            }
            if calls.contains(PollFlags::IN) {
                if let Some(notification) = self.listener.receive()? {
                    self.handle(notification);
                }
            } else if !calls.is_empty() {
                return Ok(());
            }
            self.send_reports();
        }
    }

    /// Returns false once the launcher has closed its end.
    fn take_requests(&mut self) -> io::Result<bool> {
        loop {
            let mut line = String::new();
            if !matches!(self.launcher.read_line(&mut line), Ok(1..)) {
                return Ok(false);
            }
            match serde_json::from_str(&line)? {
                BrokerRequest::Settle => {
                    self.send_reports();
                    self.approvals.settle();
                }
                BrokerRequest::Answer { id, is_allowed } => {
                    for notification in self.approvals.answer(id, is_allowed) {
                        self.handle(notification);
                    }
                }
            }
            if self.launcher.buffer().is_empty() {
                return Ok(true);
            }
        }
    }

    fn handle(&mut self, notification: Notification) {
        let listener = self.listener.clone();
        let root = self.namespace.root();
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

    /// A failed write is ignored: it means that the launcher is gone and the tree is ending.
    fn send_reports(&mut self) {
        for path in self.protection.take_set_aside() {
            let text = format!(
                "`{}` would have had git run a program or look outside the project, so the sandbox \
                 moved it to the folder `set-aside` in Outrigger's home.",
                self.protection.rules().name(&path)
            );
            self.approvals.reports.push(Report::Notice { text, is_important: true });
        }
        for line in self.approvals.reports.drain(..).flat_map(|report| control::json_line(&report))
        {
            drop(self.launcher.get_ref().write_all(&line));
        }
    }
}

/// Converts an error of the broker's into the error number that the process gets.
fn errno(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::ACCESS)
}
