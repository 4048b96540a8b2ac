//! An MCP server as the caller of a relay sees it: whole messages in, and whole messages out.

use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use outrigger_wire::v1::relay_service_client::RelayServiceClient;
use outrigger_wire::v1::{
    Launched, OpenRequest, OpenResponse, OpenStart, SandboxAnswer, SandboxEvent, open_request,
    open_response,
};
use outrigger_wire::{Code, Error, Operation, mcp};
use tokio::sync::mpsc;
use tonic::Streaming;

use crate::Channel;
use crate::streams::IN_FLIGHT;

/// A host whose caller has dropped the stream ends the server by itself.
const END_TIMEOUT: Duration = Duration::from_secs(15);

/// One use of one server. It cannot be opened again.
pub struct Hosted {
    pub launched: Launched,
    /// Dropping it ends the server.
    pub input: mpsc::Sender<Bytes>,
    pub output: HostedOutput,
}

pub struct HostedOutput {
    /// This is `None` once the stream has ended.
    responses: Option<Streaming<OpenResponse>>,
    assembler: mcp::Assembler,
    machine: String,
    /// Sends answers to the sandbox's questions. Holding it does not keep the server alive.
    pub answers: mpsc::Sender<SandboxAnswer>,
}

/// What comes from a hosted server.
pub enum HostedEvent {
    Message(Bytes),
    Sandbox(SandboxEvent),
}

impl Hosted {
    /// Succeeds only after the server's process has started. `relay` leads to `machine`.
    pub async fn open(relay: Channel, start: OpenStart, machine: &str) -> Result<Self, Error> {
        let (answers, answered) = mpsc::channel(IN_FLIGHT);
        let (input, requests) = requests(start, answered);
        let broken = |status| Error::from_call(&status, Operation::Launch, machine);
        let opened = RelayServiceClient::new(relay).open(requests).await;
        let mut responses = opened.map_err(broken)?.into_inner();
        let first = responses.message().await.map_err(broken)?.and_then(|first| first.kind);
        let Some(open_response::Kind::Launched(launched)) = first else {
            let message = format!("`{machine}` did not launch the server. Check its version.");
            return Err(Operation::Launch.error(Code::LaunchFailed, message));
        };
        let (responses, assembler) = (Some(responses), mcp::Assembler::default());
        Ok(Self {
            launched,
            input,
            output: HostedOutput { responses, assembler, machine: machine.into(), answers },
        })
    }
}

fn requests(
    start: OpenStart,
    mut answered: mpsc::Receiver<SandboxAnswer>,
) -> (mpsc::Sender<Bytes>, impl Stream<Item = OpenRequest> + Send) {
    let (input, mut messages) = mpsc::channel(IN_FLIGHT);
    let mut fragments = stream::poll_fn(move |context| messages.poll_recv(context))
        .flat_map(|message| stream::iter(mcp::fragments(message)))
        .map(open_request::Kind::Fragment);
    let rest = stream::poll_fn(move |context| match answered.poll_recv(context) {
        Poll::Ready(Some(answer)) => Poll::Ready(Some(open_request::Kind::SandboxAnswer(answer))),
        _ => fragments.poll_next_unpin(context),
    });
    let kinds = stream::iter([open_request::Kind::Start(start)]).chain(rest);
    (input, kinds.map(|kind| OpenRequest { kind: Some(kind) }))
}

impl HostedOutput {
    /// Returns the next message, for a caller that has not asked for its sandbox's events.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        loop {
            match self.next_event().await? {
                Some(HostedEvent::Message(message)) => return Ok(Some(message)),
                Some(HostedEvent::Sandbox(_)) => {}
                None => return Ok(None),
            }
        }
    }

    /// Returns `None` once the server's processes are gone, or after an error. It is cancel safe.
    pub async fn next_event(&mut self) -> Result<Option<HostedEvent>, Error> {
        while let Some(responses) = &mut self.responses {
            match responses.message().await {
                Ok(Some(OpenResponse { kind: Some(open_response::Kind::Fragment(fragment)) })) => {
                    if let Some(message) = self.assembler.push(fragment)? {
                        return Ok(Some(HostedEvent::Message(message)));
                    }
                }
                Ok(Some(OpenResponse { kind: Some(open_response::Kind::SandboxEvent(event)) })) => {
                    return Ok(Some(HostedEvent::Sandbox(event)));
                }
                Ok(Some(_)) => {}
                ended => {
                    self.responses = None;
                    ended.map_err(|status| {
                        Error::from_call(&status, Operation::Tool, &self.machine)
                    })?;
                }
            }
        }
        Ok(None)
    }

    /// Waits for the server to be gone, once its input has been dropped.
    pub async fn finish(mut self) -> Result<(), Error> {
        let message = format!("A server on `{}` was not seen to end.", self.machine);
        let rest = async {
            while self.next().await?.is_some() {}
            Ok(())
        };
        let late = |_| Operation::Tool.error(Code::Unavailable, message);
        tokio::time::timeout(END_TIMEOUT, rest).await.map_err(late)?
    }
}
