//! Asking for the parameters that a launch lacks, one at a time.

use crossterm::event::{Event, KeyCode};
use outrigger_fleet::Choice;
use outrigger_manifest::{Field, FieldKind, Inputs, Selection};
use outrigger_wire::v1::executor_selection::Kind;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Text};

use super::composer::{Composer, control, is_enter};
use super::screen::Screen;
use super::sheet::{Sheet, option, step};
use super::text::{Page, hints, rule, spread};
use crate::failure::{Failure, Outcome};

pub(crate) struct Missing {
    pub(crate) title: String,
    pub(crate) fields: Vec<Field>,
    /// For the `executor` parameters.
    pub(crate) choices: Vec<Choice>,
}

struct Asking<'a> {
    missing: &'a Missing,
    at: usize,
    /// The value, or for a picker what narrows it.
    typed: Composer,
    sheet: Sheet,
    complaint: &'static str,
}

impl Missing {
    /// Adds the answers to `inputs`, and gives the flags that say the same.
    pub(crate) async fn ask(&self, inputs: &mut Inputs) -> Outcome<Vec<String>> {
        let (mut screen, mut flags) = (Screen::take()?, Vec::new());
        for at in 0..self.fields.len() {
            let (typed, sheet) = Default::default();
            let mut asking = Asking { missing: self, at, typed, sheet, complaint: "" };
            asking.sheet.chosen = Some(0);
            flags.push(loop {
                screen.draw(|frame| asking.draw(frame))?;
                if let Some(flag) = asking.react(&screen.event().await?, inputs)? {
                    break flag;
                }
            });
        }
        Ok(flags)
    }
}

fn kind(choice: &Choice) -> &'static str {
    match choice.selection {
        Kind::TrustProfile(_) => "trust profile",
        Kind::UserComputerProfile(_) => "machine",
    }
}

impl<'a> Asking<'a> {
    fn field(&self) -> &'a Field {
        &self.missing.fields[self.at]
    }

    fn is_picker(&self) -> bool {
        matches!(self.field().kind, FieldKind::Executor(_))
    }

    /// Machines first.
    fn matches(&self) -> Vec<&'a Choice> {
        let wanted = self.typed.text().to_lowercase();
        let is_match = |choice: &&Choice| {
            let said = format!("{} {}", kind(choice), choice.label.to_lowercase());
            self.is_picker() && wanted.split_whitespace().all(|word| said.contains(word))
        };
        let mut matches: Vec<_> = self.missing.choices.iter().filter(is_match).collect();
        matches.sort_by_key(|choice| (choice.label.to_lowercase() != wanted, kind(choice)));
        matches
    }

    fn react(&mut self, event: &Event, inputs: &mut Inputs) -> Outcome<Option<String>> {
        let (name, matches) = (&self.field().name, self.matches());
        self.complaint = "";
        match event {
            Event::Key(key) if key.code == KeyCode::Esc || control(key) == Some('c') => {
                return Err(Failure::Interrupted);
            }
            Event::Key(key) if is_enter(key) && self.is_picker() => {
                let Some(choice) = self.sheet.chosen.and_then(|at| matches.get(at)) else {
                    return Ok(None);
                };
                let (selection, prefix) = match choice.selection.clone() {
                    Kind::TrustProfile(it) => (Selection::TrustProfile(it), "trust-profile"),
                    Kind::UserComputerProfile(it) => {
                        (Selection::UserComputerProfile(it), "machine")
                    }
                };
                inputs.selections.insert(name.clone(), selection);
                return Ok(Some(format!("--executor {name}={prefix}:{}", choice.label)));
            }
            Event::Key(key) if is_enter(key) && self.typed.is_empty() => {
                self.complaint = "It needs a value."
            }
            Event::Key(key) if is_enter(key) => {
                inputs.values.insert(name.clone(), self.typed.text());
                return Ok(Some(format!("--param {name}=…")));
            }
            Event::Key(key)
                if self.is_picker() && matches!(key.code, KeyCode::Up | KeyCode::Down) =>
            {
                self.sheet.chosen = Some(step(self.sheet.chosen, key.code, matches.len()));
            }
            Event::Key(key) if matches!(key.code, KeyCode::PageUp | KeyCode::PageDown) => {
                self.sheet.scroll(if key.code == KeyCode::PageUp {
                    isize::MIN
                } else {
                    isize::MAX
                });
            }
            Event::Key(_) | Event::Paste(_) => {
                self.complaint = self.typed.edit(event).err().unwrap_or_default();
                self.sheet.chosen = Some(0);
            }
            _ => {}
        }
        Ok(None)
    }

    fn draw(&mut self, frame: &mut Frame) {
        let (area, field, matches) = (frame.area(), self.field(), self.matches());
        let width = usize::from(area.width);
        let mut body = Page::new(width);
        body.text("  ", field.description.as_deref().unwrap_or_default(), Style::new());
        let row = |(at, choice): (usize, &&Choice)| {
            let label = vec![format!("{:15}", kind(choice)).dim(), choice.label.as_str().into()];
            option(label.into(), self.sheet.chosen == Some(at), area.width)
        };
        self.sheet.options = matches.iter().enumerate().map(row).collect();
        (self.sheet.title, self.sheet.body) = (field.name.clone().bold().into(), body);

        let typed_rows = self.typed.height(area.width, area.height / 3);
        let count = format!(" {} of {}", self.at + 1, self.missing.fields.len());
        let title = Line::from(self.missing.title.as_str().bold());
        let mut rows = vec![spread([title, count.dim().into()], " ", width)];
        rows.extend(self.sheet.rows(width, area.height.saturating_sub(typed_rows + 3).into()));
        let is_fruitless = self.is_picker() && matches.is_empty();
        rows.push(rule(
            if is_fruitless { "Nothing matches." } else { self.complaint }.yellow(),
            width,
        ));

        let heights = [rows.len() as u16, typed_rows, 1].map(Constraint::Length);
        let [above, typed, below] = Layout::vertical(heights).areas(area);
        let (hint, keys): (_, &[_]) = match self.is_picker() {
            true => (
                "Type to narrow the list",
                &[("↑↓", "choose"), ("Enter", "picks"), ("Esc", "cancels")],
            ),
            false => ("Type a value", &[("Enter", "goes on"), ("Esc", "cancels")]),
        };
        frame.render_widget(Text::from(rows), above);
        frame.render_widget(hints(keys, width), below);
        let cursor = self.typed.draw(frame, typed, hint);
        frame.set_cursor_position(cursor);
    }
}
