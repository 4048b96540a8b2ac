//! What exists only while a session runs: its feed, its viewers' links and its components.

use std::collections::HashMap;
use std::pin::Pin;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use outrigger_chat::ViewerId;
use outrigger_telemetry::{Counted, metrics};
use outrigger_wire::v1::{Cursor, Error, SessionTerminal, StopReason, frame};

use tokio_util::sync::CancellationToken;

use super::observer::Observer;
use crate::replay::Share;
use crate::runtime::{Report, Runtime};
use crate::viewer::Viewer;

pub(super) struct Live {
    pub(super) runtime: Runtime,
    pub(super) observer: Observer,
    share: Share,
    links: HashMap<ViewerId, CancellationToken>,
    broken_links: FuturesUnordered<Pin<Box<dyn Future<Output = ViewerId> + Send + Sync>>>,
    _running: Counted,
}

/// An input that a running session makes for itself.
pub(super) enum Stirring {
    Report(Box<Report>),
    ViewerLost(ViewerId),
}

impl Live {
    pub(super) fn new(share: Share, runtime: Runtime, observer: Observer) -> Self {
        Self {
            runtime,
            observer,
            share,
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
        self.broken_links.push(Box::pin(link.clone().cancelled_owned().map(move |()| id)));
        Viewer::new(self.share.feed.subscribe(), cursor, link)
    }

    pub(super) fn release(&mut self, id: ViewerId) {
        self.links.remove(&id).inspect(|link| link.cancel());
    }

    pub(super) fn publish(&mut self, frames: Vec<frame::Kind>, elapsed: Duration) {
        frames.iter().for_each(|frame| self.observer.see(frame));
        if !frames.is_empty() {
            self.share
                .feed
                .send_modify(|feed| frames.into_iter().for_each(|f| feed.publish(f, elapsed)));
        }
    }

    /// Ends the runtime with no help from the chat or the store.
    pub(super) async fn abort(mut self, error: Error, reason: StopReason, elapsed: Duration) {
        self.runtime.dispose().await;
        let error = (reason != StopReason::TakenOver).then_some(frame::Kind::OperationError(error));
        let terminal = frame::Kind::SessionTerminal(SessionTerminal { reason: reason.into() });
        self.publish(error.into_iter().chain([terminal]).collect(), elapsed);
    }
}
