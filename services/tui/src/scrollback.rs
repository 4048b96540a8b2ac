//! The conversation, and the part of it that is on the screen. An entry is laid out when it is
//! first seen at a width, so a frame costs no more in a long session than in a short one.

use std::collections::VecDeque;
use std::ops::Range;

use outrigger_viewer::placement::{MachineNames, PlacementSummary};
use outrigger_viewer::transcript::{HistoryEntry, page_before};
use outrigger_wire::v1::{self, HistoryItem, Role};
use ratatui::style::{Style, Stylize};

use crate::placement::{self, Detail};
use crate::text::{Page, Row};
use crate::transcript::{self, Painter};

/// Entries beyond this many are dropped while the end is followed, and loaded again on the way back.
const KEPT: usize = 1000;

pub(crate) enum Entry {
    History(Box<HistoryEntry>),
    Note(String),
    /// The answer to a `/NAME` command.
    Reply(String),
    Error(v1::Error),
    Placements(PlacementSummary),
}

impl From<HistoryItem> for Entry {
    fn from(item: HistoryItem) -> Self {
        Self::History(Box::new(item.into()))
    }
}

/// The index of an entry, and of a row within it.
type Position = (usize, usize);

#[derive(Default)]
pub(crate) struct Scrollback {
    pub(crate) machines: MachineNames,
    /// Each entry has its rows once it has been laid out. The last `running` are still streaming.
    entries: VecDeque<(Entry, Option<Vec<Row>>)>,
    running: usize,
    /// The indexes of the history items that the entries hold.
    held: Range<u64>,
    /// The first row on the screen, or `None` to follow the end.
    top: Option<Position>,
    width: u16,
    height: usize,
    is_unfolded: bool,
}

impl Scrollback {
    pub(crate) fn push(&mut self, entry: Entry) {
        self.entries.insert(self.entries.len() - self.running, (entry, None));
    }

    /// Adds the items that are new. After a gap it drops what it has, which can be loaded again.
    pub(crate) fn extend(&mut self, history: Vec<HistoryItem>, running: Vec<HistoryItem>) {
        self.entries.truncate(self.entries.len() - std::mem::take(&mut self.running));
        for item in history {
            if item.index > self.held.end {
                self.entries.clear();
                self.held = item.index..item.index;
                self.top = None;
            }
            if item.index == self.held.end {
                self.held.end += 1;
                self.place(item);
            }
        }
        if self.top.is_none() && self.entries.len() > KEPT {
            self.entries.drain(..self.entries.len() - KEPT);
            let first = self.entries.iter().find_map(|(entry, _)| match entry {
                Entry::History(entry) => Some(entry.item.index),
                _ => None,
            });
            self.held.start = first.unwrap_or(self.held.end);
        }
        self.running = running.len();
        self.entries.extend(running.into_iter().map(|item| (item.into(), None)));
    }

    /// Adds an item at the end, unless it is the result of a call that is here.
    fn place(&mut self, item: HistoryItem) {
        let is_result = item.tool_results().next().is_some();
        for (entry, rows) in self.entries.iter_mut().rev().take_while(|_| is_result) {
            if let Entry::History(entry) = entry
                && entry.awaits(&item)
            {
                entry.results.push(item);
                *rows = None;
                return;
            }
        }
        self.entries.push_back((item.into(), None));
    }

    /// The indexes to read next, once the screen is near the first entry.
    pub(crate) fn range_to_load(&mut self) -> Option<Range<u64>> {
        let end = self.held.start;
        (end > 0 && self.first_shown().0 < 3).then(|| page_before(end))
    }

    pub(crate) fn prepend(&mut self, older: Vec<HistoryItem>) {
        let Some(first) =
            older.first().filter(|first| first.index + older.len() as u64 == self.held.start)
        else {
            return;
        };
        self.held.start = first.index;
        let newer = std::mem::take(&mut self.entries);
        let count = newer.len();
        for item in older {
            self.place(item);
        }
        for entry in newer {
            match entry {
                (Entry::History(entry), _) if entry.item.role() == Role::Tool => {
                    self.place(entry.item)
                }
                other => self.entries.push_back(other),
            }
        }
        self.top = self.top.map(|(at, row)| ((at + self.entries.len()).saturating_sub(count), row));
    }

    pub(crate) fn toggle_details(&mut self) {
        self.is_unfolded ^= true;
        self.clear_layout();
    }

    fn clear_layout(&mut self) {
        for (_, rows) in &mut self.entries {
            *rows = None;
        }
    }

    fn rows(&mut self, at: usize) -> &[Row] {
        let Self { machines, entries, width, is_unfolded, .. } = self;
        let Some((entry, rows)) = entries.get_mut(at) else { return &[] };
        rows.get_or_insert_with(|| {
            let mut painter = Painter { page: Page::new(*width), is_unfolded: *is_unfolded };
            if !matches!(entry, Entry::History(_)) {
                painter.page.gap();
            }
            match entry {
                Entry::History(entry) => {
                    for row in entry.rows(machines) {
                        painter.row(row);
                    }
                }
                Entry::Note(text) => painter.page.text("! ".yellow(), text, Style::new().yellow()),
                Entry::Reply(text) => {
                    for line in text.lines() {
                        let pieces = line.split('`').enumerate();
                        let style = |(index, piece): (usize, &str)| {
                            if index % 2 == 1 {
                                piece.to_owned().cyan()
                            } else {
                                piece.to_owned().into()
                            }
                        };
                        painter.page.add("  ", Row::from_iter(pieces.map(style)));
                    }
                }
                Entry::Error(error) => transcript::error(&mut painter.page, "✗ ", error),
                Entry::Placements(summary) => {
                    placement::list(&mut painter.page, summary, Detail::Locations)
                }
            }
            painter.page.rows
        })
    }

    /// The position that is `rows` rows further up.
    fn back(&mut self, (mut at, mut row): Position, mut rows: usize) -> Position {
        while rows > row && at > 0 {
            rows -= row;
            at -= 1;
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

    /// Scrolls down, or up if `rows` is negative.
    pub(crate) fn scroll(&mut self, rows: isize) {
        let (mut at, mut row) = self.first_shown();
        if rows < 0 {
            (at, row) = self.back((at, row), rows.unsigned_abs());
        } else {
            row += rows.unsigned_abs();
            while at < self.entries.len() && row >= self.rows(at).len() {
                row -= self.rows(at).len();
                at += 1;
            }
        }
        self.top = Some((at, row));
    }

    pub(crate) fn page_rows(&self) -> isize {
        self.height.saturating_sub(2).max(1) as isize
    }

    pub(crate) fn follow(&mut self) {
        self.top = None;
    }

    pub(crate) fn is_following(&self) -> bool {
        self.top.is_none()
    }

    pub(crate) fn visible(&mut self, width: u16, height: u16) -> Vec<Row> {
        if std::mem::replace(&mut self.width, width) != width {
            self.clear_layout();
        }
        self.height = height.into();
        let (first, mut skipped) = self.first_shown();
        let mut shown = Vec::new();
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
