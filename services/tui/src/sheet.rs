//! A titled box, with text that scrolls and options that stay in sight.

use crossterm::event::KeyCode;
use ratatui::style::Stylize;
use ratatui::text::Line;

use crate::text::{Page, Row, clip, rule};

#[derive(Default)]
pub(crate) struct Sheet {
    pub(crate) title: Row,
    pub(crate) body: Page,
    /// Each option is wrapped to one or more rows.
    pub(crate) options: Vec<Vec<Row>>,
    pub(crate) chosen: Option<usize>,
    /// The first row of the body that is shown, and how many are.
    top: usize,
    shown: usize,
}

pub(crate) fn option(label: Line, is_chosen: bool, width: u16) -> Vec<Row> {
    let mut page = Page::new(width);
    if is_chosen {
        page.add("❯ ".cyan().bold(), label.cyan().bold());
    } else {
        page.add("  ", label);
    }
    page.rows
}

/// The index that an arrow key leads to among `count` options. It wraps around at the ends.
pub(crate) fn next_option(chosen: Option<usize>, key: KeyCode, count: usize) -> usize {
    let next = match key {
        KeyCode::Up => (chosen.unwrap_or(0) + count).saturating_sub(1),
        _ => chosen.map_or(0, |at| at + 1),
    };
    next % count.max(1)
}

impl Sheet {
    /// Scrolls by at most a page, and says whether the body is longer than its room.
    pub(crate) fn scroll(&mut self, rows: isize) -> bool {
        let most = self.shown.max(1) as isize;
        self.top = self.top.saturating_add_signed(rows.clamp(-most, most));
        self.shown < self.body.rows.len()
    }

    pub(crate) fn rewind(&mut self) {
        self.top = 0;
    }

    /// Lays the sheet out in at most `height` rows.
    pub(crate) fn rows(&mut self, width: usize, height: usize) -> Vec<Row> {
        let room = height.saturating_sub(1);
        let length = self.body.rows.len();
        let all: usize = self.options.iter().map(Vec::len).sum();
        let for_options = all.min((room - length.min(room / 2)).max(room.min(3)));
        let for_body = room - for_options;
        let mut rows = vec![rule(self.title.clone(), width)];

        self.shown = if length <= for_body { length } else { for_body.saturating_sub(1) };
        self.top = self.top.min(length - self.shown);
        rows.extend_from_slice(&self.body.rows[self.top..][..self.shown]);
        if self.shown < length {
            let first = self.top + 1;
            let last = self.top + self.shown;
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
