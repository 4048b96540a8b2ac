//! Editing, moving and removing queued input.

use outrigger_viewer::queue::{self, QueueEdit};
use outrigger_wire::v1::QueueItem;

use super::{App, Editing};
use crate::composer::Composer;

impl App {
    pub(super) fn start_edit(&mut self, item: QueueItem) {
        self.end_edit();
        let draft = std::mem::replace(&mut self.composer, Composer::with_text(&item.text()));
        self.editing = Some(Editing { item, draft });
    }

    /// Puts the draft back in the composer.
    pub(super) fn end_edit(&mut self) {
        if let Some(Editing { draft, .. }) = self.editing.take() {
            let edited = std::mem::replace(&mut self.composer, draft).text();
            self.remember(edited);
        }
    }

    pub(super) fn save_edit(&mut self) {
        let Some(editing) = &mut self.editing else { return };
        let text = self.composer.text();
        if text.trim().is_empty() {
            return self
                .notify("A message cannot be blank. To remove it, press Ctrl-Q and then d.");
        }
        let state = &self.child.as_ref().unwrap_or(&self.root).state;
        if let Some(current) = queue::find_item(state, &editing.item.id)
            && current.parts != editing.item.parts
        {
            editing.item = current.clone();
            let theirs = current.text();
            return self.notify(&format!(
                "Another viewer has changed this message. Enter replaces theirs:\n{theirs}"
            ));
        }
        let edit = QueueEdit::Edit { item: editing.item.id.clone(), text: text.clone() };
        if let Some(command) = edit.command(state) {
            self.end_edit();
            self.send_text(command, text);
        }
    }

    pub(super) fn edit_queue(&mut self, edit: QueueEdit) {
        if let Some(command) = edit.command(&self.view().state) {
            self.command(command);
        }
    }
}
