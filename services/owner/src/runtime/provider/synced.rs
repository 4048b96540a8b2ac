//! A conversation, with a record of the history and the tools that it has been sent.

use std::sync::Arc;

use outrigger_chat::{Attempt, Concurrency, ModelCall, ModelEvent, Summary};
use outrigger_manifest::ProviderKind;
use outrigger_store::End;
use outrigger_wire::limits::BYTES_PER_TOKEN;
use outrigger_wire::v1::converse_request::Kind as Request;
use outrigger_wire::v1::converse_response::Kind as Response;
use outrigger_wire::v1::streaming_updated::Kind as Delta;
use outrigger_wire::v1::{ContextUse, Role, StepCompleted, ToolList};
use outrigger_wire::{Code, Error, Operation};
use prost::Message;

use super::summary;
use super::window::{self, Window};
use crate::runtime::conversation::Conversation;
use crate::runtime::{Events, Report, Scope, ToolOffer};

pub(super) struct SyncedConversation {
    pub(super) conversation: Conversation,
    scope: Arc<Scope>,
    pub(super) history_length: u64,
    offer: Arc<ToolOffer>,
    pub(super) history_bytes: usize,
    /// The bytes that the provider counted at the last step beyond `history_bytes`.
    overhead_bytes: usize,
    /// The size of the instructions and the tools.
    fixed_bytes: usize,
    /// The size to which results are cut.
    result_bytes: usize,
    /// The size of the largest result, before it was cut.
    pub(super) largest_result: usize,
}

pub(super) enum StepOutcome {
    Finished(ModelEvent),
    /// The provider refused the history for its size, before it said anything.
    TooLong(ModelEvent),
}

impl SyncedConversation {
    /// The conversation must have been opened with the instructions of `offer`.
    pub(super) async fn new(
        mut conversation: Conversation,
        summary: &Summary,
        offer: &ToolOffer,
    ) -> Self {
        if summary.end > 0 {
            conversation.send(Request::Item(summary::item(summary))).await;
        }
        Self {
            scope: conversation.scope.clone(),
            conversation,
            history_length: summary.end,
            offer: ToolOffer { instructions: offer.instructions.clone(), ..Default::default() }
                .into(),
            history_bytes: summary.text.len(),
            overhead_bytes: 0,
            fixed_bytes: 0,
            result_bytes: usize::MAX,
            largest_result: 0,
        }
    }

    /// Sets the size to which results are cut. Returns false if the conversation must be reopened,
    /// because it was sent other instructions or a result that is now too large.
    pub(super) fn try_reuse(&mut self, offer: &ToolOffer, result_bytes: usize) -> bool {
        let before = std::mem::replace(&mut self.result_bytes, result_bytes);
        self.offer.instructions == offer.instructions
            && self.largest_result.min(before) <= result_bytes
    }

    /// Estimates the size of the next request.
    pub(super) fn prompt_bytes(&self) -> usize {
        self.history_bytes + self.overhead_bytes.max(self.fixed_bytes)
    }

    /// Sends the history up to this length. This is cancel-safe.
    pub(super) async fn sync_history(&mut self, length: u64) -> Result<(), Error> {
        while self.history_length < length {
            for mut item in self.scope.history(self.history_length..length, End::Oldest).await? {
                if item.role() == Role::Tool {
                    self.largest_result = self.largest_result.max(item.prompt_bytes());
                    window::cut_results(&mut item, self.result_bytes);
                }
                let history_bytes = item.prompt_bytes();
                self.conversation.send(Request::Item(item)).await;
                self.history_length += 1;
                self.history_bytes += history_bytes;
            }
        }
        Ok(())
    }

    /// This is cancel-safe.
    pub(super) async fn offer(&mut self, offer: &Arc<ToolOffer>) -> Result<(), Error> {
        if !Arc::ptr_eq(&self.offer, offer) {
            let list = ToolList { tools: offer.tools.clone() };
            self.fixed_bytes = self.scope.plan.definition.instructions.len()
                + offer.instructions.len()
                + list.encoded_len();
            if list.encoded_len() > outrigger_wire::limits::MESSAGE_BYTES / 2 {
                let message =
                    "The tools' descriptions are over 2 MiB. Choose some with `allowedTools`.";
                return Err(Operation::Model.error(Code::LimitExceeded, message));
            }
            self.conversation.send(Request::Tools(list)).await;
            self.offer = offer.clone();
        }
        Ok(())
    }

    fn concurrency(&self, name: &str) -> Concurrency {
        if self.offer.read_only.contains(name) {
            Concurrency::ReadOnly
        } else if self.scope.plan.provider_kind == ProviderKind::Agent
            && self.offer.tools.iter().all(|tool| tool.name != name)
        {
            Concurrency::ByAgent
        } else {
            Concurrency::Exclusive
        }
    }

    pub(super) async fn generate(
        &mut self,
        attempt: Attempt,
        window: &mut Window,
        events: &Events,
    ) -> Result<StepOutcome, Error> {
        self.conversation.generate(attempt).await;
        let mut has_output = false;
        let mut has_answered = false;
        loop {
            let event = match self.conversation.next().await? {
                Response::Text(text) if !text.is_empty() => {
                    has_answered |= !text.trim().is_empty();
                    ModelEvent::Delta(Delta::Text(text))
                }
                Response::Reasoning(text) if !text.is_empty() => {
                    ModelEvent::Delta(Delta::Reasoning(text))
                }
                Response::ToolCall(call) => {
                    has_answered = true;
                    ModelEvent::Call(ModelCall { concurrency: self.concurrency(&call.name), call })
                }
                Response::RetryDue(_) => {
                    has_answered = false;
                    ModelEvent::Restarted
                }
                Response::Wait(wait) => {
                    events.report(Report::Wait(attempt, wait)).await;
                    continue;
                }
                Response::ContextWindow(tokens) => {
                    window.learn(tokens);
                    continue;
                }
                Response::Usage(usage) => {
                    let counted = (usage.input_tokens() as usize).saturating_mul(BYTES_PER_TOKEN);
                    self.overhead_bytes =
                        counted.saturating_sub(self.history_bytes).min(u32::MAX as usize);
                    if self.scope.plan.provider_kind == ProviderKind::Model {
                        let context = ContextUse {
                            used_tokens: usage.input_tokens().saturating_add(usage.output_tokens()),
                            window_tokens: (window.bytes().unwrap_or(0) / BYTES_PER_TOKEN) as u64,
                        };
                        events.report(Report::Context(context)).await;
                    }
                    ModelEvent::Usage(usage)
                }
                Response::Question(question) => {
                    let answer = events.ask_for_model(question).await;
                    self.conversation.send(Request::Answer(answer)).await;
                    continue;
                }
                Response::Completed(completed) => {
                    let provider = self.scope.plan.definition.model.provider.as_ref();
                    let may_be_empty = provider.is_ok_and(|provider| provider.may_answer_empty());
                    return Ok(StepOutcome::Finished(completion_event(
                        completed,
                        has_answered || may_be_empty,
                    )));
                }
                Response::Failed(error)
                    if !has_output && error.code == Code::LimitExceeded.as_str() =>
                {
                    return Ok(StepOutcome::TooLong(ModelEvent::Failed(error)));
                }
                Response::Failed(error) => {
                    return Ok(StepOutcome::Finished(ModelEvent::Failed(error)));
                }
                _ => continue,
            };
            has_output = true;
            events.report(Report::Model(attempt, event)).await;
        }
    }
}

/// A step that was cut off, or that has nothing in it, fails its turn. Its calls may be incomplete,
/// so they do not run.
fn completion_event(completed: StepCompleted, has_answered: bool) -> ModelEvent {
    let message = match (completed.truncated, has_answered) {
        (false, true) => return ModelEvent::Completed(completed),
        (false, false) => "The model's answer was empty. Send another message.",
        (true, _) => {
            "The model reached its output limit before its answer was whole. Ask for less at once, \
             or raise `maxOutputTokens` in its options."
        }
    };
    ModelEvent::Failed(Operation::Model.error(Code::NoAnswer, message).publish())
}
