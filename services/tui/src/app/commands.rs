//! Starts calls to the owner for what the person does, and applies their results.

use futures::FutureExt;
use outrigger_client::Attachment;
use outrigger_fleet::input;
use outrigger_viewer::attachment;
use outrigger_viewer::changes::Changes;
use outrigger_viewer::intent::Intent;
use outrigger_wire::v1::Approvals;
use outrigger_wire::v1::command::Kind as Command;

use super::App;
use crate::feed::Feed;
use crate::jobs::{self, JobResult};
use crate::panel::{Panel, Topic};
use crate::scrollback::Entry;
use crate::session::{Connection, SessionView};

impl App {
    /// Tells the person if there is no room for another job.
    pub(super) fn check_room(&mut self) -> bool {
        let is_full = self.jobs.is_full();
        if is_full {
            self.notify("That was not sent: too many commands wait for the owner.");
        }
        !is_full
    }

    /// Sends a command to the session on the screen.
    pub(super) fn command(&mut self, command: Command) {
        if self.check_room() {
            let sending = jobs::apply(self.client.clone(), self.view().seen_status(), command);
            self.jobs.add(sending.map(JobResult::Command));
        }
    }

    /// The same for a command with typed `text`, which returns to the composer if that fails.
    pub(super) fn send_text(&mut self, command: Command, text: String) {
        if !self.check_room() {
            return self.composer.restore(&text);
        }
        let (client, seen) = (self.client.clone(), self.view().seen_status());
        let is_first = self.jobs.unsent.is_empty() && matches!(command, Command::EnqueueInput(_));
        let files = if is_first { self.files.clone() } else { Vec::new() };
        let has_files = !files.is_empty();
        self.jobs.add_in_order(text, async move {
            let command = input::attach_mentions(&client, &seen.session_id, command).await?;
            jobs::apply(client, seen, attachment::attach(command, files)).await.map(|()| has_files)
        });
    }

    /// The new mode also replaces the one that `--yes` gave to this viewer's turns.
    pub(super) fn set_approvals(&mut self, mode: Approvals) {
        self.client = self.client.clone().with_turn_approvals(Approvals::Unspecified);
        if self.check_room() {
            let command = Intent::SetApprovals { mode }.into();
            let sending = jobs::apply(self.client.clone(), self.root.seen_status(), command);
            self.jobs.add(sending.map(JobResult::Command));
        }
    }

    pub(super) fn answer(&mut self, answer: Intent) {
        let Some(dialog) = self.dialog.as_mut().filter(|dialog| !dialog.is_answered) else {
            return;
        };
        dialog.is_answered = true;
        let question_id = dialog.question.id.clone();
        let sending =
            jobs::apply(self.client.clone(), self.root.seen_status(), answer.clone().into());
        self.jobs.add(sending.map(|result| JobResult::Answered { question_id, answer, result }));
    }

    pub(super) fn read_older(&mut self) {
        let client = self.client.clone();
        let view = self.view_mut();
        if let Some(range) = view.scrollback.range_to_load().filter(|_| !view.awaits_older) {
            view.awaits_older = true;
            let id = view.id.clone();
            self.jobs.add(async move {
                let items = client.history(&id, range).await;
                JobResult::Older(id, items)
            });
        }
    }

    pub(super) fn read_changes(&mut self) {
        if self.panel.is_some() && self.check_room() {
            let (client, request) = (self.client.clone(), Changes::request(&self.root.id));
            self.jobs.add(async move {
                let mut changes = Changes::default();
                let read = client.diff(request, |part| changes.add(part)).await;
                JobResult::Changes(read.map(|()| changes))
            });
        }
    }

    /// Attaches to the root or a subagent, and starts it if it is stopped.
    pub(super) fn open(&mut self, id: String) {
        if self.check_room() {
            let client = self.client.clone();
            self.jobs.add(async move {
                let attached = jobs::open(client, &id).await.map(Box::new);
                JobResult::Attached(id, attached)
            });
        }
    }

    pub(super) fn close_child(&mut self) {
        if let Some(child) = self.child.take() {
            self.release(child.feed);
        }
    }

    pub(super) fn release(&mut self, feed: Feed) {
        self.jobs.add(feed.detach().map(JobResult::Command));
    }

    fn view_of(&mut self, id: &str) -> Option<&mut SessionView> {
        self.child.iter_mut().chain([&mut self.root]).find(|view| view.id == id)
    }

    pub(super) fn finish(&mut self, job: JobResult) {
        let result = match job {
            JobResult::Command(result) => result,
            JobResult::Sent(result) => {
                let text = self.jobs.unsent.pop_front().unwrap_or_default();
                result
                    .inspect_err(|_| self.composer.restore(&text))
                    .map(|had_files| self.files.retain(|_| !had_files))
            }
            JobResult::Slash(text, reply) => reply
                .inspect_err(|_| self.composer.restore(&text))
                .map(|reply| self.show_reply(reply)),
            JobResult::Completions(text, files) => return self.files_found(text, files),
            JobResult::Forked(attached) => attached.map(|attachment| self.enter_fork(*attachment)),
            JobResult::Answered { question_id, answer, result } => result.inspect_err(|_| {
                let dialog = self.dialog.as_mut().filter(|open| open.question.id == question_id);
                if let Some(dialog) = dialog {
                    dialog.is_answered = false;
                } else if let Intent::Answer { text, .. } = answer {
                    self.composer.restore(&text);
                }
            }),
            JobResult::Changes(read) => {
                match self.panel.take_if(|panel| panel.topic == Topic::Changes) {
                    Some(panel) => read.map(|read| {
                        self.panel =
                            Some(Panel { changes: Some((read.files(), read.is_cut())), ..panel })
                    }),
                    None => Ok(()),
                }
            }
            // After a failure, the next key that scrolls asks again.
            JobResult::Older(id, items) => items.map(|older| {
                if let Some(view) = self.view_of(&id).filter(|_| !older.is_empty()) {
                    view.scrollback.prepend(older);
                    view.awaits_older = false;
                }
            }),
            JobResult::Attached(id, Ok(attachment)) => {
                return self.use_attachment(&id, *attachment);
            }
            JobResult::Attached(id, Err(error)) => {
                if let Some(view) = self.view_of(&id)
                    && view.connection == Connection::Starting
                {
                    view.connection = Connection::Failed;
                }
                Err(error)
            }
        };
        if let Err(error) = result {
            let scrollback = &mut self.view_mut().scrollback;
            scrollback.push(Entry::Error(error.members().clone()));
            scrollback.follow();
        }
    }

    fn use_attachment(&mut self, id: &str, attachment: Attachment) {
        let client = self.client.clone();
        if let Some(view) = self.view_of(id) {
            view.connection = Connection::Live;
            let old = std::mem::replace(&mut view.feed, Feed::start(client, attachment));
            return self.release(old);
        }
        self.close_child();
        self.end_edit();
        let machines = self.root.scrollback.machines.clone();
        self.child = Some(SessionView::new(&client, attachment, machines));
    }
}
