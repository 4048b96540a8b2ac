//! The model's context: how full it is, and the summary that stands for the oldest history.

use outrigger_wire::v1::{ContentPart, ContextUse, HistoryItem, Role, frame};

use super::Chat;
use super::commands::{Denial, invalid};
use crate::{Change, Summary};

impl Chat {
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    pub fn set_summary(&mut self, summary: Summary) {
        self.summary = summary.clone();
        self.output.changes.push(Change::Summary(summary));
        self.forget_context();
    }

    pub fn set_context(&mut self, context: ContextUse) {
        if self.head.context.replace(context) != Some(context) {
            self.emit(frame::Kind::ContextChanged(context));
        }
    }

    /// The next step will say how full the context is.
    pub(super) fn forget_context(&mut self) {
        if self.head.context.is_some() {
            self.set_context(ContextUse::default());
        }
    }

    /// Returns whether the open turn only summarises the history.
    pub fn is_compacting(&self) -> bool {
        self.is_compacting
    }

    pub(super) fn compact(&mut self) -> Result<(), Denial> {
        if self.is_agent {
            return invalid("This session's agent keeps its own context.");
        }
        if self.has_work() {
            return invalid("A turn is running. Wait for it, or interrupt it.");
        }
        if self.head.history_length == 0 {
            return invalid("There is nothing to summarise yet.");
        }
        self.is_compacting = true;
        self.open_turn();
        self.begin_step();
        Ok(())
    }

    /// Marks the place in the history before which the model has only a summary.
    pub(super) fn record_compaction(&mut self) {
        let text = "From here on, the model has a summary in place of the conversation above.";
        let item = HistoryItem {
            id: self.next_id("notice"),
            role: Role::Notice.into(),
            author: self.information.model_id().into(),
            parts: vec![ContentPart::text(text)],
            machine_id: self.head.owner_machine_id.clone(),
            ..Default::default()
        };
        self.append(item);
    }
}
