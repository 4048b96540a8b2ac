//! Reading a response's body within limits.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use reqwest::Response;
use sse_stream::SseStream;
use tokio_util::bytes::Bytes;
use tokio_util::codec::{FramedRead, LinesCodec, LinesCodecError};
use tokio_util::io::StreamReader;

use super::failure::Failure;

/// The size limit of one event or one list of models. Some events repeat the request's tools and
/// the whole answer.
pub(super) const MAX_EVENT_BYTES: usize = 16 << 20;

/// The data of each event.
pub(super) type Events = BoxStream<'static, Result<String, Failure>>;

fn chunks(response: Response) -> impl Stream<Item = io::Result<Bytes>> {
    response.bytes_stream().map_err(|error| io::Error::other(error.without_url()))
}

pub(super) fn server_sent_events(response: Response) -> Events {
    let unparsed_bytes = Arc::new(AtomicUsize::new(0));
    let counted = unparsed_bytes.clone();
    // Some servers end their last event with the stream, and not with a blank line.
    let end = stream::iter([Ok(Bytes::from_static(b"\n\n"))]);
    let bytes = chunks(response).chain(end).map(move |chunk| {
        let chunk = chunk?;
        if counted.fetch_add(chunk.len(), Ordering::Relaxed) + chunk.len() > MAX_EVENT_BYTES {
            return Err(io::Error::from(io::ErrorKind::FileTooLarge));
        }
        Ok(chunk)
    });
    let events = SseStream::from_bytes_stream(bytes).map(move |event| {
        let is_too_large = unparsed_bytes.swap(0, Ordering::Relaxed) > MAX_EVENT_BYTES;
        match event {
            Ok(event) => Ok(event.data.unwrap_or_default()),
            Err(_) if is_too_large => Err(Failure::TooLarge),
            Err(sse_stream::Error::Body(error)) => Err(Failure::from_transport_error(&*error)),
            Err(error) => {
                Err(Failure::Truncated(format!("the answer is no stream of events: {error}")))
            }
        }
    });
    events.boxed()
}

pub(super) fn json_lines(response: Response) -> Events {
    let codec = LinesCodec::new_with_max_length(MAX_EVENT_BYTES);
    let lines = FramedRead::new(StreamReader::new(chunks(response)), codec);
    let failure = |error| match error {
        LinesCodecError::MaxLineLengthExceeded => Failure::TooLarge,
        LinesCodecError::Io(error) => Failure::from_transport_error(&error),
    };
    lines.map_err(failure).boxed()
}

/// Reads as much of the body as arrives, up to about `limit` bytes.
pub(super) async fn text(mut response: Response, limit: usize) -> String {
    let mut body = Vec::new();
    while body.len() < limit
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend(chunk);
    }
    String::from_utf8_lossy(&body).into()
}
