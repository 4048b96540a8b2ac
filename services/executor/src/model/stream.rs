//! Carries one conversation between its caller and a model of any kind.

use outrigger_transport::Responder;
use outrigger_wire::Error;
use outrigger_wire::v1::converse_request::Kind as RequestKind;
use outrigger_wire::v1::converse_response::Kind as ResponseKind;
use outrigger_wire::v1::{
    Containment, ConverseRequest, ConverseResponse, ConverseStarted, SandboxEvent,
};
use tonic::{Status, Streaming};

use super::out_of_order;
use super::silence::Silence;
use super::step::{StepLabels, Steps};
use crate::sandbox_events::SandboxEvents;

/// A model's end of a conversation.
pub(crate) trait Conversation {
    /// Returns false for a request that has no place in a running conversation.
    fn ask(&mut self, request: RequestKind) -> bool;

    /// Safe to cancel.
    fn next(&mut self) -> impl Future<Output = Result<ConverseResponse, Error>> + Send;
}

/// The two halves of one conversation.
pub(crate) struct ConversationStream {
    pub(super) requests: Streaming<ConverseRequest>,
    pub(super) responder: Responder<ConverseResponse>,
    /// The events of the provider's sandbox, if the provider is a process.
    pub(crate) sandbox_events: SandboxEvents,
}

impl ConversationStream {
    pub(crate) fn start(
        &self,
        containment: Containment,
        provider_tools: Vec<String>,
    ) -> impl Future<Output = Result<(), Status>> {
        let started = ConverseStarted { containment: Some(containment), provider_tools };
        self.responder
            .send(ConverseResponse { attempt: 0, kind: Some(ResponseKind::Started(started)) })
    }

    fn report(&self, event: SandboxEvent) -> impl Future<Output = Result<(), Status>> {
        self.responder
            .send(ConverseResponse { attempt: 0, kind: Some(ResponseKind::SandboxEvent(event)) })
    }

    /// Returns when the caller has sent all it has, and has got the step that it asked for.
    pub(crate) async fn carry(
        &mut self,
        conversation: &mut impl Conversation,
        labels: StepLabels,
    ) -> Result<(), Status> {
        let mut steps = Steps::new(labels);
        let mut is_last = false;
        let mut silence = Silence::new();
        while steps.is_working() || !is_last {
            tokio::select! {
                request = self.requests.message(), if !is_last => {
                    let Some(request) = request? else {
                        is_last = true;
                        continue;
                    };
                    let request = request.kind.ok_or_else(out_of_order)?;
                    if let RequestKind::SandboxAnswer(answer) = request {
                        self.sandbox_events.answer(answer);
                        continue;
                    }
                    steps.note_request(&request);
                    silence.note_request(&request);
                    if !conversation.ask(request) {
                        return Err(out_of_order());
                    }
                }
                event = self.sandbox_events.next() => self.report(event).await?,
                response = conversation.next() => {
                    let response = response.inspect_err(|error| steps.fail(error))?;
                    while let Some(event) = self.sandbox_events.ready() {
                        self.report(event).await?;
                    }
                    steps.note_response(&response);
                    if silence.note_response(&response) {
                        self.responder.send(response).await?;
                    }
                }
                notice = silence.notice(), if steps.is_working() => self.responder.send(notice).await?,
            }
        }
        Ok(())
    }
}
