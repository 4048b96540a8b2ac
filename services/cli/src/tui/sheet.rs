//! A titled box, with text that scrolls and options that stay in sight.

use crossterm::event::KeyCode;
use ratatui::style::Stylize;
use ratatui::text::Line;

use super::text::{Page, Row, clip, rule};

#[derive(Default)]
pub(super) struct Sheet {
    pub(super) title: Row,
    pub(super) body: Page,
    /// The rows of each.
    pub(super) options: Vec<Vec<Row>>,
    pub(super) chosen: Option<usize>,
    /// The first row of the body that is shown, and how many are.
    top: usize,
    shown: usize,
}

pub(super) fn option(label: Line, is_chosen: bool, width: u16) -> Vec<Row> {
    let mut page = Page::new(width);
    match is_chosen {
        true => page.add("❯ ".cyan().bold(), label.cyan().bold()),
        false => page.add("  ", label),
    }
    page.rows
}

/// The option that an arrow key leads to, of `count`. The ends are joined.
pub(super) fn step(chosen: Option<usize>, key: KeyCode, count: usize) -> usize {
    let next = match key {
        KeyCode::Up => (chosen.unwrap_or(0) + count).saturating_sub(1),
        _ => chosen.map_or(0, |at| at + 1),
    };
    next % count.max(1)
}

impl Sheet {
    /// Says whether there is more text than room.
    pub(super) fn scroll(&mut self, rows: isize) -> bool {
        let most = self.shown.max(1) as isize;
        self.top = self.top.saturating_add_signed(rows.clamp(-most, most));
        self.shown < self.body.rows.len()
    }

    /// At most `height` rows.
    pub(super) fn rows(&mut self, width: usize, height: usize) -> Vec<Row> {
        let (room, length) = (height.saturating_sub(1), self.body.rows.len());
        let all: usize = self.options.iter().map(Vec::len).sum();
        let for_options = all.min((room - length.min(room / 2)).max(room.min(3)));
        let for_body = room - for_options;
        let mut rows = vec![rule(self.title.clone(), width)];

        self.shown = if length <= for_body { length } else { for_body.saturating_sub(1) };
        self.top = self.top.min(length - self.shown);
        rows.extend_from_slice(&self.body.rows[self.top..][..self.shown]);
        if self.shown < length {
            let (first, last) = (self.top + 1, self.top + self.shown);
            let more = format!("  Lines {first}-{last} of {length}: PgUp, PgDn");
            rows.push(clip(more.yellow(), width));
        }

        let lengths = self.options.iter().map(Vec::len);
        let start: usize = lengths.clone().take(self.chosen.unwrap_or(0)).sum();
        let skipped = start.saturating_sub(for_options / 2).min(all - for_options);
        rows.extend(self.options.iter().flatten().skip(skipped).take(for_options).cloned());
        if for_options < all {
            let mut title = self.title.clone();
            title.push_span(format!(" ({} options)", lengths.count()).dim());
            rows[0] = rule(title, width);
        }
        rows.truncate(height);
        rows
    }
}
