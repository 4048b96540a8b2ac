//! Completes the command or the `@path` that is being typed.

use outrigger_fleet::input;
use outrigger_viewer::attachment::PartialMention;
use outrigger_viewer::commands::{self, Suggestion};
use ratatui::style::Stylize;
use ratatui::text::Line;

use super::App;
use crate::jobs::JobResult;
use crate::text::{Row, clip};

/// A text that is longer than this was pasted, and is not scanned at each key.
const MAX_TEXT_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Completion {
    pub(super) suggestions: Vec<Suggestion>,
    pub(super) chosen: usize,
    /// The text that the suggestions are for.
    text: String,
    /// The owner has been asked for files, and has not answered.
    is_asking: bool,
}

impl Completion {
    /// The text that Tab gives, unless the suggestions are for an earlier one than `typed`.
    pub(super) fn completed(&self, typed: &str) -> Option<&str> {
        Some(&self.suggestions.get(self.chosen).filter(|_| self.text == typed)?.text)
    }

    pub(super) fn rows(&self, width: usize, height: usize) -> Vec<Row> {
        let row = |(index, Suggestion { label, description, .. }): (usize, &Suggestion)| {
            let label = if index == self.chosen {
                format!("❯ {label:18} ").bold()
            } else {
                format!("  {label:18} ").into()
            };
            clip(Line::from(vec![label.cyan(), description.as_str().dim()]), width)
        };
        let skipped = (self.chosen + 1).saturating_sub(height);
        self.suggestions.iter().enumerate().skip(skipped).take(height).map(row).collect()
    }
}

impl App {
    /// Only one search for files is under way at a time. Its answer starts the next, if need be.
    pub(super) fn update_completion(&mut self) {
        let mut text = self.composer.text();
        if text.len() > MAX_TEXT_BYTES || self.editing.is_some() || self.shown_recalled().is_some()
        {
            text.clear();
        }
        if PartialMention::of(&text).is_none() {
            let suggestions = commands::suggestions(&self.view().state, &text);
            self.show_suggestions(text, suggestions);
        } else if text != self.completion.text
            && !std::mem::replace(&mut self.completion.is_asking, true)
        {
            let (client, id) = (self.client.clone(), self.view().id.clone());
            self.jobs.add(async move {
                let files = input::complete_mention(&client, &id, &text).await;
                JobResult::Completions(text, files)
            });
        }
    }

    pub(super) fn files_found(&mut self, text: String, files: Vec<Suggestion>) {
        self.completion.is_asking = false;
        self.show_suggestions(text, files);
    }

    fn show_suggestions(&mut self, text: String, suggestions: Vec<Suggestion>) {
        let completion = &mut self.completion;
        if completion.suggestions != suggestions {
            completion.chosen = 0;
        }
        completion.suggestions = suggestions;
        completion.text = text;
    }
}
