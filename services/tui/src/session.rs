//! One attached session: its latest state, its scrollback, and the connection to its owner.

use outrigger_client::{Attachment, Client};
use outrigger_viewer::event::{Event, Tracker};
use outrigger_viewer::open_calls::latest_step;
use outrigger_viewer::placement::{MachineNames, PlacementSummary};
use outrigger_viewer::{format, transcript};
use outrigger_wire::v1::{self, SessionStatus, Snapshot, TurnOutcome};
use tokio::time::Instant;

use crate::feed::{Batch, Feed, FeedMessage};
use crate::scrollback::{Entry, Scrollback};

/// Looks up a model provider's own words for an error, which only the local log may have.
pub(crate) type FindCause = fn(&v1::Error) -> Option<String>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Connection {
    Live,
    /// The owner does not answer, and the feed keeps trying.
    Lost,
    /// The session has stopped.
    Stopped,
    /// The viewer cannot go on, though the session may be running.
    Failed,
    Starting,
}

pub(crate) struct SessionView {
    pub(crate) id: String,
    /// Its history has only the latest step. The rest, and the running items, are in the scrollback.
    pub(crate) state: Snapshot,
    pub(crate) scrollback: Scrollback,
    pub(crate) connection: Connection,
    pub(crate) busy_since: Option<Instant>,
    /// The latest progress that a call has reported.
    pub(crate) progress: String,
    /// Older items have been requested, and have not arrived.
    pub(crate) awaits_older: bool,
    pub(crate) feed: Feed,
    epoch: u64,
    tracker: Tracker,
    /// The errors in the latest history items, which are not shown again as events.
    stored_errors: Vec<v1::Error>,
}

impl SessionView {
    pub(crate) fn new(client: &Client, attachment: Attachment, machines: MachineNames) -> Self {
        let mut view = Self {
            id: attachment.session_id().into(),
            state: attachment.state().clone(),
            scrollback: Scrollback::default(),
            connection: Connection::Live,
            busy_since: None,
            progress: String::new(),
            awaits_older: false,
            epoch: attachment.cursor().epoch,
            feed: Feed::start(client.clone(), attachment),
            tracker: Tracker::default(),
            stored_errors: Vec::new(),
        };
        view.scrollback.machines = machines;
        view.scrollback.machines.add_tools(&view.state.tools);
        let step = latest_step(&view.state.history).to_vec();
        view.scrollback.extend(std::mem::replace(&mut view.state.history, step), Vec::new());
        view.show_placements();
        view
    }

    pub(crate) fn note(&mut self, text: impl Into<String>) {
        self.scrollback.push(Entry::Note(text.into()));
    }

    fn show_placements(&mut self) {
        self.scrollback.push(Entry::Placements(PlacementSummary::of(&self.state)));
    }

    pub(crate) fn owner_name(&self) -> &str {
        self.scrollback.machines.name(&self.state.owner_machine_id)
    }

    /// The session as the person sees it, which is what their commands are checked against.
    pub(crate) fn seen_status(&self) -> SessionStatus {
        SessionStatus {
            session_id: self.id.clone(),
            generation: self.state.generation,
            epoch: self.epoch,
            queue_revision: self.state.queue_revision,
            ..Default::default()
        }
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.state.busy && self.connection == Connection::Live
    }

    pub(crate) fn is_attached(&self) -> bool {
        matches!(self.connection, Connection::Live | Connection::Lost)
    }

    /// Waits for the feed's next message, and applies it. It is safe to cancel.
    pub(crate) async fn update(&mut self, find_cause: FindCause) {
        if !self.is_attached() {
            return std::future::pending().await;
        }
        match self.feed.messages.recv().await {
            Some(FeedMessage::Batch(batch)) => self.apply(*batch, find_cause),
            Some(FeedMessage::Lost) => self.connection = Connection::Lost,
            Some(FeedMessage::Restored) => self.connection = Connection::Live,
            Some(FeedMessage::Failed(error)) => {
                self.scrollback.push(Entry::Error(error.members().clone()));
                self.connection = Connection::Failed;
            }
            None => self.connection = Connection::Failed,
        }
    }

    fn apply(&mut self, Batch { mut state, epoch, frames }: Batch, find_cause: FindCause) {
        let history = std::mem::take(&mut state.history);
        let running = std::mem::take(&mut state.running);
        state.history = std::mem::take(&mut self.state.history);
        let held = state.history.last().map(|item| item.index);
        state.history.extend(history.iter().filter(|item| Some(item.index) > held).cloned());
        state.history.drain(..state.history.len() - latest_step(&state.history).len());
        self.state = state;
        self.epoch = epoch;
        self.connection = Connection::Live;
        self.busy_since = self.state.busy.then(|| self.busy_since.unwrap_or_else(Instant::now));
        if !history.is_empty() {
            self.progress.clear();
            self.stored_errors = history.iter().flat_map(transcript::errors).cloned().collect();
        }
        self.scrollback.machines.add_tools(&self.state.tools);
        self.scrollback.extend(history, running);

        // The first batch of a feed has a new state, but no frames.
        let mut events = self.tracker.resync(&self.state);
        events.extend(frames.into_iter().flat_map(|frame| self.tracker.apply(frame, &self.state)));
        for event in events {
            match event {
                Event::Moved => {
                    self.note(format!("The session has moved to `{}`.", self.owner_name()));
                    self.show_placements();
                }
                Event::Caveat(caveat) => self.note(caveat),
                Event::Progress { text, .. } => self.progress = text,
                Event::Failed(error) if !self.stored_errors.contains(&error) => {
                    self.scrollback.push(Entry::Error(error));
                }
                Event::TurnCompleted(turn) => {
                    if let Some(cause) = turn.error.as_ref().and_then(find_cause) {
                        self.note(format!("Cause: {cause}"));
                    } else if turn.error.is_none() && turn.outcome() == TurnOutcome::Interrupted {
                        self.note(format::TURN_INTERRUPTED);
                    }
                }
                Event::Stopped(reason) => {
                    self.note(format::stopped(reason));
                    self.connection = Connection::Stopped;
                }
                _ => {}
            }
        }
    }
}
