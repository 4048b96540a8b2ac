//! Owning a process tree, from the launcher's side.

mod monitor;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use outrigger_wire::v1;
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::monitor::Gauge;
pub(crate) use self::monitor::Monitor;
use crate::control::{Exit, Report};
use crate::orphans::Shim;
use crate::scratch::Scratch;
use crate::stderr;

/// An unconfined process can hand its standard error to one that is not ours.
const DRAIN_GRACE: Duration = Duration::from_secs(1);

/// A program and all that it starts. Dropping this ends them.
pub struct Tree(Watch);

/// A view of a [`Tree`] that does not own it.
#[derive(Clone)]
pub struct Watch {
    /// Of the process at its top: the shim, or the entry that a library started.
    pub pid: u32,
    stop: CancellationToken,
    exit: watch::Receiver<Option<Exit>>,
    gauge: Arc<Gauge>,
}

impl Tree {
    pub(crate) fn new(
        pid: u32,
        stop: CancellationToken,
        exit: watch::Receiver<Option<Exit>>,
        gauge: Arc<Gauge>,
    ) -> Self {
        Self(Watch { pid, stop, exit, gauge })
    }

    pub fn watch(&self) -> &Watch {
        &self.0
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        self.0.stop.cancel();
    }
}

impl Watch {
    pub fn limits(&self) -> &v1::Limits {
        &self.gauge.limits
    }

    /// Whether a process of the tree has been killed for its memory.
    pub fn has_run_out_of_memory(&self) -> bool {
        self.gauge.has_run_out_of_memory()
    }

    /// Marks the end of a tool call. Returns once the attendant has all that the call caused.
    pub async fn settle(&self) {
        self.gauge.settle().await;
    }

    /// Ends the tree, and waits until it is gone. Close the program's input first. Safe to repeat,
    /// and the tree ends even if the wait is given up.
    pub async fn end(&self) -> Exit {
        self.stop.cancel();
        self.gone().await
    }

    /// For a program that should end by itself. `None` if it had to be ended.
    pub async fn gone_within(&self, limit: Duration) -> Option<Exit> {
        let exit = tokio::time::timeout(limit, self.gone()).await.ok();
        self.end().await;
        exit
    }

    /// Waits until the whole tree is gone, and its standard error is in the log.
    pub async fn gone(&self) -> Exit {
        let mut exit = self.exit.clone();
        let known = exit.wait_for(Option::is_some).await;
        known.ok().and_then(|exit| *exit).unwrap_or(Exit::Unknown)
    }
}

/// The task behind a [`Tree`]. It runs to its end whoever stops waiting.
pub(crate) struct Supervisor {
    pub(crate) launch_id: String,
    pub(crate) shim: Shim,
    pub(crate) control: UnixStream,
    pub(crate) order: Vec<u8>,
    pub(crate) stderr: pipe::Receiver,
    pub(crate) scratch: Vec<Arc<Scratch>>,
    pub(crate) monitor: Monitor,
    pub(crate) stop: CancellationToken,
    /// Gets the cause if the program does not start.
    pub(crate) started: oneshot::Sender<Result<(), String>>,
    pub(crate) exit: watch::Sender<Option<Exit>>,
}

impl Supervisor {
    pub(crate) async fn run(self) {
        let Self {
            launch_id, shim, mut control, order, stderr, scratch, mut monitor, stop, ..
        } = self;
        let complain = |step: &str, result: io::Result<()>| {
            if let Err(error) = result {
                tracing::warn!(correlation_id = launch_id, %error, "{step} failed");
            }
        };
        let id = launch_id.clone();
        let drain = tokio::spawn(async move { stderr::drain(stderr, &id).await });
        let drain = AbortOnDropHandle::new(drain);

        let (mut started, mut exit) = (Some(self.started), Exit::Unknown);
        let mut on_report = |report| match (report, started.take()) {
            (Report::Started, Some(started)) => drop(started.send(Ok(()))),
            (Report::Failed(cause), Some(started)) => drop(started.send(Err(cause))),
            (Report::Failed(cause), None) => complain("the sandbox", Err(io::Error::other(cause))),
            (Report::Ended(how), _) => exit = how,
            _ => {}
        };
        let stop = async {
            tokio::select! {
                () = stop.cancelled() => {}
                dead = shim.abandoned() => complain("watching the entry", dead),
            }
        };
        complain(
            "talking to the shim",
            monitor.converse(&mut control, &order, stop, &mut on_report).await,
        );
        drop(control);
        complain("reaping", shim.finish().await);

        let drained = async { tokio::time::timeout(DRAIN_GRACE, drain).await?? };
        complain("reading stderr", drained.await);
        let remove = || {
            monitor.finish();
            scratch
                .into_iter()
                .filter_map(Arc::into_inner)
                .map(Scratch::close)
                .fold(Ok(()), Result::and)
        };
        let removed = async { tokio::task::spawn_blocking(remove).await? };
        complain("removing the private folders", removed.await);
        tracing::info!(correlation_id = launch_id, ?exit, "the process tree is gone");
        self.exit.send_replace(Some(exit));
    }
}

#[cfg(test)]
mod tests;
