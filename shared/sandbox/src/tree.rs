//! Owning a process tree, from the launcher's side.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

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
}

impl Tree {
    pub(crate) fn new(
        pid: u32,
        stop: CancellationToken,
        exit: watch::Receiver<Option<Exit>>,
    ) -> Self {
        Self(Watch { pid, stop, exit })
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
    pub(crate) scratch: Option<Scratch>,
    pub(crate) stop: CancellationToken,
    /// Gets the cause if the program does not start.
    pub(crate) started: oneshot::Sender<Result<(), String>>,
    pub(crate) exit: watch::Sender<Option<Exit>>,
}

impl Supervisor {
    pub(crate) async fn run(self) {
        let Self { launch_id, shim, mut control, order, stderr, scratch, stop, .. } = self;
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
            (Report::Started, None) => {}
        };
        let stop = async {
            tokio::select! {
                () = stop.cancelled() => {}
                dead = shim.abandoned() => complain("watching the entry", dead),
            }
        };
        complain("talking to the shim", converse(&mut control, &order, stop, &mut on_report).await);
        drop(control);
        complain("reaping", shim.finish().await);

        let drained = async { tokio::time::timeout(DRAIN_GRACE, drain).await?? };
        complain("reading stderr", drained.await);
        if let Some(scratch) = scratch {
            let removed = async { tokio::task::spawn_blocking(|| scratch.close()).await? };
            complain("removing the private folders", removed.await);
        }
        tracing::info!(correlation_id = launch_id, ?exit, "the process tree is gone");
        self.exit.send_replace(Some(exit));
    }
}

/// Sends the order, and passes on reports until the shim closes its end.
async fn converse(
    control: &mut UnixStream,
    order: &[u8],
    stop: impl Future<Output = ()>,
    on_report: &mut (impl FnMut(Report) + Send),
) -> io::Result<()> {
    let (reader, mut writer) = control.split();
    writer.write_all(order).await?;
    let mut lines = BufReader::new(reader).lines();
    let (mut stop, mut stopping) = (std::pin::pin!(stop), false);
    loop {
        tokio::select! {
            () = &mut stop, if !stopping => {
                stopping = true;
                writer.shutdown().await?;
            }
            line = lines.next_line() => match line? {
                Some(line) => on_report(serde_json::from_str(&line)?),
                None => return Ok(()),
            }
        }
    }
}

#[cfg(test)]
mod tests;
