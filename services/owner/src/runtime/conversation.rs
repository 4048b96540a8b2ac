//! One `Converse` stream, which is the same for any provider on any machine.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::OptionFuture;
use outrigger_chat::Attempt;
use outrigger_manifest::Pricing;
use outrigger_telemetry::trace::Context;
use outrigger_transport::{Service, requests};
use outrigger_trust::Trust;
use outrigger_wire::v1::converse_request::Kind as Asked;
use outrigger_wire::v1::converse_response::Kind as Said;
use outrigger_wire::v1::model_service_client::ModelServiceClient;
use outrigger_wire::v1::{
    AbandonStep, ConverseRequest, ConverseResponse, ConverseStart, ConverseStarted, Generate,
    SubagentInput, Usage,
};
use outrigger_wire::{Code, Error, Operation, limits};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tonic::Streaming;
use tracing::Instrument;

use super::line::Line;
use super::sandbox::Attendant;
use super::{Event, Events, Report, Scope};

/// For a host to end the provider's processes.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(15);

/// Dropping it closes it too.
pub(super) struct Conversation {
    scope: Arc<Scope>,
    events: Events,
    requests: mpsc::Sender<ConverseRequest>,
    /// `None` once it is closing.
    responses: Option<Streaming<ConverseResponse>>,
    /// Its host has started some. Until then, breaking the stream off is what stops the start.
    has_processes: bool,
    pub(super) line: Line,
    attendant: Attendant,
    /// Received, and not yet with the driver.
    unreported: Option<SubagentInput>,
    /// The running step, and the bytes and calls that it has given.
    step: (u64, usize, usize),
}

/// A conversation that its host has accepted.
pub(super) struct Opened {
    pub(super) conversation: Conversation,
    pub(super) started: ConverseStarted,
    /// The owner's own reading of the model's profiles.
    pub(super) trust: Trust,
}

fn broken(scope: &Scope, status: &tonic::Status) -> Error {
    Error::from_call(status, Operation::Model, &scope.plan.model.placement.machine_name)
}

impl Conversation {
    /// It adds the context and the model to `start`.
    pub(super) async fn open(
        scope: Arc<Scope>,
        start: ConverseStart,
        events: Events,
    ) -> Result<Opened, Error> {
        let plan = &scope.plan;
        let trust = scope.verify("model", &plan.model).await?;
        let start = Asked::Start(ConverseStart {
            context: Some(scope.context("model", &plan.model)),
            model_json: plan.model_json.clone(),
            ..start
        });
        let (requests, stream) = requests(ConverseRequest { kind: Some(start) });
        let channel = scope.channel(&plan.model, Service::Executor);
        let responses = ModelServiceClient::new(channel).converse(stream).await;
        let responses = Some(responses.map_err(|status| broken(&scope, &status))?.into_inner());
        let (line, (unreported, step)) = (Line::new(&requests), Default::default());
        let way_back = line.clone();
        let reply = Arc::new(move |answer| {
            let line = way_back.clone();
            async move { line.send(Asked::SandboxAnswer(answer)).await }.boxed()
        });
        let attendant = Attendant::new("model", &scope.plan.model, events.clone(), reply, None);
        let mut conversation = Self {
            attendant,
            scope,
            events,
            requests,
            responses,
            has_processes: false,
            line,
            unreported,
            step,
        };
        let started = match conversation.receive().await?.kind {
            Some(Said::Started(started)) => started,
            _ => ConverseStarted::default(),
        };
        conversation.has_processes = conversation.scope.plan.has_agent_provider();
        Ok(Opened { conversation, started, trust })
    }

    /// Returns once the provider's processes are gone, or their machine has been given up on.
    pub(super) async fn close(mut self) {
        let closing = OptionFuture::from(self.begin_closing());
        drop(self);
        // A panic has been logged by its hook.
        drop(closing.await);
    }

    /// The epoch's disposal waits for the task.
    fn begin_closing(&mut self) -> Option<JoinHandle<()>> {
        let mut responses = self.responses.take().filter(|_| self.has_processes)?;
        let requests = self.requests.clone();
        let closing = async move {
            let interrupt = ConverseRequest { kind: Some(Asked::Interrupt(AbandonStep {})) };
            drop(requests.send(interrupt).await);
            drop(requests);
            while let Ok(Some(_)) = responses.message().await {}
        };
        let closing = async {
            if tokio::time::timeout(CLOSE_TIMEOUT, closing).await.is_err() {
                tracing::warn!("the model's host did not confirm the conversation's end");
            }
        };
        Some(self.scope.closings.spawn(closing.in_current_span()))
    }

    /// If the stream is broken, the next [`Conversation::receive`] says why.
    pub(super) async fn send(&mut self, asked: Asked) {
        drop(self.requests.send(ConverseRequest { kind: Some(asked) }).await);
    }

    pub(super) async fn generate(&mut self, attempt: Attempt) {
        self.step = (attempt.0, 0, 0);
        let trace_context = Context::current().fields().into_iter().collect();
        self.send(Asked::Generate(Generate { attempt: attempt.0, trace_context })).await;
    }

    /// The running step's next event. Usage in it is valid, and has its cost. After `RetryDue` the
    /// step starts over, and what it has given so far is void.
    pub(super) async fn next(&mut self) -> Result<Said, Error> {
        loop {
            let response = self.receive().await?;
            let (attempt, bytes, calls) = &mut self.step;
            let Some(said) = response.kind.filter(|_| response.attempt == *attempt) else {
                continue;
            };
            if let Said::RetryDue(_) = said {
                let attempt = Attempt(*attempt);
                while !matches!(self.receive().await?.kind, Some(Said::Failed(_))) {}
                self.generate(attempt).await;
                return Ok(said);
            }
            *bytes += said.encoded_len();
            *calls += usize::from(matches!(said, Said::ToolCall(_)));
            if *bytes > limits::ITEM_BYTES || *calls > limits::STEP_CALLS {
                let message = "One step of the model is limited to 1 MiB and 128 tool calls.";
                return Err(Operation::Model.error(Code::LimitExceeded, message));
            }
            return match said {
                Said::Usage(usage) => priced(usage, self.scope.plan.pricing).map(Said::Usage),
                other => Ok(other),
            };
        }
    }

    /// Passes on what belongs to no step. Safe to cancel.
    pub(super) async fn receive(&mut self) -> Result<ConverseResponse, Error> {
        loop {
            if self.unreported.is_some() {
                let room = self.events.0.reserve().await.ok();
                if let Some((room, input)) = room.zip(self.unreported.take()) {
                    room.send(Event::Report(Report::Subagent(input).into()));
                }
            }
            let ended = || Err(tonic::Status::unavailable("the model's stream ended"));
            let response =
                OptionFuture::from(self.responses.as_mut().map(Streaming::message)).await;
            let response = response.and_then(Result::transpose).unwrap_or_else(ended);
            let ConverseResponse { attempt, kind } =
                response.map_err(|status| broken(&self.scope, &status))?;
            match kind {
                Some(Said::CallUpdate(update)) => self.line.deliver(attempt, update),
                Some(Said::SubagentInput(input)) => self.unreported = Some(input),
                Some(Said::SandboxEvent(event)) => self.attendant.take(event),
                kind => return Ok(ConverseResponse { attempt, kind }),
            }
        }
    }
}

impl Drop for Conversation {
    fn drop(&mut self) {
        self.begin_closing();
    }
}

fn priced(mut usage: Usage, pricing: Option<Pricing>) -> Result<Usage, Error> {
    if !usage.is_valid() {
        let message = "The model's host reported negative usage. Check its version.";
        return Err(Operation::Model.error(Code::InternalError, message));
    }
    if let (None, Some(cost)) = (usage.cost_usd, pricing.and_then(|pricing| pricing.cost(&usage))) {
        (usage.cost_usd, usage.cost_estimated) = (Some(cost), true);
    }
    Ok(usage)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn negative_usage_is_refused_and_a_reported_cost_is_kept() {
        let pricing = serde_json::from_str(r#"{"input": 1, "output": 1}"#).ok();
        let usage = |tokens: i64, cost_usd| Usage {
            input_tokens: Some(tokens.cast_unsigned()),
            cost_usd,
            ..Default::default()
        };
        for bad in [usage(-1, None), usage(1, Some(-0.1)), usage(1, Some(f64::NAN))] {
            assert!(priced(bad, pricing).is_err());
        }
        assert_eq!(priced(usage(1, Some(3.0)), pricing).unwrap(), usage(1, Some(3.0)));
        assert_eq!(priced(usage(1, None), None).unwrap(), usage(1, None));
    }
}
