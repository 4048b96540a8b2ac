//! The link to the model, which is the same for any provider on any machine.

use std::sync::Arc;

use outrigger_chat::{Attempt, ModelEvent};
use outrigger_store::End;
use outrigger_transport::{Service, requests};
use outrigger_wire::v1::converse_request::Kind as Asked;
use outrigger_wire::v1::converse_response::Kind as Said;
use outrigger_wire::v1::model_service_client::ModelServiceClient;
use outrigger_wire::v1::streaming_updated::Kind as Delta;
use outrigger_wire::v1::{
    AbandonStep, ConverseRequest, ConverseResponse, ConverseStart, Generate, ToolDefinition,
    ToolList,
};
use outrigger_wire::{Code, Error, Operation, limits};
use tokio::sync::{mpsc, watch};
use tonic::Streaming;

use super::{Events, Report, Scope};

const MAX_CALLS: usize = 128;

/// A step that the chat wants.
#[derive(Clone)]
pub(super) struct Step {
    pub(super) attempt: Attempt,
    pub(super) history_length: u64,
    pub(super) tools: Arc<Vec<ToolDefinition>>,
}

/// An open conversation, and what it has been sent.
struct Conversation {
    requests: mpsc::Sender<ConverseRequest>,
    responses: Streaming<ConverseResponse>,
    history_length: u64,
    tools: Arc<Vec<ToolDefinition>>,
}

/// Runs each step that is wanted; a newer wish ends the step before it. The conversation is opened
/// at first use, and again after it breaks.
pub(super) async fn link(
    scope: Arc<Scope>,
    mut wanted: watch::Receiver<Option<Step>>,
    events: Events,
) {
    let mut conversation = None;
    loop {
        let step = wanted.borrow_and_update().clone();
        tokio::select! {
            biased;
            () = scope.disposing.cancelled() => return,
            changed = wanted.changed() => if changed.is_err() { return },
            () = pursue(&scope, &mut conversation, step, &events) => {}
        }
    }
}

/// Runs the step, then watches the conversation for ever.
async fn pursue(
    scope: &Scope,
    open: &mut Option<Conversation>,
    step: Option<Step>,
    events: &Events,
) {
    match (step, &mut *open) {
        (Some(step), _) => {
            if let Err(error) = run(scope, open, &step, events).await {
                *open = None;
                events
                    .report(Report::Model(step.attempt, ModelEvent::Failed(error.publish())))
                    .await;
            }
        }
        (None, Some(conversation)) => conversation.send(Asked::Interrupt(AbandonStep {})).await,
        (None, None) => {}
    }
    while let Some(conversation) = open {
        // A break between turns fails no turn: the next one opens a new conversation.
        if !matches!(conversation.responses.message().await, Ok(Some(_))) {
            *open = None;
        }
    }
    std::future::pending().await
}

async fn run(
    scope: &Scope,
    open: &mut Option<Conversation>,
    step: &Step,
    events: &Events,
) -> Result<(), Error> {
    let conversation = match open {
        Some(conversation) => conversation,
        None => open.insert(Conversation::open(scope).await?),
    };
    conversation.catch_up(scope, step).await?;
    conversation.send(Asked::Generate(Generate { attempt: step.attempt.0 })).await;

    let (mut bytes, mut calls) = (0, 0);
    loop {
        let response = conversation.receive(scope).await?;
        let Some(said) = response.kind.filter(|_| response.attempt == step.attempt.0) else {
            continue;
        };
        bytes += said.encoded_len();
        calls += usize::from(matches!(said, Said::ToolCall(_)));
        if bytes > limits::ITEM_BYTES || calls > MAX_CALLS {
            let message = "One step of the model is limited to 1 MiB and 128 tool calls.";
            return Err(Operation::Model.error(Code::LimitExceeded, message));
        }
        let event = match said {
            Said::Text(text) if !text.is_empty() => ModelEvent::Delta(Delta::Text(text)),
            Said::Reasoning(text) if !text.is_empty() => ModelEvent::Delta(Delta::Reasoning(text)),
            Said::ToolCall(call) => ModelEvent::Call(call),
            Said::Usage(usage) => ModelEvent::Usage(usage),
            Said::Completed(completed) => ModelEvent::Completed(completed),
            Said::Failed(error) => ModelEvent::Failed(error),
            Said::Text(_) | Said::Reasoning(_) | Said::Started(_) => continue,
        };
        let is_last = matches!(event, ModelEvent::Completed(_) | ModelEvent::Failed(_));
        events.report(Report::Model(step.attempt, event)).await;
        if is_last {
            return Ok(());
        }
    }
}

fn broken(scope: &Scope, status: &tonic::Status) -> Error {
    Error::from_call(status, Operation::Model, &scope.plan.model.machine_name)
}

impl Conversation {
    async fn open(scope: &Scope) -> Result<Self, Error> {
        let plan = &scope.plan;
        scope.verify(&plan.model).await?;
        let start = Asked::Start(ConverseStart {
            context: Some(scope.context("model", &plan.model)),
            model_json: plan.model_json.clone(),
            instructions: plan.instructions.clone(),
        });
        let (requests, stream) = requests(ConverseRequest { kind: Some(start) });
        let channel = scope.parts.network.channel(&plan.model.machine_id, Service::Executor);
        let responses = ModelServiceClient::new(channel).converse(stream).await;
        let responses = responses.map_err(|status| broken(scope, &status))?.into_inner();
        let mut conversation =
            Self { requests, responses, history_length: 0, tools: Arc::default() };
        // The conversation is sent only to a host that has accepted it.
        conversation.receive(scope).await?;
        Ok(conversation)
    }

    /// If the stream is broken, the next [`Conversation::receive`] says why.
    async fn send(&mut self, asked: Asked) {
        drop(self.requests.send(ConverseRequest { kind: Some(asked) }).await);
    }

    async fn receive(&mut self, scope: &Scope) -> Result<ConverseResponse, Error> {
        let ended = || Err(tonic::Status::unavailable("the model's stream ended"));
        let response = self.responses.message().await.transpose().unwrap_or_else(ended);
        response.map_err(|status| broken(scope, &status))
    }

    /// Safe to cancel.
    async fn catch_up(&mut self, scope: &Scope, step: &Step) -> Result<(), Error> {
        while self.history_length < step.history_length {
            let missing = self.history_length..step.history_length;
            let page = scope.parts.store.history(scope.session, missing, End::Oldest).await;
            for item in page.map_err(|error| scope.parts.store_fault(Operation::Model, &error))? {
                self.send(Asked::Item(item)).await;
                self.history_length += 1;
            }
        }
        if !Arc::ptr_eq(&self.tools, &step.tools) {
            self.send(Asked::Tools(ToolList { tools: step.tools.to_vec() })).await;
            self.tools = step.tools.clone();
        }
        Ok(())
    }
}
