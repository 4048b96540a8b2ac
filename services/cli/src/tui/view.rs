//! One session, as its frames have described it.

use std::collections::BTreeSet;

use outrigger_client::{Attachment, Client};
use outrigger_viewer::format;
use outrigger_wire::v1::frame::Kind as Event;
use outrigger_wire::v1::{self, SessionStatus, Snapshot, StopReason, TurnOutcome};
use tokio::time::Instant;

use super::feed::{Batch, Feed, News};
use super::log::{Entry, Log};
use super::places::Places;
use crate::cause;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Link {
    Live,
    Lost,
    /// With no reason, it is the viewer that cannot go on.
    Over(Option<StopReason>),
    Starting,
}

pub(super) struct View {
    pub(super) id: String,
    /// Its history and its running items are in the log.
    pub(super) state: Snapshot,
    pub(super) log: Log,
    pub(super) link: Link,
    pub(super) busy_since: Option<Instant>,
    /// Of the call that last reported some.
    pub(super) progress: String,
    /// Older items have been asked for, and have not come.
    pub(super) awaits_older: bool,
    pub(super) feed: Feed,
    epoch: u64,
    caveats: BTreeSet<String>,
    /// The latest errors of the history, each of which may come as an event too.
    stored: Vec<v1::Error>,
}

impl View {
    pub(super) fn new(client: &Client, attachment: Attachment, places: Places) -> Self {
        let mut view = Self {
            id: attachment.session_id().into(),
            state: attachment.state().clone(),
            log: Log::default(),
            link: Link::Live,
            busy_since: None,
            progress: String::new(),
            awaits_older: false,
            epoch: attachment.cursor().epoch,
            feed: Feed::start(client.clone(), attachment),
            caveats: BTreeSet::new(),
            stored: Vec::new(),
        };
        view.log.places = places;
        view.log.places.learn(&view.state);
        view.log.extend(std::mem::take(&mut view.state.history), Vec::new());
        view
    }

    pub(super) fn note(&mut self, text: impl Into<String>) {
        self.log.push(Entry::Note(text.into()));
    }

    pub(super) fn show_placements(&mut self) {
        let Snapshot { information, tools, .. } = self.state.clone();
        self.log
            .push(Entry::Placements(Snapshot { information, tools, ..Default::default() }.into()));
    }

    /// What a command is made against.
    pub(super) fn seen(&self) -> SessionStatus {
        SessionStatus {
            session_id: self.id.clone(),
            generation: self.state.generation,
            epoch: self.epoch,
            queue_revision: self.state.queue_revision,
            ..Default::default()
        }
    }

    pub(super) fn is_busy(&self) -> bool {
        self.state.busy && self.link == Link::Live
    }

    pub(super) fn is_over(&self) -> bool {
        matches!(self.link, Link::Over(_) | Link::Starting)
    }

    /// Safe to cancel.
    pub(super) async fn update(&mut self) {
        if self.is_over() {
            return std::future::pending().await;
        }
        match self.feed.news.recv().await {
            Some(News::Batch(batch)) => self.apply(*batch),
            Some(News::Lost) => self.link = Link::Lost,
            Some(News::Mended) => self.link = Link::Live,
            Some(News::Failed(error)) => {
                self.log.push(Entry::Error(error.members().clone()));
                self.link = Link::Over(None);
            }
            None => self.link = Link::Over(None),
        }
    }

    fn apply(&mut self, Batch { mut state, epoch, events }: Batch) {
        let (history, running) =
            (std::mem::take(&mut state.history), std::mem::take(&mut state.running));
        let before = std::mem::replace(&mut self.state, state);
        (self.epoch, self.link) = (epoch, Link::Live);
        self.busy_since = self.state.busy.then(|| self.busy_since.unwrap_or_else(Instant::now));
        if !history.is_empty() {
            self.progress.clear();
            self.stored = history.iter().flat_map(errors).cloned().collect();
        }
        self.log.places.learn(&self.state);
        self.log.extend(history, running);

        if before.generation != self.state.generation {
            let owner = self.log.places.name(&self.state.owner_machine_id).to_owned();
            self.note(format!("The session has moved to `{owner}`."));
            self.show_placements();
        }
        let caveats = self.state.tools.iter().filter_map(|tool| tool.containment.as_ref());
        for how in caveats.filter(|how| !how.caveat.is_empty()) {
            if self.caveats.insert(how.caveat.clone()) {
                self.log.push(Entry::Note(how.caveat.clone()));
            }
        }
        for event in events {
            match event {
                Event::OperationError(error) if !self.stored.contains(&error) => {
                    self.log.push(Entry::Error(error))
                }
                Event::TurnCompleted(v1::TurnCompleted { error: Some(error), .. }) => {
                    if let Some(cause) = cause::of_model_error(&error) {
                        self.note(format!("Cause: {cause}"));
                    }
                }
                Event::ToolProgress(it) => self.progress = format::progress(&it),
                Event::TurnCompleted(turn) if turn.outcome() == TurnOutcome::Interrupted => {
                    self.note("The turn was interrupted.");
                }
                Event::SessionTerminal(end) => {
                    self.note(format!(
                        "The session stopped: {}.",
                        format::stop_reason(end.reason())
                    ));
                    self.link = Link::Over(Some(end.reason()));
                }
                _ => {}
            }
        }
    }
}

fn errors(item: &v1::HistoryItem) -> impl Iterator<Item = &v1::Error> {
    item.parts.iter().filter_map(|part| match &part.kind {
        Some(v1::content_part::Kind::Error(error)) => Some(error),
        Some(v1::content_part::Kind::ToolResult(result)) => result.error.as_ref(),
        _ => None,
    })
}
