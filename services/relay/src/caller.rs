//! The side of a hosted server that faces whoever opened it.

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use outrigger_transport::Responder;
use outrigger_wire::v1::{
    Launched, OpenRequest, OpenResponse, SandboxEvent, open_request, open_response,
};
use outrigger_wire::{Code, Error, Operation, mcp};
use tokio::sync::Mutex;
use tonic::Status;

use crate::guard::Guard;
use crate::spans::Spans;

pub(crate) type Inbound = BoxStream<'static, Result<OpenRequest, Status>>;

pub(crate) struct Caller {
    /// One message's fragments must stay together.
    responder: Mutex<Responder<OpenResponse>>,
    guard: Guard,
    /// Names the server and this machine, for a message.
    subject: String,
    pub(crate) machine: String,
    pub(crate) launch_id: String,
    pub(crate) spans: Spans,
}

pub(crate) fn out_of_order() -> Error {
    let message = "Send `start`, with a server, first, and then only fragments.";
    Operation::Tool.error(Code::InvalidRequest, message)
}

fn gone(status: Status) -> Error {
    let error = Operation::Tool.error(Code::Cancelled, "The caller has gone.");
    Error::in_status(&status).unwrap_or_else(|| error.noting(status.message()))
}

impl Caller {
    pub(crate) fn new(
        responder: Responder<OpenResponse>,
        guard: Guard,
        component: &str,
        machine: &str,
    ) -> Self {
        let subject = format!("`{component}` on `{machine}`");
        Self {
            responder: responder.into(),
            guard,
            subject,
            machine: machine.into(),
            launch_id: String::new(),
            spans: Spans::default(),
        }
    }

    /// Says that the server has started.
    pub(crate) async fn greet(mut self, mut launched: Launched) -> Result<Self, Error> {
        self.launch_id.clone_from(&launched.launch_id);
        launched.rules_json = self.guard.rules_json();
        let greeting = OpenResponse { kind: Some(open_response::Kind::Launched(launched)) };
        self.responder.get_mut().send(greeting).await.map_err(gone)?;
        Ok(self)
    }

    pub(crate) async fn send(&self, message: Bytes) -> Result<(), Error> {
        self.spans.answered(&message);
        let responder = self.responder.lock().await;
        for fragment in mcp::fragments(message) {
            let response = OpenResponse { kind: Some(open_response::Kind::Fragment(fragment)) };
            responder.send(response).await.map_err(gone)?;
        }
        Ok(())
    }

    pub(crate) async fn report(&self, event: SandboxEvent) -> Result<(), Error> {
        let response = OpenResponse { kind: Some(open_response::Kind::SandboxEvent(event)) };
        self.responder.lock().await.send(response).await.map_err(gone)
    }

    /// The messages that may go to the server, each whole. The rest are answered here.
    pub(crate) fn messages(&self, inbound: Inbound) -> BoxStream<'_, Result<Bytes, Error>> {
        let mut assembler = mcp::Assembler::default();
        let assemble = move |request: OpenRequest| {
            std::future::ready(match request.kind {
                Some(open_request::Kind::Fragment(fragment)) => assembler.push(fragment),
                _ => Err(out_of_order()),
            })
        };
        inbound
            .map_err(gone)
            .try_filter_map(assemble)
            .try_filter_map(move |message| async move {
                if message.contains(&b'\n') {
                    let message =
                        "An MCP message may hold no line feed. Send its JSON on one line.";
                    return Err(Operation::Tool.error(Code::InvalidRequest, message));
                }
                self.spans.asked(&message);
                match self.guard.refusal(&message)? {
                    Some(answer) => self.send(answer).await.map(|()| None),
                    None => Ok(Some(message)),
                }
            })
            .boxed()
    }

    /// `what` completes a sentence about the server.
    pub(crate) fn error(&self, code: Code, what: &str) -> Error {
        Operation::Tool.error(code, format!("{} {what}", self.subject)).under(&self.launch_id)
    }

    /// Gives the first of the errors, and logs the later ones under the same id.
    pub(crate) fn first(
        &self,
        outcomes: impl IntoIterator<Item = Result<(), Error>>,
    ) -> Result<(), Error> {
        let mut errors =
            outcomes.into_iter().filter_map(Result::err).map(|it| it.under(&self.launch_id));
        let first = errors.next();
        errors.for_each(|later| later.log());
        first.map_or(Ok(()), Err)
    }
}
