//! Ending a response that has stopped making progress, though it may still send pings.

use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use tokio::time::{Instant, timeout_at};

/// Whether these bytes of an event stream hold more than comments and pings.
fn is_progress(chunk: &[u8]) -> bool {
    let is_filler = |line: &str| {
        let letters: String = line.chars().filter(char::is_ascii_alphabetic).collect();
        line.trim().is_empty()
            || line.starts_with(':')
            || ["eventping", "datatypeping", "eventkeepalive", "datatypekeepalive"]
                .contains(&letters.as_str())
    };
    !String::from_utf8_lossy(chunk).lines().all(is_filler)
}

/// Wraps `body` so that it ends with `on_stall`'s error after `limit` without progress.
pub(crate) fn with_stall_timeout<E: Send + 'static>(
    body: impl Stream<Item = Result<Bytes, E>> + Send + 'static,
    limit: Duration,
    on_stall: impl FnOnce() -> E + Send + 'static,
) -> BoxStream<'static, Result<Bytes, E>> {
    let start = Some((body.boxed(), Instant::now() + limit, on_stall));
    let chunks = stream::unfold(start, move |state| async move {
        let (mut body, mut deadline, on_stall) = state?;
        let Ok(chunk) = timeout_at(deadline, body.next()).await else {
            return Some((Err(on_stall()), None));
        };
        if matches!(&chunk, Some(Ok(bytes)) if is_progress(bytes)) {
            deadline = Instant::now() + limit;
        }
        Some((chunk?, Some((body, deadline, on_stall))))
    });
    chunks.boxed()
}
