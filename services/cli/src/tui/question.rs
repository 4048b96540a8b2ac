//! An open modal. It takes the keyboard only from a person who has stopped typing, and starts with
//! no option chosen, so that keys which were meant for something else cannot answer it.

use std::time::Duration;

use crossterm::event::{Event, KeyCode};
use outrigger_viewer::format;
use outrigger_wire::v1::modal_response::Answer;
use outrigger_wire::v1::{Modal, ModalKind};
use ratatui::style::{Style, Stylize};
use tokio::time::Instant;

use super::composer::{Composer, is_enter, typed};
use super::items;
use super::sheet::{Sheet, option, step};
use super::text::Page;

const QUIET: Duration = Duration::from_millis(600);

pub(super) struct Question {
    pub(super) modal: Modal,
    pub(super) has_focus: bool,
    /// An answer is on its way.
    pub(super) is_answered: bool,
    /// For a freeform one.
    pub(super) answer: Composer,
    pub(super) sheet: Sheet,
    /// When it came, or the last key that was not for it.
    pub(super) disturbed: Instant,
    chosen: Option<usize>,
}

pub(super) enum Reaction {
    Taken,
    Answered(Answer),
    /// It is for the message that is being written.
    Passed,
    Refused(&'static str),
}

impl Question {
    pub(super) fn new(modal: Modal) -> Self {
        let (answer, sheet) = Default::default();
        let disturbed = Instant::now();
        Self { modal, has_focus: false, is_answered: false, answer, sheet, disturbed, chosen: None }
    }

    pub(super) fn is_freeform(&self) -> bool {
        self.modal.kind() == ModalKind::Freeform
    }

    pub(super) fn focus_time(&self) -> Instant {
        self.disturbed + QUIET
    }

    pub(super) fn blur(&mut self) {
        (self.has_focus, self.chosen, self.disturbed) = (false, None, Instant::now());
    }

    pub(super) fn react(&mut self, event: &Event) -> Reaction {
        let count = self.modal.options.len();
        if let Event::Key(key) = event {
            let number = typed(key).and_then(|c| c.to_digit(10)?.checked_sub(1));
            let number =
                number.map(|it| it as usize).filter(|it| *it < count && !self.is_freeform());
            match key.code {
                KeyCode::Esc => return Reaction::Answered(Answer::Declined(true)),
                KeyCode::Up | KeyCode::Down if count > 0 => {
                    self.chosen = Some(step(self.chosen, key.code, count));
                    return Reaction::Taken;
                }
                _ if number.is_some() => {
                    self.chosen = number;
                    return Reaction::Taken;
                }
                _ if is_enter(key) => {
                    return match self.chosen.and_then(|at| self.modal.options.get(at)) {
                        Some(option) => Reaction::Answered(Answer::OptionId(option.id.clone())),
                        None if self.answer.is_empty() => Reaction::Taken,
                        None => Reaction::Answered(Answer::Text(self.answer.text())),
                    };
                }
                _ => {}
            }
        }
        if !self.is_freeform() {
            self.blur();
            return Reaction::Passed;
        }
        self.chosen = None;
        self.answer.edit(event).map_or_else(Reaction::Refused, |()| Reaction::Taken)
    }

    /// `about` says whose it is, and where the call would run.
    pub(super) fn lay_out(&mut self, width: u16, about: &str) {
        let kind = if self.modal.kind() == ModalKind::Approval { "Approval" } else { "Question" };
        self.sheet.title = format!("{kind}{about}").yellow().bold().into();
        if self.sheet.body.width != usize::from(width) {
            let mut body = Page::new(width);
            body.text("  ", &format::prompt(&self.modal), Style::new().bold());
            self.modal.tool_call.iter().for_each(|call| items::arguments(&mut body, call));
            self.sheet.body = body;
        }
        let (is_freeform, chosen) = (self.is_freeform(), self.chosen);
        let options = self.modal.options.iter().enumerate().map(|(at, it)| {
            let number = if is_freeform || at > 8 { String::new() } else { format!("{} ", at + 1) };
            option(vec![number.dim(), it.label.as_str().into()].into(), chosen == Some(at), width)
        });
        (self.sheet.options, self.sheet.chosen) = (options.collect(), chosen);
    }

    pub(super) fn keys(&self) -> &'static [(&'static str, &'static str)] {
        match (self.is_freeform(), self.chosen) {
            (true, _) if self.modal.options.is_empty() => {
                &[("Enter", "answers"), ("Esc", "declines")]
            }
            (true, _) => &[("Enter", "answers"), ("↑↓", "choose"), ("Esc", "declines")],
            (false, None) => &[("Number or ↑↓", "chooses"), ("Esc", "declines")],
            (false, Some(_)) => &[("Enter", "confirms"), ("Esc", "declines")],
        }
    }
}
