//! A response that is a stream of server-sent events.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use outrigger_wire::{limits, mcp};
use reqwest::Response;
use sse_stream::{Sse, SseStream};

use super::failure::Failure;

/// The read that completes an event may bring a part of the next.
const MAX_EVENT_BYTES: usize = limits::MCP_MESSAGE_BYTES + limits::PAGE_BYTES;
const DEFAULT_RETRY_DELAY: Duration = Duration::from_secs(1);

pub(super) struct Events {
    stream: BoxStream<'static, Result<Sse, sse_stream::Error>>,
    /// The number of bytes read since the last event.
    unparsed_bytes: Arc<AtomicUsize>,
    /// The event after which to resume if the stream breaks.
    pub(super) last_id: Option<String>,
    /// How long to wait before resuming.
    pub(super) retry_delay: Duration,
}

impl Events {
    pub(super) fn is_event_stream(response: &Response) -> bool {
        let kind = response.headers().get(http::header::CONTENT_TYPE);
        let is_stream = kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
        is_stream && response.status().is_success()
    }

    pub(super) fn new(response: Response, last_id: Option<String>) -> Self {
        let unparsed_bytes = Arc::new(AtomicUsize::new(0));
        let counted = unparsed_bytes.clone();
        let bytes = response.bytes_stream().map(move |chunk| {
            let chunk = chunk.map_err(io::Error::other)?;
            let is_too_large = counted.fetch_add(chunk.len(), Ordering::Relaxed) > MAX_EVENT_BYTES;
            if is_too_large { Err(io::Error::from(io::ErrorKind::FileTooLarge)) } else { Ok(chunk) }
        });
        Self {
            stream: SseStream::from_bytes_stream(bytes).boxed(),
            unparsed_bytes,
            last_id,
            retry_delay: DEFAULT_RETRY_DELAY,
        }
    }

    /// Returns the next event's type and data, or `None` if the stream has ended or broken.
    pub(super) async fn next(&mut self) -> Result<Option<(String, String)>, Failure> {
        loop {
            let Sse { event, data, id, retry } = match self.stream.next().await {
                Some(Ok(event)) => event,
                _ if self.unparsed_bytes.load(Ordering::Relaxed) > MAX_EVENT_BYTES => {
                    return Err(Failure::TooLarge(mcp::too_large()));
                }
                Some(Err(error)) => {
                    tracing::info!(%error, "a stream of events broke");
                    return Ok(None);
                }
                None => return Ok(None),
            };
            self.unparsed_bytes.store(0, Ordering::Relaxed);
            self.last_id = id.or(self.last_id.take());
            self.retry_delay =
                retry.map_or(self.retry_delay, |ms| Duration::from_millis(ms.clamp(50, 60_000)));
            if let Some(data) = data.filter(|data| !data.is_empty()) {
                return Ok(Some((event.unwrap_or_else(|| "message".into()), data)));
            }
        }
    }
}
