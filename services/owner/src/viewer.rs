//! A viewer's stream. It reads the feed at its own pace, so it can slow nobody else.

use futures::{StreamExt, stream};
use outrigger_chat::Feed;
use outrigger_telemetry::{GaugeGuard, metrics};
use outrigger_transport::ResponseStream;
use outrigger_wire::Epoch;
use outrigger_wire::v1::{AttachResponse, Cursor, Frame, frame};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

pub(crate) struct Viewer {
    feed: watch::Receiver<Feed>,
    cursor: Option<Cursor>,
    /// These frames are read during the attach, so that its effects arrive as frames and not in a
    /// snapshot.
    first: Vec<Frame>,
    /// The driver cancels this to release the viewer. Dropping the viewer cancels it to tell the
    /// driver.
    link: CancellationToken,
    _on_drop: DropGuard,
    _counted: GaugeGuard,
}

impl Viewer {
    pub(crate) fn new(
        feed: watch::Receiver<Feed>,
        mut cursor: Option<Cursor>,
        link: CancellationToken,
    ) -> Self {
        let first = feed.borrow().read(&mut cursor);
        let _on_drop = link.clone().drop_guard();
        let _counted = GaugeGuard::new(&metrics().viewers);
        Self { feed, cursor, first, link, _on_drop, _counted }
    }

    pub(crate) fn epoch(&self) -> Epoch {
        Epoch(self.cursor.unwrap_or_default().epoch)
    }

    pub(crate) fn into_stream(self) -> ResponseStream<AttachResponse> {
        let batches = stream::unfold(Some(self), |viewer| async {
            let mut viewer = viewer?;
            let frames = viewer.next_frames().await?;
            let last = frames.last().and_then(|frame| frame.kind.as_ref());
            let goes_on = !matches!(last, Some(frame::Kind::SessionTerminal(_)));
            Some((frames, goes_on.then_some(viewer)))
        });
        batches
            .flat_map(stream::iter)
            .map(|frame| Ok(AttachResponse { frame: Some(frame) }))
            .boxed()
    }

    /// Returns `None` once it is released, or has had every frame.
    pub(crate) async fn next_frames(&mut self) -> Option<Vec<Frame>> {
        let mut frames = std::mem::take(&mut self.first);
        while frames.is_empty() && !self.link.is_cancelled() {
            frames = self.feed.borrow_and_update().read(&mut self.cursor);
            if frames.is_empty() {
                self.link.run_until_cancelled(self.feed.changed()).await?.ok()?;
            }
        }
        Some(frames).filter(|frames| !frames.is_empty())
    }
}
