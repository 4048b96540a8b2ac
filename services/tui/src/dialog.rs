//! The box for an open question. It takes the keyboard only from a person who has stopped typing, and starts with
//! no option chosen, so that keys which were meant for something else cannot answer it.

use std::time::Duration;

use crossterm::event::{Event, KeyCode};
use outrigger_viewer::intent::Intent;
use outrigger_viewer::question::Question;
use ratatui::style::{Style, Stylize};
use tokio::time::Instant;

use crate::composer::{Composer, is_enter, typed_char};
use crate::sheet::{Sheet, next_option, option};
use crate::text::Page;
use crate::transcript;

/// How long the person must have stopped typing.
const QUIET: Duration = Duration::from_millis(600);
const EXPLAIN: &str = "Refuse, and tell the model why";

pub(crate) struct Dialog {
    pub(crate) question: Question,
    pub(crate) has_focus: bool,
    /// An answer is on its way.
    pub(crate) is_answered: bool,
    /// The text typed in answer to a freeform question.
    pub(crate) answer: Composer,
    pub(crate) sheet: Sheet,
    /// When the question arrived, or when a key was last pressed.
    pub(crate) quiet_since: Instant,
    chosen: Option<usize>,
    /// The person is typing the reason for refusing an approval.
    is_explaining: bool,
}

pub(crate) enum Reaction {
    Handled,
    Answered(Intent),
    /// The key belongs to the message in the composer.
    Passed,
    Refused(&'static str),
}

impl Dialog {
    pub(crate) fn new(question: Question) -> Self {
        Self {
            question,
            has_focus: false,
            is_answered: false,
            answer: Composer::default(),
            sheet: Sheet::default(),
            quiet_since: Instant::now(),
            chosen: None,
            is_explaining: false,
        }
    }

    pub(crate) fn focus_time(&self) -> Instant {
        self.quiet_since + QUIET
    }

    pub(crate) fn takes_text(&self) -> bool {
        self.question.is_freeform || self.is_explaining
    }

    fn labels(&self) -> Vec<&str> {
        let own = self.question.options.iter().map(|option| option.label.as_str());
        own.chain(self.question.is_approval.then_some(EXPLAIN))
            .filter(|_| !self.is_explaining)
            .collect()
    }

    pub(crate) fn blur(&mut self) {
        self.has_focus = false;
        self.chosen = None;
        self.quiet_since = Instant::now();
    }

    pub(crate) fn handle(&mut self, event: &Event) -> Reaction {
        let count = self.labels().len();
        if let Event::Key(key) = event {
            let number = typed_char(key).and_then(|c| c.to_digit(10)?.checked_sub(1));
            let number = number
                .map(|index| index as usize)
                .filter(|index| *index < count && !self.question.is_freeform);
            match key.code {
                KeyCode::Esc if self.is_explaining => {
                    self.is_explaining = false;
                    return Reaction::Handled;
                }
                _ if is_enter(key) && self.chosen == Some(self.question.options.len()) => {
                    self.is_explaining = true;
                    self.chosen = None;
                    return Reaction::Handled;
                }
                KeyCode::Esc => return Reaction::Answered(self.question.decline()),
                KeyCode::Up | KeyCode::Down if count > 0 => {
                    self.chosen = Some(next_option(self.chosen, key.code, count));
                    return Reaction::Handled;
                }
                _ if number.is_some() => {
                    self.chosen = number;
                    return Reaction::Handled;
                }
                _ if is_enter(key) => {
                    return match self.chosen.and_then(|index| self.question.choose(index)) {
                        Some(choice) => Reaction::Answered(choice),
                        None if self.answer.is_empty() || !self.takes_text() => Reaction::Handled,
                        None => Reaction::Answered(self.question.answer(self.answer.text())),
                    };
                }
                _ => {}
            }
        }
        if !self.takes_text() {
            self.blur();
            return Reaction::Passed;
        }
        self.chosen = None;
        self.answer.edit(event).map_or_else(Reaction::Refused, |()| Reaction::Handled)
    }

    /// `context` says who asks, and where the call would run.
    pub(crate) fn lay_out(&mut self, width: u16, context: &str) {
        let kind = if self.question.is_approval { "Approval" } else { "Question" };
        self.sheet.title = format!("{kind}{context}").yellow().bold().into();
        if self.sheet.body.width != usize::from(width) {
            let mut body = Page::new(width);
            body.text("  ", &self.question.prompt, Style::new().bold());
            if let Some(call) = &self.question.call {
                transcript::arguments(&mut body, &call.arguments_json);
            }
            self.sheet.body = body;
        }
        let options = self.labels().into_iter().enumerate().map(|(at, label)| {
            let number = if self.question.is_freeform || at > 8 {
                String::new()
            } else {
                format!("{} ", at + 1)
            };
            option(vec![number.dim(), label.into()].into(), self.chosen == Some(at), width)
        });
        self.sheet.options = options.collect();
        self.sheet.chosen = self.chosen;
    }

    pub(crate) fn keys(&self) -> &'static [(&'static str, &'static str)] {
        match (self.question.is_freeform, self.chosen) {
            _ if self.is_explaining => {
                &[("Enter", "refuses, with this reason"), ("Esc", "goes back")]
            }
            (true, _) if self.question.options.is_empty() => {
                &[("Enter", "answers"), ("Esc", "declines")]
            }
            (true, _) => &[("Enter", "answers"), ("↑↓", "choose"), ("Esc", "declines")],
            (false, None) => &[("Number or ↑↓", "chooses"), ("Esc", "declines")],
            (false, Some(_)) => &[("Enter", "confirms"), ("Esc", "declines")],
        }
    }
}
