//! The link to the model: it runs each step that the chat wants.

use std::sync::Arc;

use outrigger_chat::{Attempt, ModelEvent, Summary};
use outrigger_store::End;
use outrigger_wire::v1::converse_request::Kind as Asked;
use outrigger_wire::v1::converse_response::Kind as Said;
use outrigger_wire::v1::streaming_updated::Kind as Delta;
use outrigger_wire::v1::{
    AbandonStep, HistoryItem, Modal, ModalKind, ModalResponse, ToolDefinition, ToolList,
};
use outrigger_wire::{Code, Error, Operation};
use prost::Message;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::conversation::Conversation;
use super::summary::{self, BYTES_PER_TOKEN, Summariser};
use super::{Events, Report, Scope};

/// A step that the chat wants.
#[derive(Clone)]
pub(super) struct Step {
    pub(super) scope: Arc<Scope>,
    pub(super) attempt: Attempt,
    pub(super) history_length: u64,
    pub(super) tools: Arc<Vec<ToolDefinition>>,
}

struct Link {
    events: Events,
    summary: Summary,
    /// Opened at first use, and again after it breaks or the summary changes.
    open: Option<Told>,
}

/// A conversation, and what it has been told.
struct Told {
    conversation: Conversation,
    history_length: u64,
    tools: Arc<Vec<ToolDefinition>>,
    /// Of the history.
    bytes: usize,
    /// How much more the provider counted at the last step: instructions, tools, dense text.
    overhead: usize,
}

/// A newer wish ends the step before it.
pub(super) async fn link(
    summary: Summary,
    mut wanted: watch::Receiver<Option<Step>>,
    events: Events,
    disposing: CancellationToken,
) {
    let mut link = Link { events, summary, open: None };
    loop {
        let step = wanted.borrow_and_update().clone();
        tokio::select! {
            biased;
            () = disposing.cancelled() => return,
            changed = wanted.changed() => if changed.is_err() { return },
            () = link.pursue(step) => {}
        }
    }
}

impl Step {
    /// Items from one end of `range`, oldest first.
    pub(super) async fn history(
        &self,
        range: std::ops::Range<u64>,
        from: End,
    ) -> Result<Vec<HistoryItem>, Error> {
        let parts = &self.scope.parts;
        parts
            .store
            .history(self.scope.session, range, from)
            .await
            .map_err(parts.store_fault(Operation::Model))
    }
}

impl Link {
    /// Runs the step, then watches the conversation for ever.
    async fn pursue(&mut self, step: Option<Step>) {
        match (step, &mut self.open) {
            (Some(step), _) => {
                let last = self.run(&step).await.unwrap_or_else(|error| {
                    self.open = None;
                    ModelEvent::Failed(error.publish())
                });
                self.events.report(Report::Model(step.attempt, last)).await;
            }
            (None, Some(told)) => told.conversation.send(Asked::Interrupt(AbandonStep {})).await,
            (None, None) => {}
        }
        while let Some(told) = &mut self.open {
            // A break between turns fails no turn: the next one opens a new conversation.
            if told.conversation.receive().await.is_err() {
                self.open = None;
            }
        }
        std::future::pending().await
    }

    /// Gives the step's last event. Each round that does not end it summarises more of the history.
    async fn run(&mut self, step: &Step) -> Result<ModelEvent, Error> {
        let window =
            step.scope.plan.context_window.map(|tokens| tokens.get() as usize * BYTES_PER_TOKEN);
        let mut may_be_near = true;
        loop {
            let told = match &mut self.open {
                Some(told) => told,
                None => self.open.insert(Told::open(step, &self.summary).await?),
            };
            told.catch_up(step).await?;
            let near =
                window.filter(|window| may_be_near && told.bytes + told.overhead > window / 5 * 4);
            let last = match near {
                Some(_) => None,
                None => match told.generate(step, &self.events).await? {
                    Ended::TooLong(refusal) => Some(refusal),
                    Ended::With(last) => return Ok(last),
                },
            };
            may_be_near = false;
            let room = told.bytes.min(window.unwrap_or(usize::MAX));
            let told = self.open.take();
            let before = self.summary.end;
            Summariser { step, events: &self.events, room }.extend(&mut self.summary).await?;
            if self.summary.end == before {
                self.open = told;
                if let Some(refusal) = last {
                    return Ok(refusal);
                }
            }
        }
    }
}

enum Ended {
    With(ModelEvent),
    /// The provider refused the history for its size, before it said anything.
    TooLong(ModelEvent),
}

impl Told {
    async fn open(step: &Step, summary: &Summary) -> Result<Self, Error> {
        let mut conversation =
            Conversation::open(step.scope.clone(), step.scope.plan.instructions.clone()).await?;
        if summary.end > 0 {
            conversation.send(Asked::Item(summary::item(summary))).await;
        }
        let (history_length, bytes) = (summary.end, summary.text.len());
        Ok(Self { conversation, history_length, tools: Arc::default(), bytes, overhead: 0 })
    }

    /// Safe to cancel.
    async fn catch_up(&mut self, step: &Step) -> Result<(), Error> {
        while self.history_length < step.history_length {
            for item in step.history(self.history_length..step.history_length, End::Oldest).await? {
                let bytes = summary::size(&item);
                self.conversation.send(Asked::Item(item)).await;
                self.history_length += 1;
                self.bytes += bytes;
            }
        }
        if !Arc::ptr_eq(&self.tools, &step.tools) {
            let list = ToolList { tools: step.tools.to_vec() };
            if list.encoded_len() > outrigger_wire::limits::MESSAGE_BYTES / 2 {
                let message =
                    "The tools' descriptions are over 2 MiB. Choose some with `allowedTools`.";
                return Err(Operation::Model.error(Code::LimitExceeded, message));
            }
            self.conversation.send(Asked::Tools(list)).await;
            self.tools = step.tools.clone();
        }
        Ok(())
    }

    async fn generate(&mut self, step: &Step, events: &Events) -> Result<Ended, Error> {
        self.conversation.generate(step.attempt).await;
        let mut has_spoken = false;
        loop {
            let event = match self.conversation.next().await? {
                Said::Text(text) if !text.is_empty() => ModelEvent::Delta(Delta::Text(text)),
                Said::Reasoning(text) if !text.is_empty() => {
                    ModelEvent::Delta(Delta::Reasoning(text))
                }
                Said::Text(_) | Said::Reasoning(_) | Said::Started(_) => continue,
                Said::ToolCall(call) => ModelEvent::Call(call),
                Said::Usage(usage) => {
                    let counted = (usage.input_tokens() as usize).saturating_mul(BYTES_PER_TOKEN);
                    self.overhead = counted.saturating_sub(self.bytes).min(u32::MAX as usize);
                    ModelEvent::Usage(usage)
                }
                Said::Question(question) => {
                    self.ask(question, events).await;
                    continue;
                }
                Said::Completed(completed) => {
                    return Ok(Ended::With(ModelEvent::Completed(completed)));
                }
                Said::Failed(error)
                    if !has_spoken && error.code == Code::LimitExceeded.as_str() =>
                {
                    return Ok(Ended::TooLong(ModelEvent::Failed(error)));
                }
                Said::Failed(error) => return Ok(Ended::With(ModelEvent::Failed(error))),
            };
            has_spoken = true;
            events.report(Report::Model(step.attempt, event)).await;
        }
    }

    /// A model's question can never pass for one of the owner's approvals.
    async fn ask(&mut self, question: Modal, events: &Events) {
        let is_choice = question.kind() != ModalKind::Freeform && !question.options.is_empty();
        let kind = if is_choice { ModalKind::MultipleChoice } else { ModalKind::Freeform };
        let modal = Modal {
            kind: kind.into(),
            prompt: question.prompt,
            options: question.options,
            ..Default::default()
        };
        let answer = Some(events.ask(modal, None).await);
        self.conversation
            .send(Asked::Answer(ModalResponse { modal_id: question.id, answer }))
            .await;
    }
}
