//! Carrying messages both ways, until one side ends.

use bytes::Bytes;
use outrigger_transport::Responder;
use outrigger_wire::v1::{
    LaunchRequest, LaunchResponse, OpenRequest, OpenResponse, launch_request, launch_response,
    open_request, open_response,
};
use outrigger_wire::{Code, Operation, limits, mcp};
use tokio::sync::{Mutex, mpsc};
use tonic::{Status, Streaming};

use crate::guard::Guard;
use crate::lines::{Lines, is_json_rpc};
use crate::{out_of_order, pass_on};

const LOGGED_BYTES: usize = 4096;

type Caller<'a> = Mutex<&'a Responder<OpenResponse>>;

/// A server that has been launched.
pub(crate) struct Server<'a> {
    pub(crate) launch_id: &'a str,
    pub(crate) component: &'a str,
    pub(crate) machine: &'a str,
    pub(crate) guard: &'a Guard,
}

impl Server<'_> {
    /// Returns once the server's processes are gone, with the first error.
    pub(crate) async fn carry(
        &self,
        (inbound, responder): (Streaming<OpenRequest>, &Responder<OpenResponse>),
        (input, mut output): (mpsc::Sender<LaunchRequest>, Streaming<LaunchResponse>),
    ) -> Result<(), Status> {
        let outcome = {
            // Both pumps answer the caller, and one message's fragments must stay together.
            let responder = &Mutex::new(responder);
            let mut outward = std::pin::pin!(self.outward(&mut output, responder));
            // Either way `input` is dropped, which ends the server.
            tokio::select! {
                carried = &mut outward => carried.and_then(|()| Err(self.ended())),
                fed = inward(inbound, input, self.guard, responder) => fed.and(outward.await),
            }
        };
        while let Ok(Some(_)) = output.message().await {}
        outcome
    }

    /// Ends with the server's output.
    async fn outward(
        &self,
        output: &mut Streaming<LaunchResponse>,
        responder: &Caller<'_>,
    ) -> Result<(), Status> {
        let mut lines = Lines::default();
        loop {
            let response =
                output.message().await.map_err(|status| pass_on(status, self.machine))?;
            let Some(launch_response::Kind::Stdout(bytes)) =
                response.and_then(|response| response.kind)
            else {
                return self.deliver(lines.rest(), responder).await;
            };
            lines.push(&bytes);
            while let Some(line) = lines.next_line().map_err(|error| error.under(self.launch_id))? {
                self.deliver(line, responder).await?;
            }
        }
    }

    async fn deliver(&self, line: Bytes, responder: &Caller<'_>) -> Result<(), Status> {
        if is_json_rpc(&line) {
            send(responder, line).await?;
        } else if !line.trim_ascii().is_empty() {
            let text = String::from_utf8_lossy(&line[..line.len().min(LOGGED_BYTES)]);
            tracing::info!(correlation_id = self.launch_id, "stdout: {text}");
        }
        Ok(())
    }

    fn ended(&self) -> Status {
        let Self { component, machine, launch_id, .. } = self;
        let message = format!("`{component}` ended on `{machine}`. The log there has its output.");
        Operation::Tool.error(Code::Unavailable, message).under(launch_id).into()
    }
}

async fn send(responder: &Caller<'_>, message: Bytes) -> Result<(), Status> {
    let responder = responder.lock().await;
    for fragment in mcp::fragments(message) {
        responder
            .send(OpenResponse { kind: Some(open_response::Kind::Fragment(fragment)) })
            .await?;
    }
    Ok(())
}

/// Ends with the caller's requests. A message is passed on only once it is whole.
async fn inward(
    mut inbound: Streaming<OpenRequest>,
    input: mpsc::Sender<LaunchRequest>,
    guard: &Guard,
    responder: &Caller<'_>,
) -> Result<(), Status> {
    let mut assembler = mcp::Assembler::default();
    while let Some(request) = inbound.message().await? {
        let Some(open_request::Kind::Fragment(fragment)) = request.kind else {
            return Err(out_of_order());
        };
        let Some(message) = assembler.push(fragment)? else { continue };
        if message.contains(&b'\n') {
            let message = "An MCP message may hold no line feed. Send its JSON on one line.";
            return Err(Operation::Tool.error(Code::InvalidRequest, message).into());
        }
        if let Some(answer) = guard.refusal(&message)? {
            send(responder, answer).await?;
            continue;
        }
        let line = Bytes::from([&message[..], b"\n"].concat());
        for piece in line.chunks(limits::PAGE_BYTES) {
            let request =
                LaunchRequest { kind: Some(launch_request::Kind::Stdin(line.slice_ref(piece))) };
            if input.send(request).await.is_err() {
                // The server is gone, which its output will say.
                return std::future::pending().await;
            }
        }
    }
    Ok(())
}
