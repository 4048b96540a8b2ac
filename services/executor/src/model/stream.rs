//! Carrying one conversation between its caller and a model of any kind.

use outrigger_transport::Responder;
use outrigger_wire::Error;
use outrigger_wire::v1::converse_request::Kind as Asked;
use outrigger_wire::v1::converse_response::Kind as Said;
use outrigger_wire::v1::{
    Containment, ConverseRequest, ConverseResponse, ConverseStarted, SandboxEvent,
};
use tonic::{Status, Streaming};

use super::out_of_order;
use super::silence::Silence;
use super::step::{Steps, Subject};
use crate::attendance::Attendance;

/// A model's end of a conversation.
pub(crate) trait Speaker {
    /// False for a request that has no place in a running conversation.
    fn ask(&mut self, asked: Asked) -> bool;

    /// Safe to cancel.
    fn next(&mut self) -> impl Future<Output = Result<ConverseResponse, Error>> + Send;
}

/// The two halves of one conversation.
pub(crate) struct Stream {
    pub(super) requests: Streaming<ConverseRequest>,
    pub(super) responder: Responder<ConverseResponse>,
    /// Of the provider's sandbox, if it is a process.
    pub(crate) attendance: Attendance,
}

impl Stream {
    pub(crate) fn start(
        &self,
        containment: Containment,
        provider_tools: Vec<String>,
    ) -> impl Future<Output = Result<(), Status>> {
        let started = ConverseStarted { containment: Some(containment), provider_tools };
        self.responder.send(ConverseResponse { attempt: 0, kind: Some(Said::Started(started)) })
    }

    fn report(&self, event: SandboxEvent) -> impl Future<Output = Result<(), Status>> {
        self.responder.send(ConverseResponse { attempt: 0, kind: Some(Said::SandboxEvent(event)) })
    }

    /// Returns when the caller has sent all it has, and has got the step that it asked for.
    pub(crate) async fn carry(
        &mut self,
        speaker: &mut impl Speaker,
        subject: Subject,
    ) -> Result<(), Status> {
        let (mut steps, mut is_last) = (Steps::new(subject), false);
        let mut silence = Silence::new();
        while steps.is_working() || !is_last {
            tokio::select! {
                request = self.requests.message(), if !is_last => {
                    let Some(request) = request? else {
                        is_last = true;
                        continue;
                    };
                    let asked = request.kind.ok_or_else(out_of_order)?;
                    if let Asked::SandboxAnswer(answer) = asked {
                        self.attendance.answer(answer);
                        continue;
                    }
                    steps.asked(&asked);
                    silence.note_request(&asked);
                    if !speaker.ask(asked) {
                        return Err(out_of_order());
                    }
                }
                event = self.attendance.next() => self.report(event).await?,
                response = speaker.next() => {
                    let response = response.inspect_err(|error| steps.fail(error))?;
                    while let Some(event) = self.attendance.ready() {
                        self.report(event).await?;
                    }
                    steps.said(&response);
                    if silence.is_news(&response) {
                        self.responder.send(response).await?;
                    }
                }
                notice = silence.notice(), if steps.is_working() => self.responder.send(notice).await?,
            }
        }
        Ok(())
    }
}
