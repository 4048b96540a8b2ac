//! A box to type in.

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};
use outrigger_wire::limits;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui_textarea::{CursorMove, TextArea, WrapMode};

use crate::text::{Page, clip};

const TOO_LONG: &str = "That was not pasted: a message holds at most 1 MiB.";

pub(crate) struct Composer {
    area: TextArea<'static>,
}

impl Default for Composer {
    fn default() -> Self {
        let mut area = TextArea::default();
        area.set_wrap_mode(WrapMode::WordOrGlyph);
        area.set_cursor_line_style(Style::new());
        // The terminal's own cursor is used, which an input method follows.
        area.set_cursor_style(Style::new());
        Self { area }
    }
}

/// The letter of a key that is pressed with Ctrl.
pub(crate) fn control_letter(key: &KeyEvent) -> Option<char> {
    key.code.as_char().filter(|_| key.modifiers == KeyModifiers::CONTROL)
}

/// The character that a key types.
pub(crate) fn typed_char(key: &KeyEvent) -> Option<char> {
    key.code.as_char().filter(|_| (key.modifiers - KeyModifiers::SHIFT).is_empty())
}

/// Whether the key is a plain Enter. With a modifier, Enter starts a new line.
pub(crate) fn is_enter(key: &KeyEvent) -> bool {
    key.code == KeyCode::Enter && key.modifiers.is_empty()
}

impl Composer {
    pub(crate) fn with_text(text: &str) -> Self {
        let mut composer = Self::default();
        composer.area.insert_str(text);
        composer
    }

    pub(crate) fn text(&self) -> String {
        self.area.lines().join("\n")
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.area.is_empty()
    }

    pub(crate) fn take(&mut self) -> String {
        std::mem::take(self).text()
    }

    /// Puts text back, ahead of what has been typed since.
    pub(crate) fn restore(&mut self, text: &str) {
        if !text.is_empty() {
            let between = if self.is_empty() { "" } else { "\n" };
            *self = Self::with_text(&format!("{text}{between}{}", self.text()));
        }
    }

    /// Moves the cursor a row, and says whether there was one.
    pub(crate) fn move_row(&mut self, is_up: bool) -> bool {
        let before = self.area.cursor();
        self.area.move_cursor(if is_up { CursorMove::Up } else { CursorMove::Down });
        self.area.cursor() != before
    }

    /// Applies a key or a paste. The error tells the person why it was refused.
    pub(crate) fn edit(&mut self, event: &Event) -> Result<(), &'static str> {
        match event {
            Event::Paste(text) if text.len() + self.text().len() > limits::ITEM_BYTES => {
                return Err(TOO_LONG);
            }
            Event::Paste(text) => {
                self.area.insert_str(text.replace("\r\n", "\n").replace('\r', "\n"));
            }
            Event::Key(key) => match control_letter(key) {
                Some('j') => self.area.insert_newline(),
                Some('u') => _ = self.area.delete_line_by_head(),
                Some('z') => _ = self.area.undo(),
                _ => _ = self.area.input(*key),
            },
            _ => {}
        }
        Ok(())
    }

    /// The rows that it needs on a screen of this width, up to `max_rows`.
    pub(crate) fn height(&self, width: u16, max_rows: u16) -> u16 {
        let mut page = Page::new(width.saturating_sub(3));
        let max_rows = usize::from(max_rows.max(1));
        for line in self.area.lines().iter().take(max_rows) {
            page.add("", String::from_iter(line.chars().take(max_rows * usize::from(width))));
        }
        page.rows.len().min(max_rows) as u16
    }

    /// Draws the text, or `hint` if there is none, and returns where the cursor goes.
    pub(crate) fn draw(&mut self, frame: &mut Frame, area: Rect, hint: &str) -> (u16, u16) {
        let widths = [Constraint::Length(2), Constraint::Fill(1), Constraint::Length(1)];
        let [mark, text, _] = Layout::horizontal(widths).areas(area);
        frame.render_widget("›".cyan().bold(), mark);
        if self.is_empty() || text.is_empty() {
            frame.render_widget(clip(hint.dim(), text.width.into()), text);
            return (text.x, text.y);
        }
        // A box that has grown shows its first rows again.
        let (top, _) = self.area.scroll_offset();
        if top > 0 && self.area.screen_cursor().row < text.height.into() {
            let cursor = self.area.cursor();
            self.area.scroll((-(top.min(i16::MAX as u16) as i16), 0));
            self.area.move_cursor(CursorMove::Jump(cursor.0 as u16, cursor.1 as u16));
        }
        frame.render_widget(&self.area, text);
        let at = self.area.screen_cursor();
        let (top, _) = self.area.scroll_offset();
        let row = at.row.saturating_sub(top.into()).min(usize::from(text.height) - 1);
        (text.x + at.col.min(text.width.into()) as u16, text.y + row as u16)
    }
}
