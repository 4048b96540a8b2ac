//! The stream to the caller that opened a hosted server.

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
    /// The lock keeps the fragments of one message together.
    responder: Mutex<Responder<OpenResponse>>,
    guard: Guard,
    /// Names the server and this machine in error messages.
    subject: String,
    pub(crate) machine: String,
    pub(crate) launch_id: String,
    pub(crate) spans: Spans,
}

pub(crate) struct ServerName<'a> {
    pub(crate) component: &'a str,
    pub(crate) machine: &'a str,
}

pub(crate) fn out_of_order() -> Error {
    let message = "Send `start`, with a server, first, and then only fragments.";
    Operation::Tool.error(Code::InvalidRequest, message)
}

fn caller_gone(status: Status) -> Error {
    let error = Operation::Tool.error(Code::Cancelled, "The caller has gone.");
    Error::in_status(&status).unwrap_or_else(|| error.noting(status.message()))
}

impl Caller {
    pub(crate) fn new(responder: Responder<OpenResponse>, guard: Guard, name: ServerName) -> Self {
        let ServerName { component, machine } = name;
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

    /// Tells the caller that the server has started.
    pub(crate) async fn send_launched(mut self, mut launched: Launched) -> Result<Self, Error> {
        self.launch_id.clone_from(&launched.launch_id);
        launched.rules_json = self.guard.rules_json();
        let response = OpenResponse { kind: Some(open_response::Kind::Launched(launched)) };
        self.responder.get_mut().send(response).await.map_err(caller_gone)?;
        Ok(self)
    }

    pub(crate) async fn send(&self, message: Bytes) -> Result<(), Error> {
        self.spans.on_response(&message);
        let responder = self.responder.lock().await;
        for fragment in mcp::fragments(message) {
            let response = OpenResponse { kind: Some(open_response::Kind::Fragment(fragment)) };
            responder.send(response).await.map_err(caller_gone)?;
        }
        Ok(())
    }

    pub(crate) async fn report(&self, event: SandboxEvent) -> Result<(), Error> {
        let response = OpenResponse { kind: Some(open_response::Kind::SandboxEvent(event)) };
        self.responder.lock().await.send(response).await.map_err(caller_gone)
    }

    /// Reassembles the caller's messages, yields those that the guard allows, and answers the rest.
    pub(crate) fn messages(&self, inbound: Inbound) -> BoxStream<'_, Result<Bytes, Error>> {
        let mut assembler = mcp::Assembler::default();
        let assemble = move |request: OpenRequest| {
            std::future::ready(match request.kind {
                Some(open_request::Kind::Fragment(fragment)) => assembler.push(fragment),
                _ => Err(out_of_order()),
            })
        };
        inbound
            .map_err(caller_gone)
            .try_filter_map(assemble)
            .try_filter_map(move |message| async move {
                if message.contains(&b'\n') {
                    let message =
                        "An MCP message may hold no line feed. Send its JSON on one line.";
                    return Err(Operation::Tool.error(Code::InvalidRequest, message));
                }
                self.spans.on_request(&message);
                match self.guard.refusal(&message)? {
                    Some(answer) => self.send(answer).await.map(|()| None),
                    None => Ok(Some(message)),
                }
            })
            .boxed()
    }

    /// `predicate` completes a sentence whose subject is the server.
    pub(crate) fn error(&self, code: Code, predicate: &str) -> Error {
        Operation::Tool.error(code, format!("{} {predicate}", self.subject)).under(&self.launch_id)
    }

    /// Returns the first error, and logs the later ones under the same correlation id.
    pub(crate) fn first_error(
        &self,
        outcomes: impl IntoIterator<Item = Result<(), Error>>,
    ) -> Result<(), Error> {
        let mut errors =
            outcomes.into_iter().filter_map(Result::err).map(|error| error.under(&self.launch_id));
        let first = errors.next();
        for error in errors {
            error.log();
        }
        first.map_or(Ok(()), Err)
    }
}
