//! A viewer's stream. It reads the feed at its own pace, so it can slow nobody else.

use futures::{StreamExt, stream};
use outrigger_chat::Feed;
use outrigger_telemetry::{Counted, metrics};
use outrigger_transport::ResponseStream;
use outrigger_wire::v1::{AttachResponse, Cursor, Frame, frame};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

pub(crate) struct Viewer {
    feed: watch::Receiver<Feed>,
    cursor: Option<Cursor>,
    /// Read at the moment of the attach, so that nothing which the attach causes is in a snapshot.
    first: Vec<Frame>,
    /// Cancelled by the driver to release the viewer, and by dropping it to tell the driver.
    link: CancellationToken,
    _on_drop: DropGuard,
    _counted: Counted,
}

impl Viewer {
    pub(crate) fn new(
        feed: watch::Receiver<Feed>,
        mut cursor: Option<Cursor>,
        link: CancellationToken,
    ) -> Self {
        let first = feed.borrow().read(&mut cursor);
        let (_on_drop, _counted) = (link.clone().drop_guard(), Counted::new(&metrics().viewers));
        Self { feed, cursor, first, link, _on_drop, _counted }
    }

    /// The epoch that it follows.
    pub(crate) fn epoch(&self) -> u64 {
        self.cursor.unwrap_or_default().epoch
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

    /// `None` once it is released, or has had every frame.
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
