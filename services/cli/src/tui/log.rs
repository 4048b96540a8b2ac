//! The conversation, and the part of it that is on the screen. An entry is laid out when it is
//! first seen at a width, so a frame costs no more in a long session than in a short one.

use std::collections::VecDeque;
use std::ops::Range;

use outrigger_wire::v1::{self, HistoryItem, Role, Snapshot};
use ratatui::style::{Style, Stylize};

use super::items::{self, Painter};
use super::places::{self, Places};
use super::text::{Page, Row};

/// Older entries are dropped while the end is followed, and read again on the way back.
const KEPT: usize = 1000;
const OLDER_ITEMS: u64 = 100;

pub(super) enum Entry {
    /// With the items that answer its calls.
    Item(Box<HistoryItem>, Vec<HistoryItem>),
    Note(String),
    Error(v1::Error),
    Placements(Box<Snapshot>),
}

/// An entry, and a row of it.
type Position = (usize, usize);

#[derive(Default)]
pub(super) struct Log {
    pub(super) places: Places,
    /// With their rows, once those are made. The last `running` are still streaming.
    entries: VecDeque<(Entry, Option<Vec<Row>>)>,
    running: usize,
    /// The indexes of the history that are here.
    held: Range<u64>,
    /// `None` follows the end.
    top: Option<Position>,
    width: u16,
    height: usize,
    is_unfolded: bool,
}

impl Log {
    pub(super) fn push(&mut self, entry: Entry) {
        self.entries.insert(self.entries.len() - self.running, (entry, None));
    }

    /// Takes the items that it lacks. After a gap it starts again, and has the rest as older ones.
    pub(super) fn extend(&mut self, history: Vec<HistoryItem>, running: Vec<HistoryItem>) {
        self.entries.truncate(self.entries.len() - std::mem::take(&mut self.running));
        for item in history {
            if item.index > self.held.end {
                self.entries.clear();
                (self.held, self.top) = (item.index..item.index, None);
            }
            if item.index == self.held.end {
                self.held.end += 1;
                self.place(item);
            }
        }
        if self.top.is_none() && self.entries.len() > KEPT {
            self.entries.drain(..self.entries.len() - KEPT);
            let first = self.entries.iter().find_map(|(entry, _)| match entry {
                Entry::Item(item, _) => Some(item.index),
                _ => None,
            });
            self.held.start = first.unwrap_or(self.held.end);
        }
        self.running = running.len();
        self.entries
            .extend(running.into_iter().map(|it| (Entry::Item(it.into(), Vec::new()), None)));
    }

    /// A result goes to its call, which is in the model's last step.
    fn place(&mut self, item: HistoryItem) {
        let step = self.entries.iter_mut().rev().find_map(|(entry, rows)| match entry {
            Entry::Item(step, answers) if step.role() != Role::Notice => {
                Some((step, answers, rows))
            }
            _ => None,
        });
        let is_answered =
            |call: &v1::ToolCall| item.tool_results().any(|it| it.call_id == call.call_id);
        match step.filter(|(step, ..)| step.tool_calls().any(is_answered)) {
            Some((_, answers, rows)) => {
                answers.push(item);
                *rows = None;
            }
            None => self.entries.push_back((Entry::Item(item.into(), Vec::new()), None)),
        }
    }

    /// The indexes to read next, once the screen is near the first entry.
    pub(super) fn wanted(&mut self) -> Option<Range<u64>> {
        let end = self.held.start;
        (end > 0 && self.first_shown().0 < 3).then(|| end.saturating_sub(OLDER_ITEMS)..end)
    }

    pub(super) fn prepend(&mut self, older: Vec<HistoryItem>) {
        let Some(first) =
            older.first().filter(|it| it.index + older.len() as u64 == self.held.start)
        else {
            return;
        };
        self.held.start = first.index;
        let newer = std::mem::take(&mut self.entries);
        let count = newer.len();
        older.into_iter().for_each(|item| self.place(item));
        for entry in newer {
            match entry {
                (Entry::Item(item, _), _) if item.role() == Role::Tool => self.place(*item),
                other => self.entries.push_back(other),
            }
        }
        self.top = self.top.map(|(at, row)| ((at + self.entries.len()).saturating_sub(count), row));
    }

    pub(super) fn toggle_details(&mut self) {
        self.is_unfolded ^= true;
        self.entries.iter_mut().for_each(|(_, rows)| *rows = None);
    }

    fn rows(&mut self, at: usize) -> &[Row] {
        let Self { places, entries, width, is_unfolded, .. } = self;
        let Some((entry, rows)) = entries.get_mut(at) else { return &[] };
        rows.get_or_insert_with(|| {
            let mut painter =
                Painter { page: Page::new(*width), places, is_unfolded: *is_unfolded };
            if !matches!(entry, Entry::Item(..)) {
                painter.page.gap();
            }
            match entry {
                Entry::Item(item, answers) => painter.item(item, answers),
                Entry::Note(text) => painter.page.text("! ".yellow(), text, Style::new().yellow()),
                Entry::Error(error) => items::error(&mut painter.page, "✗ ", error),
                Entry::Placements(state) => places::list(&mut painter.page, state, false),
            }
            painter.page.rows
        })
    }

    fn back(&mut self, (mut at, mut row): Position, mut rows: usize) -> Position {
        while rows > row && at > 0 {
            (rows, at) = (rows - row, at - 1);
            row = self.rows(at).len();
        }
        (at, row.saturating_sub(rows))
    }

    fn last_page(&mut self) -> Position {
        self.back((self.entries.len(), 0), self.height)
    }

    fn first_shown(&mut self) -> Position {
        let last = self.last_page();
        let top = self.top.map(|(at, row)| (at, row.min(self.rows(at).len())));
        self.top = top.filter(|top| *top < last);
        self.top.unwrap_or(last)
    }

    /// Up, if `rows` is negative.
    pub(super) fn scroll(&mut self, rows: isize) {
        let (mut at, mut row) = self.first_shown();
        if rows < 0 {
            (at, row) = self.back((at, row), rows.unsigned_abs());
        } else {
            row += rows.unsigned_abs();
            while at < self.entries.len() && row >= self.rows(at).len() {
                (row, at) = (row - self.rows(at).len(), at + 1);
            }
        }
        self.top = Some((at, row));
    }

    pub(super) fn page_rows(&self) -> isize {
        self.height.saturating_sub(2).max(1) as isize
    }

    pub(super) fn follow(&mut self) {
        self.top = None;
    }

    pub(super) fn is_following(&self) -> bool {
        self.top.is_none()
    }

    pub(super) fn visible(&mut self, width: u16, height: u16) -> Vec<Row> {
        if std::mem::replace(&mut self.width, width) != width {
            self.entries.iter_mut().for_each(|(_, rows)| *rows = None);
        }
        self.height = height.into();
        let ((first, mut skipped), mut shown) = (self.first_shown(), Vec::new());
        for at in first..self.entries.len() {
            let room = self.height - shown.len();
            if room == 0 {
                break;
            }
            shown.extend(
                self.rows(at).iter().skip(std::mem::take(&mut skipped)).take(room).cloned(),
            );
        }
        shown
    }
}

#[cfg(test)]
mod tests;
