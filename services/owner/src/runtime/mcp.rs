//! rmcp's messages over a relay's stream.

use futures::channel::mpsc;
use futures::{SinkExt, Stream, StreamExt, stream};
use outrigger_wire::v1::{OpenRequest, OpenResponse, OpenStart, open_request, open_response};
use outrigger_wire::{Error, Operation, mcp};
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use tokio_util::sync::CancellationToken;
use tonic::Streaming;

pub(super) const IN_FLIGHT: usize = 16;

/// `start`, then the client's messages until `hang_up` is cancelled.
pub(super) fn outgoing(
    start: OpenStart,
    messages: mpsc::Receiver<ClientJsonRpcMessage>,
    hang_up: CancellationToken,
) -> impl Stream<Item = OpenRequest> + Send {
    let encoded = messages.filter_map(|message| async move {
        let unsendable = |error: &_| tracing::error!(%error, "an MCP message could not be encoded");
        serde_json::to_vec(&message).inspect_err(unsendable).ok()
    });
    let fragments = encoded.flat_map(|json| stream::iter(mcp::fragments(json.into())));
    let rest = fragments.map(open_request::Kind::Fragment).take_until(hang_up.cancelled_owned());
    stream::iter([open_request::Kind::Start(start)])
        .chain(rest)
        .map(|kind| OpenRequest { kind: Some(kind) })
}

/// Passes the server's messages to the client, until the relay ends the stream.
pub(super) async fn incoming(
    mut responses: Streaming<OpenResponse>,
    mut client: mpsc::Sender<ServerJsonRpcMessage>,
    machine: &str,
) -> Result<(), Error> {
    let mut assembler = mcp::Assembler::default();
    let broken = |status| Error::from_call(&status, Operation::Tool, machine);
    while let Some(response) = responses.message().await.map_err(broken)? {
        let Some(open_response::Kind::Fragment(fragment)) = response.kind else { continue };
        let Some(json) = assembler.push(fragment)? else { continue };
        match serde_json::from_slice(&json) {
            // Once the client has stopped, this goes on only to see the stream end.
            Ok(message) => drop(client.send(message).await),
            Err(error) => {
                tracing::warn!(%error, "an MCP message from `{machine}` could not be read")
            }
        }
    }
    Ok(())
}
