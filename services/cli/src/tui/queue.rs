//! Input that waits: how it is listed, edited, moved and removed.

use std::cmp::Reverse;

use outrigger_wire::v1::command::Kind as Command;
use outrigger_wire::v1::{
    ContentPart, EditQueueItem, Immediacy, MoveQueueItem, Queue, QueueItem, RemoveQueueItem,
    Snapshot,
};
use ratatui::style::Stylize;

use super::app::App;
use super::composer::Composer;
use super::text::{Row, clip};
use crate::output::brief;

/// In the order in which they would be taken.
pub(super) fn waiting(state: &Snapshot) -> Vec<(&Queue, &QueueItem)> {
    let queue_of = |item: &QueueItem| state.queues.iter().find(|queue| queue.id == item.queue_id);
    let mut all: Vec<_> =
        state.queue_items.iter().filter_map(|it| Some((queue_of(it)?, it))).collect();
    all.sort_by_key(|(queue, _)| (queue.immediacy, Reverse(queue.priority)));
    all
}

pub(super) fn label((queue, item): (&Queue, &QueueItem), width: usize) -> Row {
    let when = match queue.immediacy() {
        Immediacy::Immediate => "steers",
        Immediacy::Held => "held  ",
        _ => "next  ",
    };
    let first = item.parts.iter().find_map(ContentPart::as_text).unwrap_or("(no text)");
    clip(vec![format!("{when} ").dim(), brief(first, width).into()], width)
}

impl App {
    pub(super) fn start_edit(&mut self, item: QueueItem) {
        self.end_edit();
        let draft = std::mem::replace(&mut self.composer, Composer::holding(&item.text()));
        self.editing = Some((item, draft));
    }

    /// Brings the draft back.
    pub(super) fn end_edit(&mut self) {
        if let Some((_, draft)) = self.editing.take() {
            let edited = std::mem::replace(&mut self.composer, draft).text();
            self.remember(edited);
        }
    }

    pub(super) fn save_edit(&mut self) {
        let (Some((item, _)), text) = (&self.editing, self.composer.text()) else { return };
        if text.trim().is_empty() {
            return self.say("A message cannot be blank. To remove it, press Ctrl-Q and then d.");
        }
        let now = self.view().state.queue_items.iter().find(|now| now.id == item.id);
        if let Some(now) = now.filter(|now| now.parts != item.parts).cloned() {
            self.say(&format!(
                "Another viewer has changed this message. Enter replaces theirs:\n{}",
                now.text()
            ));
            return self.editing.iter_mut().for_each(|(item, _)| *item = now.clone());
        }
        let others = item.parts.iter().filter(|part| part.as_text().is_none()).cloned();
        let parts = [ContentPart::text(&text)].into_iter().chain(others).collect();
        let edit = EditQueueItem { item_id: item.id.clone(), parts };
        self.end_edit();
        self.send(Command::EditQueueItem(edit), text);
    }

    pub(super) fn remove(&mut self, item: QueueItem) {
        self.remember(item.text());
        self.command(Command::RemoveQueueItem(RemoveQueueItem { item_id: item.id }));
    }

    /// From steering the turn to waiting for the next, or back.
    pub(super) fn switch_queue(&mut self, item: QueueItem) {
        let queue_id = if item.queue_id == "next" { "default" } else { "next" }.into();
        let moved = MoveQueueItem { item_id: item.id, queue_id, ..Default::default() };
        self.command(Command::MoveQueueItem(moved));
    }
}
