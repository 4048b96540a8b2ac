//! What exists only while a session runs: its feed, its viewers' links and its components.

use std::collections::HashMap;
use std::pin::Pin;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use outrigger_chat::ViewerId;
use outrigger_telemetry::{GaugeGuard, metrics};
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
    _running: GaugeGuard,
}

/// An input that comes from the running session itself.
pub(super) enum LiveEvent {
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
            _running: GaugeGuard::new(&metrics().sessions),
        }
    }

    /// This is cancel-safe.
    pub(super) async fn next(&mut self) -> LiveEvent {
        tokio::select! {
            report = self.runtime.next() => LiveEvent::Report(report.into()),
            Some(viewer) = self.broken_links.next() => {
                self.links.remove(&viewer);
                LiveEvent::ViewerLost(viewer)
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
        if let Some(link) = self.links.remove(&id) {
            link.cancel();
        }
    }

    pub(super) fn publish(&mut self, frames: Vec<frame::Kind>, elapsed: Duration) {
        frames.iter().for_each(|frame| self.observer.observe(frame));
        if !frames.is_empty() {
            self.share
                .feed
                .send_modify(|feed| frames.into_iter().for_each(|f| feed.publish(f, elapsed)));
        }
    }

    /// Ends the runtime without using the chat or the store.
    pub(super) async fn abort(mut self, error: Error, reason: StopReason, elapsed: Duration) {
        self.runtime.dispose().await;
        let error = (reason != StopReason::TakenOver).then_some(frame::Kind::OperationError(error));
        let terminal = frame::Kind::SessionTerminal(SessionTerminal { reason: reason.into() });
        self.publish(error.into_iter().chain([terminal]).collect(), elapsed);
    }
}
