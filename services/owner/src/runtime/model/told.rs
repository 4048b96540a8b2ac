//! A conversation, and what it has been told.

use std::sync::Arc;

use outrigger_chat::{Attempt, Concurrency, ModelCall, ModelEvent, Summary};
use outrigger_store::End;
use outrigger_wire::limits::BYTES_PER_TOKEN;
use outrigger_wire::v1::converse_request::Kind as Asked;
use outrigger_wire::v1::converse_response::Kind as Said;
use outrigger_wire::v1::streaming_updated::Kind as Delta;
use outrigger_wire::v1::{Role, StepCompleted, ToolList};
use outrigger_wire::{Code, Error, Operation};
use prost::Message;

use super::window::{self, Window};
use crate::runtime::conversation::Conversation;
use crate::runtime::{Events, Offer, Report, Scope, summary};

pub(super) struct Told {
    pub(super) conversation: Conversation,
    scope: Arc<Scope>,
    pub(super) history_length: u64,
    offer: Arc<Offer>,
    /// Of the history.
    pub(super) bytes: usize,
    /// How much more the provider counted at the last step: instructions, tools, dense text.
    overhead: usize,
    /// The size of the instructions and the tools.
    fixed_bytes: usize,
    /// The size to which results are cut.
    result_bytes: usize,
    /// The size of the largest result, before it was cut.
    pub(super) largest_result: usize,
}

pub(super) enum Ended {
    With(ModelEvent),
    /// The provider refused the history for its size, before it said anything.
    TooLong(ModelEvent),
}

impl Told {
    /// The conversation was opened with the instructions of `offer`.
    pub(super) async fn new(
        mut conversation: Conversation,
        scope: Arc<Scope>,
        summary: &Summary,
        offer: &Offer,
    ) -> Self {
        if summary.end > 0 {
            conversation.send(Asked::Item(summary::item(summary))).await;
        }
        Self {
            conversation,
            scope,
            history_length: summary.end,
            offer: Offer { instructions: offer.instructions.clone(), ..Default::default() }.into(),
            bytes: summary.text.len(),
            overhead: 0,
            fixed_bytes: 0,
            result_bytes: usize::MAX,
            largest_result: 0,
        }
    }

    /// Sets the size to which results are cut. False if the conversation cannot go on with that and
    /// this offer, since it has been told something else that cannot be taken back.
    pub(super) fn adopt(&mut self, offer: &Offer, result_bytes: usize) -> bool {
        let before = std::mem::replace(&mut self.result_bytes, result_bytes);
        self.offer.instructions == offer.instructions
            && self.largest_result.min(before) <= result_bytes
    }

    /// About how large the next request is.
    pub(super) fn prompt_bytes(&self) -> usize {
        self.bytes + self.overhead.max(self.fixed_bytes)
    }

    /// Sends the history up to this length. Safe to cancel.
    pub(super) async fn tell(&mut self, length: u64) -> Result<(), Error> {
        while self.history_length < length {
            for mut item in self.scope.history(self.history_length..length, End::Oldest).await? {
                if item.role() == Role::Tool {
                    self.largest_result = self.largest_result.max(item.prompt_bytes());
                    window::cut_results(&mut item, self.result_bytes);
                }
                let bytes = item.prompt_bytes();
                self.conversation.send(Asked::Item(item)).await;
                self.history_length += 1;
                self.bytes += bytes;
            }
        }
        Ok(())
    }

    /// Safe to cancel.
    pub(super) async fn offer(&mut self, offer: &Arc<Offer>) -> Result<(), Error> {
        if !Arc::ptr_eq(&self.offer, offer) {
            let list = ToolList { tools: offer.tools.clone() };
            self.fixed_bytes =
                self.scope.plan.instructions.len() + offer.instructions.len() + list.encoded_len();
            if list.encoded_len() > outrigger_wire::limits::MESSAGE_BYTES / 2 {
                let message =
                    "The tools' descriptions are over 2 MiB. Choose some with `allowedTools`.";
                return Err(Operation::Model.error(Code::LimitExceeded, message));
            }
            self.conversation.send(Asked::Tools(list)).await;
            self.offer = offer.clone();
        }
        Ok(())
    }

    fn concurrency(&self, name: &str) -> Concurrency {
        if self.offer.read_only.contains(name) {
            Concurrency::ReadOnly
        } else if self.scope.plan.has_agent_provider()
            && self.offer.tools.iter().all(|it| it.name != name)
        {
            Concurrency::ByProvider
        } else {
            Concurrency::Exclusive
        }
    }

    pub(super) async fn generate(
        &mut self,
        attempt: Attempt,
        window: &mut Window,
        events: &Events,
    ) -> Result<Ended, Error> {
        self.conversation.generate(attempt).await;
        let mut has_spoken = false;
        let mut has_answered = false;
        loop {
            let event = match self.conversation.next().await? {
                Said::Text(text) if !text.is_empty() => {
                    has_answered |= !text.trim().is_empty();
                    ModelEvent::Delta(Delta::Text(text))
                }
                Said::Reasoning(text) if !text.is_empty() => {
                    ModelEvent::Delta(Delta::Reasoning(text))
                }
                Said::ToolCall(call) => {
                    has_answered = true;
                    ModelEvent::Call(ModelCall { concurrency: self.concurrency(&call.name), call })
                }
                Said::RetryDue(_) => {
                    has_answered = false;
                    ModelEvent::Restarted
                }
                Said::Wait(wait) => {
                    events.report(Report::Wait(attempt, wait)).await;
                    continue;
                }
                Said::ContextWindow(tokens) => {
                    window.learn(tokens);
                    continue;
                }
                Said::Usage(usage) => {
                    let counted = (usage.input_tokens() as usize).saturating_mul(BYTES_PER_TOKEN);
                    self.overhead = counted.saturating_sub(self.bytes).min(u32::MAX as usize);
                    ModelEvent::Usage(usage)
                }
                Said::Question(question) => {
                    let answer = events.ask_for_model(question).await;
                    self.conversation.send(Asked::Answer(answer)).await;
                    continue;
                }
                Said::Completed(completed) => {
                    // `echo` gives back what it was given, and that may be nothing.
                    return Ok(Ended::With(judge(
                        completed,
                        has_answered || self.scope.plan.is_echo,
                    )));
                }
                Said::Failed(error)
                    if !has_spoken && error.code == Code::LimitExceeded.as_str() =>
                {
                    return Ok(Ended::TooLong(ModelEvent::Failed(error)));
                }
                Said::Failed(error) => return Ok(Ended::With(ModelEvent::Failed(error))),
                _ => continue,
            };
            has_spoken = true;
            events.report(Report::Model(attempt, event)).await;
        }
    }
}

/// A step that was cut off, or that has nothing in it, fails its turn. Its calls may be incomplete,
/// so they do not run.
fn judge(completed: StepCompleted, has_answered: bool) -> ModelEvent {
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
