//! All that the screen shows, and how it changes with time.

use std::collections::VecDeque;
use std::time::Duration;

use outrigger_client::Client;
use outrigger_wire::v1::QueueItem;
use tokio::time::{Instant, sleep_until};

use super::composer::Composer;
use super::jobs::Jobs;
use super::panel::Panel;
use super::question::Question;
use super::view::View;

pub(super) const TICK: Duration = Duration::from_millis(125);
const RECALLED: usize = 100;

pub(super) struct App {
    pub(super) client: Client,
    /// Its modals and its subagents are those of the whole tree.
    pub(super) root: View,
    /// The subagent that is open.
    pub(super) child: Option<View>,
    pub(super) composer: Composer,
    /// The waiting item that is in the composer, and the draft that made way for it.
    pub(super) editing: Option<(QueueItem, Composer)>,
    pub(super) question: Option<Question>,
    pub(super) panel: Option<Panel>,
    pub(super) jobs: Jobs,
    /// What was sent, cleared or removed, the latest first.
    earlier: VecDeque<String>,
    recalled: Option<usize>,
}

impl App {
    pub(super) fn new(client: Client, root: View) -> Self {
        let (child, composer, editing, question, panel, jobs, earlier, recalled) =
            Default::default();
        Self { client, root, child, composer, editing, question, panel, jobs, earlier, recalled }
    }

    /// The one on the screen.
    pub(super) fn view(&self) -> &View {
        self.child.as_ref().unwrap_or(&self.root)
    }

    pub(super) fn view_mut(&mut self) -> &mut View {
        self.child.as_mut().unwrap_or(&mut self.root)
    }

    /// Tells the person at once.
    pub(super) fn say(&mut self, text: &str) {
        self.view_mut().note(text);
        self.view_mut().log.follow();
    }

    /// Waits for a change other than a key, and takes it in. Safe to cancel.
    pub(super) async fn update(&mut self) {
        let is_free = self.composer.is_empty() && self.panel.is_none() && self.editing.is_none();
        let waiting = self.question.as_ref().filter(|it| is_free && !it.has_focus);
        let focus_time = waiting.map(Question::focus_time);
        let is_moving = self.view().is_busy();
        let child = async {
            match &mut self.child {
                Some(child) => child.update().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            () = self.root.update() => {}
            () = child => {}
            Some(done) = self.jobs.next() => self.finish(done),
            () = sleep_until(focus_time.unwrap_or_else(Instant::now)), if focus_time.is_some() => {
                self.question.iter_mut().for_each(|question| question.has_focus = true);
            }
            () = tokio::time::sleep(TICK), if is_moving => {}
        }
        self.settle_question();
    }

    /// A modal stays while it is open and unchanged. An answer that came too late is kept.
    fn settle_question(&mut self) {
        let open = if self.root.is_over() { &[] } else { &self.root.state.modals[..] };
        if self.question.as_ref().is_some_and(|question| open.contains(&question.modal)) {
            return;
        }
        let next = open.first().cloned().map(Question::new);
        let gone = std::mem::replace(&mut self.question, next);
        if let Some(gone) = gone.filter(|gone| !gone.is_answered && !gone.answer.is_empty()) {
            self.composer.restore(&gone.answer.text());
            self.say("The question is no longer open. What you typed is in the message box.");
        }
    }

    /// Keeps text for the up arrow.
    pub(super) fn remember(&mut self, text: String) {
        self.recalled = None;
        if !text.trim().is_empty() && self.earlier.front() != Some(&text) {
            self.earlier.push_front(text);
            self.earlier.truncate(RECALLED);
        }
    }

    /// Never replaces text that is not remembered.
    pub(super) fn recall(&mut self, is_older: bool) {
        let shown = self.recalled.filter(|at| self.earlier.get(*at) == Some(&self.composer.text()));
        let next = match (shown, is_older) {
            (None, true) if self.composer.is_empty() => Some(0),
            (None, _) => return,
            (Some(at), true) => Some(at + 1),
            (Some(at), false) => at.checked_sub(1),
        };
        if let Some(text) = next.map_or(Some(""), |at| self.earlier.get(at).map(String::as_str)) {
            (self.composer, self.recalled) = (Composer::holding(text), next);
        }
    }
}
