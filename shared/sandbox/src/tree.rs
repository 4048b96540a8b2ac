//! The launcher's handle on a process tree, and the task that supervises it.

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

pub(crate) use self::monitor::Monitor;
use self::monitor::MonitorHandle;
use crate::control::{Exit, Report};
use crate::orphans::Shim;
use crate::scratch::Scratch;
use crate::stderr;

/// An unconfined process can hand its standard error to one that is not ours.
const DRAIN_GRACE: Duration = Duration::from_secs(1);

/// A program and all that it starts. Dropping this ends them.
pub struct Tree(pub(crate) TreeHandle);

/// A view of a [`Tree`] that does not own it.
#[derive(Clone)]
pub struct TreeHandle {
    /// The id of the tree's top process: the shim, or the entry that a library started.
    pub pid: u32,
    pub(crate) stop: CancellationToken,
    pub(crate) exit: watch::Receiver<Option<Exit>>,
    pub(crate) handle: Arc<MonitorHandle>,
}

impl Tree {
    pub fn watch(&self) -> &TreeHandle {
        &self.0
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        self.0.stop.cancel();
    }
}

impl TreeHandle {
    pub fn limits(&self) -> &v1::Limits {
        &self.handle.limits
    }

    /// Whether a process of the tree has been killed for its memory.
    pub fn has_run_out_of_memory(&self) -> bool {
        self.handle.has_run_out_of_memory()
    }

    /// Marks the end of a tool call. Returns once the attendant has all that the call caused.
    pub async fn settle(&self) {
        self.handle.settle().await;
    }

    /// Ends the tree, and waits until it is gone. Close the program's input first. Safe to repeat,
    /// and the tree ends even if the wait is given up.
    pub async fn end(&self) -> Exit {
        self.stop.cancel();
        self.gone().await
    }

    /// Waits for the program to end by itself. After `limit`, ends it and returns `None`.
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
    /// What must still be written to the shim.
    pub(crate) unsent: Vec<u8>,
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
            launch_id, shim, mut control, unsent, stderr, scratch, mut monitor, stop, ..
        } = self;
        let log_failure = |step: &str, result: io::Result<()>| {
            if let Err(error) = result {
                tracing::warn!(correlation_id = launch_id, %error, "{step} failed");
            }
        };
        let id = launch_id.clone();
        let drain = tokio::spawn(async move { stderr::drain(stderr, &id).await });
        let drain = AbortOnDropHandle::new(drain);

        let mut started = Some(self.started);
        let mut exit = Exit::Unknown;
        let mut on_report = |report| match (report, started.take()) {
            (Report::Started, Some(started)) => drop(started.send(Ok(()))),
            (Report::Failed(cause), Some(started)) => drop(started.send(Err(cause))),
            (Report::Failed(cause), None) => {
                log_failure("the sandbox", Err(io::Error::other(cause)))
            }
            (Report::Ended(how), _) => exit = how,
            _ => {}
        };
        let stop = async {
            tokio::select! {
                () = stop.cancelled() => {}
                dead = shim.abandoned() => log_failure("watching the entry", dead),
            }
        };
        log_failure(
            "talking to the shim",
            monitor.run(&mut control, &unsent, stop, &mut on_report).await,
        );
        drop(control);
        log_failure("reaping", shim.finish().await);

        let drained = async { tokio::time::timeout(DRAIN_GRACE, drain).await?? };
        log_failure("reading stderr", drained.await);
        let remove = || {
            monitor.finish();
            scratch
                .into_iter()
                .filter_map(Arc::into_inner)
                .map(Scratch::close)
                .fold(Ok(()), Result::and)
        };
        let removed = async { tokio::task::spawn_blocking(remove).await? };
        log_failure("removing the private folders", removed.await);
        tracing::info!(correlation_id = launch_id, ?exit, "the process tree is gone");
        self.exit.send_replace(Some(exit));
    }
}

#[cfg(test)]
mod tests;
