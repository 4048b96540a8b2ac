//! Calls to the owner. They run beside the screen, and what they come to is taken in later.

use std::collections::VecDeque;
use std::sync::Arc;

use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use outrigger_client::{Attachment, Client};
use outrigger_wire::Error;
use outrigger_wire::v1::command::Kind as Command;
use outrigger_wire::v1::modal_response::Answer;
use outrigger_wire::v1::{
    AttachIntent, HistoryItem, ModalResponse, OpenSubagent, SessionState, SessionStatus,
};
use tokio::sync::Mutex;

use super::ATTACH_PATIENCE;
use super::app::App;
use super::feed::Feed;
use super::log::Entry;
use super::view::{Link, View};

const MOST_JOBS: usize = 256;

#[derive(Default)]
pub(super) struct Jobs {
    running: FuturesUnordered<LocalBoxFuture<'static, Done>>,
    /// The text of the commands that carry some and have not ended. They take turns, in this order.
    pub(super) unsent: VecDeque<String>,
    turn: Arc<Mutex<()>>,
}

pub(super) enum Done {
    Plain(Result<(), Error>),
    /// The first of the unsent.
    Sent(Result<(), Error>),
    Answered(ModalResponse, Result<(), Error>),
    Older(String, Result<Vec<HistoryItem>, Error>),
    Attached(String, Result<Box<Attachment>, Error>),
}

impl Jobs {
    pub(super) async fn next(&mut self) -> Option<Done> {
        self.running.next().await
    }

    pub(super) fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    fn add(&mut self, job: impl Future<Output = Done> + 'static) {
        self.running.push(job.boxed_local());
    }
}

/// Input is for the session wherever it is now. Any other command is for what was `seen`.
///
/// The owner is asked first, so that one which is away fails a command at once, and certainly unsent.
pub(super) async fn apply(
    client: Client,
    seen: SessionStatus,
    command: Command,
) -> Result<(), Error> {
    let now = client.status(&seen.session_id).await?;
    let status = match command {
        Command::EnqueueInput(_) => now,
        _ => SessionStatus { command_count: now.command_count, ..seen },
    };
    client.command(&status, command).await.map(drop)
}

impl App {
    fn has_room(&mut self) -> bool {
        let has_room = self.jobs.running.len() < MOST_JOBS;
        if !has_room {
            self.say("That was not sent: too many commands wait for the owner.");
        }
        has_room
    }

    pub(super) fn command(&mut self, command: Command) {
        if self.has_room() {
            self.jobs.add(apply(self.client.clone(), self.view().seen(), command).map(Done::Plain));
        }
    }

    pub(super) fn command_root(&mut self, command: Command) {
        if self.has_room() {
            self.jobs.add(apply(self.client.clone(), self.root.seen(), command).map(Done::Plain));
        }
    }

    /// If the command fails, `text` goes back to the composer.
    pub(super) fn send(&mut self, command: Command, text: String) {
        if !self.has_room() {
            return self.composer.restore(&text);
        }
        let (turn, sending) =
            (self.jobs.turn.clone(), apply(self.client.clone(), self.view().seen(), command));
        self.jobs.unsent.push_back(text);
        self.jobs.add(async move {
            let _turn = turn.lock().await;
            Done::Sent(sending.await)
        });
    }

    pub(super) fn answer(&mut self, answer: Answer) {
        let Some(question) = self.question.as_mut().filter(|it| !it.is_answered) else { return };
        question.is_answered = true;
        let response = ModalResponse { modal_id: question.modal.id.clone(), answer: Some(answer) };
        let sending =
            apply(self.client.clone(), self.root.seen(), Command::ModalResponse(response.clone()));
        self.jobs.add(sending.map(|outcome| Done::Answered(response, outcome)));
    }

    pub(super) fn read_older(&mut self) {
        let (client, view) = (self.client.clone(), self.view_mut());
        if let Some(range) = view.log.wanted().filter(|_| !view.awaits_older) {
            view.awaits_older = true;
            let id = view.id.clone();
            self.jobs.add(async move {
                let read = client.history(&id, range).await;
                Done::Older(id, read)
            });
        }
    }

    /// Attaches to the root or a subagent, and starts it if it is stopped.
    pub(super) fn open(&mut self, id: String) {
        let client = self.client.clone().with_patience(ATTACH_PATIENCE);
        let attach = async move |id: &str| {
            let status = client.status(id).await?;
            if status.parent_session_id.is_empty() {
                return client
                    .attach_with(super::attach_request(id, AttachIntent::StartOrAttach))
                    .await;
            }
            if status.state() != SessionState::Running {
                let open = Command::OpenSubagent(OpenSubagent { session_id: id.into() });
                client.command(&client.status(&status.parent_session_id).await?, open).await?;
            }
            client.attach_with(super::attach_request(id, AttachIntent::Attach)).await
        };
        if self.has_room() {
            self.jobs.add(async move {
                let attached = attach(&id).await.map(Box::new);
                Done::Attached(id, attached)
            });
        }
    }

    pub(super) fn close_child(&mut self) {
        self.child.take().into_iter().for_each(|child| self.release(child.feed));
    }

    fn release(&mut self, feed: Feed) {
        self.jobs.add(feed.detach().map(Done::Plain));
    }

    fn view_of(&mut self, id: &str) -> Option<&mut View> {
        self.child.iter_mut().chain([&mut self.root]).find(|view| view.id == id)
    }

    pub(super) fn finish(&mut self, done: Done) {
        let outcome = match done {
            Done::Plain(outcome) => outcome,
            Done::Sent(outcome) => {
                let text = self.jobs.unsent.pop_front().unwrap_or_default();
                outcome.inspect_err(|_| self.composer.restore(&text))
            }
            Done::Answered(response, outcome) => outcome.inspect_err(|_| {
                match (
                    self.question.as_mut().filter(|it| it.modal.id == response.modal_id),
                    response.answer,
                ) {
                    (Some(question), _) => question.is_answered = false,
                    (None, Some(Answer::Text(text))) => self.composer.restore(&text),
                    (None, _) => {}
                }
            }),
            // After a failure, the next key that scrolls asks again.
            Done::Older(id, read) => read.map(|older| {
                if let Some(view) = self.view_of(&id).filter(|_| !older.is_empty()) {
                    view.log.prepend(older);
                    view.awaits_older = false;
                }
            }),
            Done::Attached(id, Ok(attachment)) => return self.take_attachment(&id, *attachment),
            Done::Attached(id, Err(error)) => {
                let starting = self.view_of(&id).filter(|view| view.link == Link::Starting);
                starting.into_iter().for_each(|view| view.link = Link::Over(None));
                Err(error)
            }
        };
        if let Err(error) = outcome {
            self.view_mut().log.push(Entry::Error(error.members().clone()));
            self.view_mut().log.follow();
        }
    }

    fn take_attachment(&mut self, id: &str, attachment: Attachment) {
        let client = self.client.clone();
        if let Some(view) = self.view_of(id) {
            view.link = Link::Live;
            let old = std::mem::replace(&mut view.feed, Feed::start(client, attachment));
            return self.release(old);
        }
        self.close_child();
        self.end_edit();
        let mut child = View::new(&client, attachment, self.root.log.places.clone());
        child.show_placements();
        self.child = Some(child);
    }
}
