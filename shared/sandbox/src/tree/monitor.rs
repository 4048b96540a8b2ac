//! Follows a running tree: what its shim and its broker report, and what its limits have cost it.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::StreamExt;
use futures::future::{AbortHandle, Abortable, OptionFuture};
use futures::stream::FuturesUnordered;
use outrigger_wire::v1::sandbox_question::Subject;
use outrigger_wire::v1::{self, ChangeRequest, SandboxDecision};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, oneshot};

use crate::EventSender;
use crate::control::{self, BrokerRequest, Question, Report};
use crate::limits::{Breach, TreeLimits, Watchdog};

/// A process can stall its own broker, and must not hold a result up by that.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(2);
/// How soon a kill for memory is noticed, if no tool call ends first.
const MEMORY_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) struct Monitor {
    attendant: EventSender,
    tree_limits: Option<TreeLimits>,
    watchdog: Option<Watchdog>,
    has_broker: bool,
    handle: Arc<MonitorHandle>,
    /// Requests to settle. Each is answered by dropping its sender.
    settling: mpsc::Receiver<oneshot::Sender<()>>,
    memory_kills: u64,
}

/// What a tree's owner can see of its monitor.
pub(crate) struct MonitorHandle {
    pub(super) limits: v1::Limits,
    has_run_out_of_memory: AtomicBool,
    settling: mpsc::Sender<oneshot::Sender<()>>,
}

impl MonitorHandle {
    pub(super) fn has_run_out_of_memory(&self) -> bool {
        self.has_run_out_of_memory.load(Ordering::Relaxed)
    }

    /// A tree that has ended has nothing more to report.
    pub(super) async fn settle(&self) {
        let (pending, settled) = oneshot::channel();
        let settle = async {
            drop(self.settling.send(pending).await);
            drop(settled.await);
        };
        if tokio::time::timeout(SETTLE_TIMEOUT, settle).await.is_err() {
            tracing::warn!("a sandbox's broker is slow, so its notices may come late");
        }
    }
}

impl Monitor {
    pub(crate) fn new(
        attendant: EventSender,
        tree_limits: Option<TreeLimits>,
        watchdog: Option<Watchdog>,
        has_broker: bool,
    ) -> (Self, Arc<MonitorHandle>) {
        let (sender, settling) = mpsc::channel(1);
        let limits = tree_limits.as_ref().map(|limits| limits.report.clone()).unwrap_or_default();
        let handle = Arc::new(MonitorHandle {
            limits,
            has_run_out_of_memory: false.into(),
            settling: sender,
        });
        let monitor = Self {
            attendant,
            tree_limits,
            watchdog,
            has_broker,
            handle: handle.clone(),
            settling,
            memory_kills: 0,
        };
        (monitor, handle)
    }

    /// Writes `unsent`, and follows the tree until the shim's end closes. The reports of its start
    /// and its end go to `on_report`.
    pub(super) async fn run(
        &mut self,
        control: &mut UnixStream,
        unsent: &[u8],
        stop: impl Future<Output = ()>,
        on_report: &mut (impl FnMut(Report) + Send),
    ) -> io::Result<()> {
        let (reader, mut writer) = control.split();
        writer.write_all(unsent).await?;
        let mut lines = BufReader::new(reader).lines();
        let mut stop = pin!(stop);
        let mut questions = FuturesUnordered::new();
        let mut withdrawals = HashMap::new();
        let mut unsettled = VecDeque::new();
        let mut is_stopping = false;
        let watchdog = self.watchdog;
        let watch = || OptionFuture::from(watchdog.map(Watchdog::until_breach));
        let mut breach = pin!(watch());
        let mut interval = tokio::time::interval(MEMORY_INTERVAL);
        loop {
            let mut request = None;
            let mut must_stop = false;
            tokio::select! {
                () = &mut stop, if !is_stopping => must_stop = true,
                Some(breached) = &mut breach, if watchdog.is_some() && !is_stopping => {
                    must_stop = self.note_breach(&breached);
                    breach.set(watch());
                }
                _ = interval.tick() => self.note_memory_kills(),
                Some(pending) = self.settling.recv() => {
                    self.note_memory_kills();
                    if self.has_broker && !is_stopping {
                        unsettled.push_back(pending);
                        request = Some(BrokerRequest::Settle);
                    }
                }
                Some(answered) = questions.next() => if let Ok((id, is_allowed)) = answered {
                    withdrawals.remove(&id);
                    request = Some(BrokerRequest::Answer { id, is_allowed });
                },
                line = lines.next_line() => match line {
                    // That is how a socket closes whose last request was not read.
                    Err(error) if error.kind() == io::ErrorKind::ConnectionReset => return Ok(()),
                    Ok(None) => return Ok(()),
                    line => match serde_json::from_str(&line?.unwrap_or_default())? {
                        Report::Notice { text, is_important } => self.attendant.notify(text, is_important),
                        Report::Question { id, question } => {
                            let (withdrawal, registration) = AbortHandle::new_pair();
                            withdrawals.insert(id, withdrawal);
                            questions.push(Abortable::new(ask(self.attendant.clone(), id, question), registration));
                        }
                        Report::Withdrawn(id) => if let Some(withdrawal) = withdrawals.remove(&id) {
                            withdrawal.abort();
                        },
                        Report::Settled => drop(unsettled.pop_front()),
                        other => on_report(other),
                    },
                },
            }
            if must_stop {
                is_stopping = true;
                writer.shutdown().await?;
            } else if let Some(request) = request.filter(|_| !is_stopping) {
                // If the outer shim has gone, its end of the socket says so.
                drop(writer.write_all(&control::json_line(&request)?).await);
            }
        }
    }

    /// Call it once the tree is gone. It removes the cgroup, and so blocks.
    pub(super) fn finish(mut self) {
        self.note_memory_kills();
    }

    /// Returns whether the tree must end.
    fn note_breach(&self, breach: &Breach) -> bool {
        match breach {
            Breach::Memory => self.note_out_of_memory(),
            Breach::Threads => {
                let most = self.handle.limits.processes;
                let text = format!(
                    "Its processes were all ended, since they had more than {most} threads."
                );
                self.attendant.notify(text, true);
            }
        }
        matches!(breach, Breach::Threads)
    }

    fn note_memory_kills(&mut self) {
        let kills = self.tree_limits.as_ref().map_or(0, TreeLimits::memory_kills);
        if kills > std::mem::replace(&mut self.memory_kills, kills) {
            self.note_out_of_memory();
        }
    }

    fn note_out_of_memory(&self) {
        self.handle.has_run_out_of_memory.store(true, Ordering::Relaxed);
        let text = format!(
            "A process was killed because its sandbox ran out of memory. The limit is {} MiB, and \
             `limits.memory` in a trust profile sets another.",
            self.handle.limits.memory_bytes >> 20
        );
        self.attendant.notify(text, true);
    }
}

async fn ask(attendant: EventSender, id: u64, question: Question) -> (u64, bool) {
    let Question { path, scope, program, details } = question;
    let decision =
        attendant.ask(Subject::Change(ChangeRequest { path, scope, program, details })).await;
    (id, decision != SandboxDecision::Unspecified)
}
