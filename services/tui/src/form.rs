//! FieldPrompt for the parameters that a launch lacks, one at a time.

use crossterm::event::{Event, KeyCode};
use outrigger_manifest::{Field, FieldKind, Inputs};
use outrigger_viewer::launch::ExecutorChoice;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Text};

use crate::composer::{Composer, control_letter, is_enter};
use crate::error::{Error, Result};
use crate::screen::Screen;
use crate::sheet::{Sheet, next_option, option};
use crate::text::{Page, hints, rule, spread};

pub struct ParameterForm {
    pub title: String,
    pub fields: Vec<Field>,
    /// What the picker offers for an `executor` parameter.
    pub choices: Vec<ExecutorChoice>,
}

struct FieldPrompt<'a> {
    form: &'a ParameterForm,
    index: usize,
    /// The value, or the text that filters a picker's choices.
    typed: Composer,
    sheet: Sheet,
    problem: &'static str,
}

impl ParameterForm {
    /// Adds the answers to `inputs`, and gives the flags that say the same.
    pub async fn ask(&self, inputs: &mut Inputs) -> Result<Vec<String>> {
        let mut screen = Screen::open()?;
        let mut flags = Vec::new();
        for index in 0..self.fields.len() {
            let mut prompt = FieldPrompt {
                form: self,
                index,
                typed: Composer::default(),
                sheet: Sheet::default(),
                problem: "",
            };
            prompt.sheet.chosen = Some(0);
            flags.push(loop {
                screen.draw(|frame| prompt.draw(frame))?;
                if let Some(flag) = prompt.handle(&screen.event().await?, inputs)? {
                    break flag;
                }
            });
        }
        Ok(flags)
    }
}

fn kind(choice: &ExecutorChoice) -> &'static str {
    if choice.is_machine() { "machine" } else { "trust profile" }
}

impl<'a> FieldPrompt<'a> {
    fn field(&self) -> &'a Field {
        &self.form.fields[self.index]
    }

    fn is_picker(&self) -> bool {
        matches!(self.field().kind, FieldKind::Executor(_))
    }

    /// The choices that match the typed text: an exact match first, and then machines.
    fn matches(&self) -> Vec<&'a ExecutorChoice> {
        let wanted = self.typed.text().to_lowercase();
        let is_match = |choice: &&ExecutorChoice| {
            let label = format!("{} {}", kind(choice), choice.label.to_lowercase());
            self.is_picker() && wanted.split_whitespace().all(|word| label.contains(word))
        };
        let mut matches: Vec<_> = self.form.choices.iter().filter(is_match).collect();
        matches.sort_by_key(|choice| (choice.label.to_lowercase() != wanted, kind(choice)));
        matches
    }

    /// Once the field is answered, returns the flag that gives the same answer.
    fn handle(&mut self, event: &Event, inputs: &mut Inputs) -> Result<Option<String>> {
        let name = &self.field().name;
        let matches = self.matches();
        self.problem = "";
        match event {
            Event::Key(key) if key.code == KeyCode::Esc || control_letter(key) == Some('c') => {
                return Err(Error::Interrupted);
            }
            Event::Key(key) if is_enter(key) && self.is_picker() => {
                let Some(choice) = self.sheet.chosen.and_then(|at| matches.get(at)) else {
                    return Ok(None);
                };
                inputs.selections.insert(name.clone(), choice.selection.clone());
                return Ok(Some(format!("--executor {name}={}", choice.flag_value())));
            }
            Event::Key(key) if is_enter(key) && self.typed.is_empty() => {
                self.problem = "This parameter needs a value."
            }
            Event::Key(key) if is_enter(key) => {
                inputs.values.insert(name.clone(), self.typed.text());
                return Ok(Some(format!("--param {name}=…")));
            }
            Event::Key(key)
                if self.is_picker() && matches!(key.code, KeyCode::Up | KeyCode::Down) =>
            {
                self.sheet.chosen = Some(next_option(self.sheet.chosen, key.code, matches.len()));
            }
            Event::Key(key) if matches!(key.code, KeyCode::PageUp | KeyCode::PageDown) => {
                self.sheet.scroll(if key.code == KeyCode::PageUp {
                    isize::MIN
                } else {
                    isize::MAX
                });
            }
            Event::Key(_) | Event::Paste(_) => {
                self.problem = self.typed.edit(event).err().unwrap_or_default();
                self.sheet.chosen = Some(0);
            }
            _ => {}
        }
        Ok(None)
    }

    fn draw(&mut self, frame: &mut Frame) {
        let area = frame.area();
        let field = self.field();
        let matches = self.matches();
        let width = usize::from(area.width);
        let mut body = Page::new(width);
        body.text("  ", field.description.as_deref().unwrap_or_default(), Style::new());
        let row = |(at, choice): (usize, &&ExecutorChoice)| {
            let label = vec![format!("{:15}", kind(choice)).dim(), choice.label.as_str().into()];
            option(label.into(), self.sheet.chosen == Some(at), area.width)
        };
        self.sheet.options = matches.iter().enumerate().map(row).collect();
        self.sheet.title = field.name.clone().bold().into();
        self.sheet.body = body;

        let typed_rows = self.typed.height(area.width, area.height / 3);
        let count = format!(" {} of {}", self.index + 1, self.form.fields.len());
        let title = Line::from(self.form.title.as_str().bold());
        let mut rows = vec![spread([title, count.dim().into()], " ", width)];
        rows.extend(self.sheet.rows(width, area.height.saturating_sub(typed_rows + 3).into()));
        let has_no_match = self.is_picker() && matches.is_empty();
        rows.push(rule(
            if has_no_match { "Nothing matches." } else { self.problem }.yellow(),
            width,
        ));

        let heights = [rows.len() as u16, typed_rows, 1].map(Constraint::Length);
        let [above, typed, below] = Layout::vertical(heights).areas(area);
        let (hint, keys): (_, &[_]) = if self.is_picker() {
            ("Type to narrow the list", &[("↑↓", "choose"), ("Enter", "picks"), ("Esc", "cancels")])
        } else {
            ("Type a value", &[("Enter", "goes on"), ("Esc", "cancels")])
        };
        frame.render_widget(Text::from(rows), above);
        frame.render_widget(hints(keys, width), below);
        let cursor = self.typed.draw(frame, typed, hint);
        frame.set_cursor_position(cursor);
    }
}
