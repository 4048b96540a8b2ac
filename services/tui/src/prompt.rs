//! A whole screen that asks one thing: a text, or a choice from a list that typing narrows.

use crossterm::event::{Event, KeyCode};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Text};

use crate::composer::{Composer, control_letter, is_enter};
use crate::error::{Error, Result};
use crate::screen::Screen;
use crate::sheet::{Sheet, next_option, option};
use crate::text::{Page, Row, clip, hints, rule, spread};

/// No more matches than this are laid out.
const MAX_MATCHES: usize = 1000;

#[derive(Default)]
pub(crate) struct Prompt<'a> {
    pub(crate) title: &'a str,
    /// This is shown across from the title.
    pub(crate) position: String,
    pub(crate) name: &'a str,
    pub(crate) description: &'a str,
    pub(crate) choices: Vec<Choice>,
    pub(crate) accepts: Accepts,
    /// Why the last answer did not do.
    pub(crate) problem: String,
}

pub(crate) struct Choice {
    pub(crate) label: Row,
    /// Typing exactly this puts the choice first.
    pub(crate) name: String,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Accepts {
    #[default]
    Text,
    /// A text that is not shown.
    Secret,
    Choice,
    ChoiceOrText,
}

pub(crate) enum Answer {
    Chosen(usize),
    Typed(String),
}

struct OpenPrompt<'a> {
    prompt: Prompt<'a>,
    typed: Composer,
    sheet: Sheet,
}

pub(crate) fn is_cancel(event: &Event) -> bool {
    matches!(event, Event::Key(key) if key.code == KeyCode::Esc || control_letter(key) == Some('c'))
}

impl Prompt<'_> {
    /// `text` is what has been typed at the start.
    pub(crate) async fn ask(self, screen: &mut Screen, text: &str) -> Result<Answer> {
        let mut open =
            OpenPrompt { prompt: self, typed: Composer::with_text(text), sheet: Sheet::default() };
        open.sheet.chosen = Some(0);
        loop {
            screen.draw(|frame| open.draw(frame))?;
            let event = screen.event().await?;
            if is_cancel(&event) {
                return Err(Error::Interrupted);
            }
            if let Some(answer) = open.handle(&event) {
                return Ok(answer);
            }
        }
    }

    pub(crate) async fn choose(self, screen: &mut Screen) -> Result<usize> {
        match (Self { accepts: Accepts::Choice, ..self }).ask(screen, "").await? {
            Answer::Chosen(index) => Ok(index),
            Answer::Typed(_) => Err(Error::Interrupted),
        }
    }

    /// A choice gives its name.
    pub(crate) async fn text(self, screen: &mut Screen, text: &str) -> Result<String> {
        let mut names = Vec::from_iter(self.choices.iter().map(|choice| choice.name.clone()));
        Ok(match self.ask(screen, text).await? {
            Answer::Chosen(index) => names.swap_remove(index),
            Answer::Typed(text) => text,
        })
    }
}

impl OpenPrompt<'_> {
    fn is_list(&self) -> bool {
        matches!(self.prompt.accepts, Accepts::Choice | Accepts::ChoiceOrText)
    }

    /// The indexes of the choices that have each typed word. `None` stands for the text itself.
    fn matches(&self) -> Vec<Option<usize>> {
        let wanted = self.typed.text().to_lowercase();
        let choices = &self.prompt.choices;
        let is_match = |index: &usize| {
            let label = choices[*index].label.to_string().to_lowercase();
            wanted.split_whitespace().all(|word| label.contains(word))
        };
        let is_exact = |index: &usize| choices[*index].name.to_lowercase() == wanted;
        let mut matches = Vec::from_iter((0..choices.len()).filter(is_match).take(MAX_MATCHES));
        matches.sort_by_key(|index| !is_exact(index));
        let offers_text = self.prompt.accepts == Accepts::ChoiceOrText
            && !wanted.is_empty()
            && !matches.iter().any(is_exact);
        matches.into_iter().map(Some).chain(offers_text.then_some(None)).collect()
    }

    fn handle(&mut self, event: &Event) -> Option<Answer> {
        let matches = self.matches();
        match event {
            Event::Key(key) if is_enter(key) && self.is_list() => {
                let chosen = matches.get(self.sheet.chosen?)?;
                return Some(
                    chosen.map_or_else(|| Answer::Typed(self.typed.text()), Answer::Chosen),
                );
            }
            Event::Key(key) if is_enter(key) && self.typed.is_empty() => {
                self.prompt.problem = "This needs a value.".into()
            }
            Event::Key(key) if is_enter(key) => return Some(Answer::Typed(self.typed.text())),
            Event::Key(key)
                if self.is_list() && matches!(key.code, KeyCode::Up | KeyCode::Down) =>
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
                self.prompt.problem = self.typed.edit(event).err().unwrap_or_default().into();
                self.sheet.chosen = Some(0);
            }
            _ => {}
        }
        None
    }

    fn draw(&mut self, frame: &mut Frame) {
        let area = frame.area();
        let width = usize::from(area.width);
        let matches = self.matches();
        let Prompt { title, position, name, description, choices, accepts, problem } = &self.prompt;
        let mut body = Page::new(width);
        body.text("  ", description, Style::new());
        body.text("! ".yellow(), problem, Style::new().yellow());
        let row = |(at, index): (usize, &Option<usize>)| {
            let as_typed = || Line::from(vec![self.typed.text().into(), " as typed".dim()]);
            let label = index.map_or_else(as_typed, |index| choices[index].label.clone());
            option(clip(label, width.saturating_sub(2)), self.sheet.chosen == Some(at), area.width)
        };
        self.sheet.options = matches.iter().enumerate().map(row).collect();
        self.sheet.title = name.to_string().bold().into();
        self.sheet.body = body;

        let typed_rows = self.typed.height(area.width, area.height / 3);
        let mut rows =
            vec![spread([title.bold().into(), format!(" {position}").dim().into()], " ", width)];
        rows.extend(self.sheet.rows(width, area.height.saturating_sub(typed_rows + 3).into()));
        let has_no_match = *accepts == Accepts::Choice && matches.is_empty();
        rows.push(rule(if has_no_match { "Nothing matches." } else { "" }.yellow(), width));

        let heights = [rows.len() as u16, typed_rows, 1].map(Constraint::Length);
        let [above, typed, below] = Layout::vertical(heights).areas(area);
        let (hint, keys): (_, &[_]) = if self.is_list() {
            ("Type to narrow the list", &[("↑↓", "choose"), ("Enter", "picks"), ("Esc", "cancels")])
        } else {
            ("Type a value", &[("Enter", "goes on"), ("Esc", "cancels")])
        };
        frame.render_widget(Text::from(rows), above);
        frame.render_widget(hints(keys, width), below);
        let cursor = if *accepts == Accepts::Secret {
            Composer::with_text(&"•".repeat(self.typed.text().chars().count()))
                .draw(frame, typed, hint)
        } else {
            self.typed.draw(frame, typed, hint)
        };
        frame.set_cursor_position(cursor);
    }
}
