//! A conversation, and what it has been told.

use std::sync::Arc;

use outrigger_chat::{Attempt, ModelEvent, Summary};
use outrigger_store::End;
use outrigger_wire::v1::converse_request::Kind as Asked;
use outrigger_wire::v1::converse_response::Kind as Said;
use outrigger_wire::v1::streaming_updated::Kind as Delta;
use outrigger_wire::v1::{ToolDefinition, ToolList};
use outrigger_wire::{Code, Error, Operation};
use prost::Message;

use crate::runtime::conversation::Conversation;
use crate::runtime::summary::{self, BYTES_PER_TOKEN};
use crate::runtime::{Events, Report, Scope};

pub(super) struct Told {
    pub(super) conversation: Conversation,
    scope: Arc<Scope>,
    pub(super) history_length: u64,
    tools: Arc<Vec<ToolDefinition>>,
    /// Of the history.
    pub(super) bytes: usize,
    /// How much more the provider counted at the last step: instructions, tools, dense text.
    pub(super) overhead: usize,
}

pub(super) enum Ended {
    With(ModelEvent),
    /// The provider refused the history for its size, before it said anything.
    TooLong(ModelEvent),
}

impl Told {
    pub(super) async fn new(
        mut conversation: Conversation,
        scope: Arc<Scope>,
        summary: &Summary,
    ) -> Self {
        if summary.end > 0 {
            conversation.send(Asked::Item(summary::item(summary))).await;
        }
        let (history_length, bytes) = (summary.end, summary.text.len());
        Self { conversation, scope, history_length, tools: Arc::default(), bytes, overhead: 0 }
    }

    /// Sends the history up to this length. Safe to cancel.
    pub(super) async fn tell(&mut self, length: u64) -> Result<(), Error> {
        while self.history_length < length {
            for item in self.scope.history(self.history_length..length, End::Oldest).await? {
                let bytes = summary::size(&item);
                self.conversation.send(Asked::Item(item)).await;
                self.history_length += 1;
                self.bytes += bytes;
            }
        }
        Ok(())
    }

    /// Safe to cancel.
    pub(super) async fn offer(&mut self, tools: &Arc<Vec<ToolDefinition>>) -> Result<(), Error> {
        if !Arc::ptr_eq(&self.tools, tools) {
            let list = ToolList { tools: tools.to_vec() };
            if list.encoded_len() > outrigger_wire::limits::MESSAGE_BYTES / 2 {
                let message =
                    "The tools' descriptions are over 2 MiB. Choose some with `allowedTools`.";
                return Err(Operation::Model.error(Code::LimitExceeded, message));
            }
            self.conversation.send(Asked::Tools(list)).await;
            self.tools = tools.clone();
        }
        Ok(())
    }

    pub(super) async fn generate(
        &mut self,
        attempt: Attempt,
        events: &Events,
    ) -> Result<Ended, Error> {
        self.conversation.generate(attempt).await;
        let mut has_spoken = false;
        loop {
            let event = match self.conversation.next().await? {
                Said::Text(text) if !text.is_empty() => ModelEvent::Delta(Delta::Text(text)),
                Said::Reasoning(text) if !text.is_empty() => {
                    ModelEvent::Delta(Delta::Reasoning(text))
                }
                Said::ToolCall(call) => ModelEvent::Call(call),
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
                    return Ok(Ended::With(ModelEvent::Completed(completed)));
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
