//! What exists only while a session runs: its feed, its viewers' links and its components.

use std::collections::HashMap;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use outrigger_chat::{Chat, Feed, Now, ViewerId};
use outrigger_telemetry::{Counted, metrics};
use outrigger_wire::v1::{Cursor, Error, SessionTerminal, StopReason, frame};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::runtime::{Report, Runtime};
use crate::viewer::Viewer;

pub(super) struct Live {
    pub(super) runtime: Runtime,
    feed: watch::Sender<Feed>,
    links: HashMap<ViewerId, CancellationToken>,
    broken_links: FuturesUnordered<BoxFuture<'static, ViewerId>>,
    _running: Counted,
}

/// An input that a running session makes for itself.
pub(super) enum Stirring {
    Report(Box<Report>),
    ViewerLost(ViewerId),
}

impl Stirring {
    pub(super) fn apply(self, chat: &mut Chat, now: Now) {
        match self {
            Self::ViewerLost(viewer) => chat.lose(viewer, now),
            Self::Report(report) => match *report {
                Report::Model(attempt, event) => chat.model_event(attempt, event, now),
                Report::Result(attempt, report) => chat.tool_result(attempt, report, now),
                Report::Ready { index, containment, names } => {
                    chat.tool_ready(index, containment, names, now)
                }
                Report::Failed { index, error } => chat.tool_failed(index, error, now),
            },
        }
    }
}

impl Live {
    pub(super) fn new(feed: Feed, runtime: Runtime) -> Self {
        Self {
            runtime,
            feed: watch::Sender::new(feed),
            links: HashMap::new(),
            broken_links: FuturesUnordered::new(),
            _running: Counted::new(&metrics().sessions),
        }
    }

    /// Safe to cancel.
    pub(super) async fn next(&mut self) -> Stirring {
        tokio::select! {
            report = self.runtime.next() => Stirring::Report(report.into()),
            Some(viewer) = self.broken_links.next() => {
                self.links.remove(&viewer);
                Stirring::ViewerLost(viewer)
            }
        }
    }

    pub(super) fn admit(&mut self, id: ViewerId, cursor: Option<Cursor>) -> Viewer {
        let link = CancellationToken::new();
        self.links.insert(id, link.clone());
        self.broken_links.push(link.clone().cancelled_owned().map(move |()| id).boxed());
        Viewer::new(self.feed.subscribe(), cursor, link)
    }

    pub(super) fn release(&mut self, id: ViewerId) {
        self.links.remove(&id).inspect(|link| link.cancel());
    }

    pub(super) fn publish(&self, frames: Vec<frame::Kind>, elapsed: Duration) {
        if !frames.is_empty() {
            self.feed.send_modify(|feed| frames.into_iter().for_each(|f| feed.publish(f, elapsed)));
        }
    }

    /// Ends the runtime with no help from the chat or the store.
    pub(super) async fn abort(mut self, error: Error, elapsed: Duration) {
        self.runtime.dispose().await;
        let terminal = SessionTerminal { reason: StopReason::Crashed.into() };
        self.publish(
            vec![frame::Kind::OperationError(error), frame::Kind::SessionTerminal(terminal)],
            elapsed,
        );
    }
}
