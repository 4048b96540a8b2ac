//! Shows a session's frames and snapshots in the editor.

use outrigger_viewer::event::Event;
use outrigger_viewer::format;
use outrigger_viewer::placement::UNCONFINED;
use outrigger_wire::Error;
use outrigger_wire::v1::{Frame, Wait, WaitKind};

use super::Session;
use crate::acp::{self, SessionUpdate};
use crate::errors;
use crate::launcher::Launcher;

/// Older history is read this many items at a time, so a long one is never in memory at once.
const PAGE_ITEMS: u64 = 100;

impl<L: Launcher> Session<'_, L> {
    pub(super) async fn show_frame(&mut self, frame: Frame) -> Result<(), Error> {
        let Some((attachment, kind)) = self.attachment.as_ref().zip(frame.kind) else {
            return Ok(());
        };
        let events = self.tracker.apply(kind, attachment.state());
        self.show(events).await
    }

    pub(super) async fn show_snapshot(&mut self) -> Result<(), Error> {
        let Some(attachment) = &self.attachment else { return Ok(()) };
        let events = self.tracker.resync(attachment.state());
        self.show(events).await
    }

    async fn show(&mut self, events: Vec<Event>) -> Result<(), Error> {
        for event in events {
            self.show_event(event).await?;
        }
        if let Some(attachment) = &self.attachment {
            let state = attachment.state();
            for item in &state.running {
                self.feed.stream(item);
            }
            self.feed.updates.extend(self.settings.commands_update(state));
            self.feed.updates.extend(self.settings.usage_update(state));
        }
        self.sync_questions().await;
        Ok(())
    }

    async fn show_event(&mut self, event: Event) -> Result<(), Error> {
        let Some(attachment) = &self.attachment else { return Ok(()) };
        let state = attachment.state();
        if matches!(event, Event::Resynced | Event::ApprovalsChanged) {
            self.feed.updates.extend(self.settings.mode_update(state, attachment.turn_approvals()));
        }
        match event {
            Event::Resynced => {
                self.show_history().await?;
                self.finish_missed_prompts().await;
            }
            Event::Moved => self.feed.note("The session has moved to another owner."),
            Event::Appended(item) => self.feed.item(&item, state),
            Event::ToolReady { name, containment } if containment == UNCONFINED => {
                self.feed.note(&format!("The tool `{name}` is {containment}."));
            }
            Event::Caveat(caveat) => self.feed.note(&caveat),
            Event::Progress { call_id, text, .. } => {
                // Progress must not replace the arguments that an approval shows.
                if !self.questions.iter().any(|asked| asked.is_on_call(&call_id)) {
                    self.feed.progress(&call_id, &text);
                }
            }
            Event::Waiting(wait) => self.show_wait(&wait),
            Event::InputRemoved(id) => self.finish_removed_prompt(&id).await,
            Event::TurnCompleted(turn) => self.finish_turn(*turn).await,
            Event::Failed(error) => self.feed.error(&error.into()),
            Event::Stopped(reason) => {
                let message = format!("{} A message starts it again.", format::stopped(reason));
                self.feed.note(&message);
                self.end_attachment(errors::failure(message)).await;
            }
            // Streamed text is read from the state, which also has the reasoning.
            Event::Streamed { .. }
            | Event::ToolReady { .. }
            | Event::ApprovalsChanged
            | Event::ViewerToolCall(_) => {}
        }
        Ok(())
    }

    /// Sends each item of the history that the editor does not have.
    pub(super) async fn show_history(&mut self) -> Result<(), Error> {
        let mut start = self.feed.next_index();
        while let Some(attachment) = &self.attachment {
            let state = attachment.state();
            let end = state.history_start.min(start + PAGE_ITEMS);
            let is_last_page = start >= end;
            let older = self.client.history(&self.id.0, start..end).await?;
            for item in if is_last_page { &state.history } else { &older } {
                self.feed.item(item, state);
            }
            self.flush().await;
            if is_last_page {
                break;
            }
            start = end;
        }
        Ok(())
    }

    /// A wait is renewed every few seconds, so only a retry is worth a place in the conversation.
    fn show_wait(&mut self, wait: &Wait) {
        let Some(text) = format::wait(wait).map(|text| format!("Waiting: {text}.")) else { return };
        if self.context.editor.shows_notices.get() {
            let notice = acp::Notice::new(acp::NoticeSeverity::Info, text);
            self.feed.updates.push(SessionUpdate::Notice(notice));
        } else if wait.kind() == WaitKind::Retry {
            self.feed.note(&text);
        }
    }
}
