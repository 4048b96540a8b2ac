//! The two ends of a tunnel through a hub, each as a stream of bytes. Neither needs a task.

use std::io;

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use outrigger_wire::v1::hub_service_client::HubServiceClient;
use outrigger_wire::v1::{AnswerRequest, DialRequest, TunnelTarget, answer_request, dial_request};
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream};
use tokio_util::io::{ReaderStream, StreamReader};
use tonic::Status;

use crate::Channel;

const CHUNK_BYTES: usize = 32 << 10;

/// A socket, or a tunnel.
pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// Returns a writer, and a stream of `first` followed by what is written, which ends with the
/// writer.
fn outgoing<T: Send + 'static>(
    first: T,
    data: fn(Bytes) -> T,
) -> (DuplexStream, impl Stream<Item = T> + Send) {
    let (writer, reader) = tokio::io::duplex(CHUNK_BYTES);
    let chunks = ReaderStream::with_capacity(reader, CHUNK_BYTES);
    let rest = chunks.filter_map(move |chunk| std::future::ready(chunk.ok().map(data)));
    (writer, stream::iter([first]).chain(rest))
}

fn joined(
    incoming: impl Stream<Item = Result<Bytes, Status>> + Send + Unpin + 'static,
    writer: DuplexStream,
) -> Box<dyn Io> {
    Box::new(tokio::io::join(StreamReader::new(incoming.map_err(broken)), writer))
}

fn broken(status: Status) -> io::Error {
    let root = std::iter::successors(std::error::Error::source(&status), |error| error.source());
    io::Error::other(root.last().map_or_else(|| status.message().into(), ToString::to_string))
}

/// Opens the caller's end of a tunnel.
pub async fn dial(hub: Channel, target: TunnelTarget) -> io::Result<Box<dyn Io>> {
    let first = DialRequest { kind: Some(dial_request::Kind::Target(target)) };
    let (writer, requests) =
        outgoing(first, |data| DialRequest { kind: Some(dial_request::Kind::Data(data)) });
    let responses = HubServiceClient::new(hub).dial(requests).await.map_err(broken)?;
    Ok(joined(responses.into_inner().map_ok(|response| response.data), writer))
}

/// Opens the called machine's end of a tunnel.
pub async fn answer(hub: Channel, call_id: String) -> io::Result<Box<dyn Io>> {
    let first = AnswerRequest { kind: Some(answer_request::Kind::CallId(call_id)) };
    let (writer, requests) =
        outgoing(first, |data| AnswerRequest { kind: Some(answer_request::Kind::Data(data)) });
    let responses = HubServiceClient::new(hub).answer(requests).await.map_err(broken)?;
    Ok(joined(responses.into_inner().map_ok(|response| response.data), writer))
}
