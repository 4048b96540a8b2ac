//! One `Converse` stream, which is the same for any provider on any machine.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::OptionFuture;
use outrigger_chat::Attempt;
use outrigger_manifest::{Pricing, ProviderKind};
use outrigger_telemetry::trace::Context;
use outrigger_transport::{Service, requests};
use outrigger_trust::Trust;
use outrigger_wire::v1::converse_request::Kind as Request;
use outrigger_wire::v1::converse_response::Kind as Response;
use outrigger_wire::v1::model_service_client::ModelServiceClient;
use outrigger_wire::v1::{
    AbandonStep, ConverseRequest, ConverseResponse, ConverseStart, ConverseStarted, Generate, Usage,
};
use outrigger_wire::{Code, Error, Operation, limits};
use prost::Message;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tonic::Streaming;
use tracing::Instrument;

use super::handle::ConversationHandle;
use super::sandbox::{SandboxHooks, SandboxListener};
use super::{Event, Events, Report, Scope};

/// How long a host gets to end the provider's processes.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(15);

/// An open `Converse` stream. Dropping it also closes it.
pub(super) struct Conversation {
    pub(super) scope: Arc<Scope>,
    events: Events,
    requests: mpsc::Sender<ConverseRequest>,
    /// This is `None` once closing has begun.
    responses: Option<Streaming<ConverseResponse>>,
    /// The host has started an agent's processes. Before that, dropping the stream cancels the
    /// start.
    has_processes: bool,
    pub(super) handle: ConversationHandle,
    sandbox_listener: SandboxListener,
    /// A response of no step that has been received, but not yet reported to the driver.
    unreported: Option<Box<Report>>,
    step: StepTally,
}

/// What the running step has produced so far, which is held to the limits.
#[derive(Default)]
struct StepTally {
    attempt: u64,
    bytes: usize,
    calls: usize,
}

/// A conversation that its host has accepted.
pub(super) struct Opened {
    pub(super) conversation: Conversation,
    pub(super) started: ConverseStarted,
    /// The model's trust profiles, as the owner has verified them.
    pub(super) trust: Trust,
}

fn broken(scope: &Scope, status: &tonic::Status) -> Error {
    Error::from_call(status, Operation::Model, &scope.plan.model.placement.machine_name)
}

impl Conversation {
    /// Opens a conversation. The launch context and the model are added to `start`.
    pub(super) async fn open(
        scope: Arc<Scope>,
        start: ConverseStart,
        events: Events,
    ) -> Result<Opened, Error> {
        let plan = &scope.plan;
        let trust = scope.verify("model", &plan.model).await?;
        let start = Request::Start(ConverseStart {
            context: Some(scope.context("model", &plan.model)),
            model_json: plan.model_json.clone(),
            ..start
        });
        let (requests, stream) = requests(ConverseRequest { kind: Some(start) });
        let channel = scope.channel(&plan.model, Service::Executor);
        let responses = ModelServiceClient::new(channel).converse(stream).await;
        let responses = Some(responses.map_err(|status| broken(&scope, &status))?.into_inner());
        let handle = ConversationHandle::new(&requests);
        let reply_handle = handle.clone();
        let reply = Arc::new(move |answer| {
            let handle = reply_handle.clone();
            async move { handle.send(Request::SandboxAnswer(answer)).await }.boxed()
        });
        let hooks = SandboxHooks { events: events.clone(), reply, state: None };
        let sandbox_listener = SandboxListener::new("model", &scope.plan.model, hooks);
        let mut conversation = Self {
            sandbox_listener,
            scope,
            events,
            requests,
            responses,
            has_processes: false,
            handle,
            unreported: None,
            step: StepTally::default(),
        };
        let started = match conversation.receive().await?.kind {
            Some(Response::Started(started)) => started,
            _ => ConverseStarted::default(),
        };
        conversation.has_processes = conversation.scope.plan.provider_kind == ProviderKind::Agent;
        Ok(Opened { conversation, started, trust })
    }

    /// Returns once the provider's processes are gone, or their machine has been given up on.
    pub(super) async fn close(mut self) {
        let closing = OptionFuture::from(self.begin_closing());
        drop(self);
        // A panic has been logged by its hook.
        drop(closing.await);
    }

    /// Spawns the task that closes the stream. Disposal of the runtime waits for that task.
    fn begin_closing(&mut self) -> Option<JoinHandle<()>> {
        let mut responses = self.responses.take().filter(|_| self.has_processes)?;
        let requests = self.requests.clone();
        let closing = async move {
            let interrupt = ConverseRequest { kind: Some(Request::Interrupt(AbandonStep {})) };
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
    pub(super) async fn send(&mut self, request: Request) {
        drop(self.requests.send(ConverseRequest { kind: Some(request) }).await);
    }

    pub(super) async fn generate(&mut self, attempt: Attempt) {
        self.step = StepTally { attempt: attempt.0, ..StepTally::default() };
        let trace_context = Context::current().fields().into_iter().collect();
        self.send(Request::Generate(Generate { attempt: attempt.0, trace_context })).await;
    }

    /// Returns the running step's next event. Usage is validated and priced. After `RetryDue` the
    /// step starts over, and its earlier output must be discarded.
    pub(super) async fn next(&mut self) -> Result<Response, Error> {
        loop {
            let response = self.receive().await?;
            let StepTally { attempt, bytes, calls } = &mut self.step;
            let Some(kind) = response.kind.filter(|_| response.attempt == *attempt) else {
                continue;
            };
            if let Response::RetryDue(_) = kind {
                let attempt = Attempt(*attempt);
                while !matches!(self.receive().await?.kind, Some(Response::Failed(_))) {}
                self.generate(attempt).await;
                return Ok(kind);
            }
            *bytes += kind.encoded_len();
            *calls += usize::from(matches!(kind, Response::ToolCall(_)));
            if *bytes > limits::ITEM_BYTES || *calls > limits::STEP_CALLS {
                let message = "One step of the model is limited to 1 MiB and 128 tool calls.";
                return Err(Operation::Model.error(Code::LimitExceeded, message));
            }
            return match kind {
                Response::Usage(usage) => {
                    priced(usage, self.scope.plan.definition.model.pricing).map(Response::Usage)
                }
                other => Ok(other),
            };
        }
    }

    /// Returns the next response, and dispatches those that belong to no step. This is cancel-safe.
    pub(super) async fn receive(&mut self) -> Result<ConverseResponse, Error> {
        loop {
            if self.unreported.is_some() {
                let room = self.events.0.reserve().await.ok();
                if let Some((room, report)) = room.zip(self.unreported.take()) {
                    room.send(Event::Report(report));
                }
            }
            let ended = || Err(tonic::Status::unavailable("the model's stream ended"));
            let response =
                OptionFuture::from(self.responses.as_mut().map(Streaming::message)).await;
            let response = response.and_then(Result::transpose).unwrap_or_else(ended);
            let ConverseResponse { attempt, kind } =
                response.map_err(|status| broken(&self.scope, &status))?;
            match kind {
                Some(Response::CallUpdate(update)) => self.handle.deliver(attempt, update),
                Some(Response::SubagentInput(input)) => {
                    self.unreported = Some(Report::AgentSubagentInput(input).into())
                }
                Some(Response::Commands(listed)) if listed.encoded_len() <= limits::ITEM_BYTES => {
                    self.unreported = Some(Report::AgentCommands(listed.commands).into());
                }
                Some(Response::SandboxEvent(event)) => self.sandbox_listener.handle_event(event),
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
        usage.cost_usd = Some(cost);
        usage.cost_estimated = true;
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
