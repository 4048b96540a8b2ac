//! The state of the whole screen, and the loop that draws it and waits for changes.

mod commands;
mod completion;
mod draw;
mod keys;
mod leave;
mod queue;
mod slash;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use outrigger_client::{Attachment, Client};
use outrigger_viewer::open_calls::OpenCalls;
use outrigger_viewer::placement::MachineNames;
use outrigger_viewer::setup::ModelSetup;
use outrigger_wire::v1::{Machine, Media, QueueItem};
use tokio::time::{Instant, sleep_until};

use self::completion::Completion;
use crate::bell::Bell;
use crate::composer::Composer;
use crate::dialog::Dialog;
use crate::error::Result;
use crate::jobs::Jobs;
use crate::panel::Panel;
use crate::screen::{Screen, until_signal};
use crate::session::{FindCause, SessionView};

const MIN_DRAW_INTERVAL: Duration = Duration::from_millis(12);
const SPINNER_TICK: Duration = Duration::from_millis(125);
const MAX_RECALLED: usize = 100;

/// What the terminal UI needs from the program that runs it.
pub struct Settings {
    pub client: Client,
    /// The known machines, whose names are shown in place of their ids.
    pub machines: Vec<Machine>,
    /// Warnings to show at the start.
    pub notes: Vec<String>,
    /// These go with the first message.
    pub files: Vec<Media>,
    pub setup: Arc<dyn ModelSetup>,
    pub find_cause: FindCause,
    /// Prints a message once the terminal has been restored.
    pub print: Box<dyn Fn(&str)>,
}

/// How the person chose to leave.
#[derive(Clone, Copy, PartialEq)]
enum Exit {
    /// The session's own setting decides whether it goes on.
    Detach,
    /// The same, but by Ctrl-C, which the exit status reports.
    Interrupted,
    Background,
    Stop,
}

/// A queued item that is in the composer, and the draft that it replaced there.
struct Editing {
    item: QueueItem,
    draft: Composer,
}

struct App {
    client: Client,
    find_cause: FindCause,
    /// The root's state lists the questions and the subagents of the whole tree.
    root: SessionView,
    /// The subagent that is open.
    child: Option<SessionView>,
    composer: Composer,
    completion: Completion,
    /// These go with the next message.
    files: Vec<Media>,
    setup: Arc<dyn ModelSetup>,
    editing: Option<Editing>,
    dialog: Option<Dialog>,
    panel: Option<Panel>,
    jobs: Jobs,
    /// The text that was sent, cleared or removed, latest first.
    earlier: VecDeque<String>,
    /// The index in `earlier` of the text that the arrow keys last put in the composer.
    recalled: Option<usize>,
}

/// Shows the session until the person leaves, and detaches however that ends.
pub async fn run(attachment: Attachment, settings: Settings) -> Result {
    let Settings { client, machines, notes, files, setup, find_cause, print } = settings;
    let mut root = SessionView::new(&client, attachment, MachineNames::new(machines));
    for note in notes {
        root.note(note);
    }
    let mut app = App {
        client,
        find_cause,
        root,
        child: None,
        composer: Composer::default(),
        completion: Completion::default(),
        files,
        setup,
        editing: None,
        dialog: None,
        panel: None,
        jobs: Jobs::default(),
        earlier: VecDeque::new(),
        recalled: None,
    };
    let ended = until_signal(app.event_loop()).await;
    let exit = ended.as_ref().map_or(Exit::Detach, |exit| *exit);
    let left = until_signal(app.leave(exit, &print)).await;
    ended.and(left)
}

impl App {
    async fn event_loop(&mut self) -> Result<Exit> {
        let mut screen = Screen::open()?;
        let mut next_draw = Instant::now();
        let mut needs_draw = true;
        let mut bell = Bell::new();
        loop {
            if let Some(news) = bell.news(&self.root.state) {
                screen.ring(news)?;
            }
            if needs_draw && Instant::now() >= next_draw {
                let start = Instant::now();
                screen.draw(|frame| self.draw(frame))?;
                self.read_older();
                // On a slow terminal, or with a huge answer, drawing takes at most half of the time.
                next_draw = Instant::now() + MIN_DRAW_INTERVAL.max(start.elapsed());
                needs_draw = false;
            }
            tokio::select! {
                // Keys that are already typed are handled before a dialog can get the keyboard.
                biased;
                event = screen.event() => {
                    let event = event?;
                    bell.note_input(&event);
                    if let Some(exit) = self.handle(&event) {
                        return Ok(exit);
                    }
                }
                () = sleep_until(next_draw), if needs_draw => continue,
                () = self.update() => {}
            }
            self.update_completion();
            needs_draw = true;
        }
    }

    /// The session on the screen.
    fn view(&self) -> &SessionView {
        self.child.as_ref().unwrap_or(&self.root)
    }

    fn view_mut(&mut self) -> &mut SessionView {
        self.child.as_mut().unwrap_or(&mut self.root)
    }

    /// Shows a note, and scrolls to it.
    fn notify(&mut self, text: &str) {
        self.view_mut().note(text);
        self.view_mut().scrollback.follow();
    }

    /// Waits for a change other than a key, and applies it. It is safe to cancel.
    async fn update(&mut self) {
        let is_free = self.composer.is_empty() && self.panel.is_none() && self.editing.is_none();
        let waiting = self.dialog.as_ref().filter(|dialog| is_free && !dialog.has_focus);
        let focus_time = waiting.map(Dialog::focus_time);
        let is_spinning = self.view().is_busy();
        let child = async {
            match &mut self.child {
                Some(child) => child.update(self.find_cause).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            () = self.root.update(self.find_cause) => {}
            () = child => {}
            Some(job) = self.jobs.next() => self.finish(job),
            () = sleep_until(focus_time.unwrap_or_else(Instant::now)), if focus_time.is_some() => {
                self.focus_dialog();
            }
            () = tokio::time::sleep(SPINNER_TICK), if is_spinning => {}
        }
        self.sync_dialog();
    }

    fn focus_dialog(&mut self) {
        if let Some(dialog) = &mut self.dialog {
            dialog.has_focus = true;
        }
    }

    /// A dialog stays while its question is open and unchanged. An unsent answer is not lost.
    fn sync_dialog(&mut self) {
        let mut open = Vec::new();
        if self.root.is_attached() {
            open.extend(OpenCalls::of(&self.root.state).questions(&self.root.state));
        }
        if self.dialog.as_ref().is_some_and(|dialog| open.contains(&dialog.question)) {
            return;
        }
        let next = open.into_iter().next().map(Dialog::new);
        let gone = std::mem::replace(&mut self.dialog, next);
        if let Some(gone) = gone.filter(|gone| !gone.is_answered && !gone.answer.is_empty()) {
            self.composer.restore(&gone.answer.text());
            self.notify("The question is no longer open. What you typed is in the message box.");
        }
    }

    /// Keeps text for the up arrow.
    fn remember(&mut self, text: String) {
        self.recalled = None;
        if !text.trim().is_empty() && self.earlier.front() != Some(&text) {
            self.earlier.push_front(text);
            self.earlier.truncate(MAX_RECALLED);
        }
    }

    /// The index in `earlier` of the composer's text, if the arrow keys have put that there.
    fn shown_recalled(&self) -> Option<usize> {
        self.recalled.filter(|at| self.earlier.get(*at) == Some(&self.composer.text()))
    }

    /// Shows the next older or newer remembered text. It never replaces text that is not remembered.
    fn recall(&mut self, is_older: bool) {
        let next = match (self.shown_recalled(), is_older) {
            (None, true) if self.composer.is_empty() => Some(0),
            (None, _) => return,
            (Some(at), true) => Some(at + 1),
            (Some(at), false) => at.checked_sub(1),
        };
        if let Some(text) = next.map_or(Some(""), |at| self.earlier.get(at).map(String::as_str)) {
            self.composer = Composer::with_text(text);
            self.recalled = next;
        }
    }
}
