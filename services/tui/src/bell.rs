//! Decides when to call back a person who has looked away.

use std::time::Duration;

use crossterm::event::Event;
use outrigger_viewer::status;
use outrigger_wire::v1::Snapshot;
use tokio::time::Instant;

/// Many terminals do not report their focus, so this long with no key counts as away too.
const IDLE: Duration = Duration::from_secs(30);

pub(crate) struct Bell {
    has_focus: bool,
    last_input: Instant,
    was_working: bool,
    was_waiting: bool,
}

impl Bell {
    pub(crate) fn new() -> Self {
        Self { has_focus: true, last_input: Instant::now(), was_working: false, was_waiting: false }
    }

    pub(crate) fn note_input(&mut self, event: &Event) {
        if !matches!(event, Event::Resize(..)) {
            self.has_focus = *event != Event::FocusLost;
            self.last_input = Instant::now();
        }
    }

    /// Says what has happened since the last call, if the person is away and should know.
    pub(crate) fn news(&mut self, state: &Snapshot) -> Option<&'static str> {
        let (is_working, is_waiting) = (status::has_work(state), !state.modals.is_empty());
        let was_working = std::mem::replace(&mut self.was_working, is_working);
        let was_waiting = std::mem::replace(&mut self.was_waiting, is_waiting);
        if self.has_focus && self.last_input.elapsed() < IDLE {
            None
        } else if is_waiting && !was_waiting {
            Some("A session waits for you")
        } else {
            (was_working && !is_working).then_some("A session has finished")
        }
    }
}
