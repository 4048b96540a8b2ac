//! Draws the history, and updates a call's card when its result arrives.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use maud::{Markup, html};
use outrigger_viewer::format::Badge;
use outrigger_viewer::open_calls::OpenCalls;
use outrigger_viewer::placement::MachineNames;
use outrigger_viewer::transcript::{self, HistoryEntry, TranscriptRow, UNANSWERED, is_unanswered};
use outrigger_wire::v1::{HistoryItem, Role, Snapshot};
use serde_json::json;

use super::calls;
use super::screen::Screen;
use crate::{markdown, widgets};

#[derive(Default)]
pub(super) struct Transcript {
    /// The indexes of the items that the page has.
    pub(super) shown: Range<u64>,
    /// The entries on the page that have a call without a result, oldest first.
    pending: Vec<HistoryEntry>,
    /// The last item on the page, without its parts.
    last: Option<HistoryItem>,
    /// The status that the page shows for each call without a result.
    statuses: HashMap<String, Badge>,
    /// The ids of those calls that have reported progress.
    progressing: HashSet<String>,
}

fn outline(item: &HistoryItem) -> HistoryItem {
    HistoryItem { role: item.role, turn_id: item.turn_id.clone(), ..Default::default() }
}

fn unanswered() -> Markup {
    html! { p.fine.cut { (UNANSWERED) } }
}

fn is_pending(entry: &HistoryEntry) -> bool {
    entry.pending_calls().next().is_some()
}

impl Transcript {
    pub(super) fn new(shown: Range<u64>) -> Self {
        Self { shown, ..Default::default() }
    }

    /// Brings the page up to a snapshot's history. What it has stays, and so does its reader's place,
    /// unless that would leave a gap.
    pub(super) fn sync(
        &mut self,
        history: &[HistoryItem],
        machines: &MachineNames,
        screen: &mut Screen,
    ) {
        let Some(last) = history.iter().position(|item| item.index + 1 == self.shown.end) else {
            let end = history.last().map_or(0, |item| item.index + 1);
            *self = Self { last: history.last().map(outline), ..Self::new(end..end) };
            screen.push(json!({"op": "clear"}));
            return self.prepend(history, machines, screen);
        };
        let (known, new) = history.split_at(last + 1);
        self.pending =
            transcript::entries(known.iter().cloned()).into_iter().filter(is_pending).collect();
        self.last = known.last().map(outline);
        for item in new {
            self.append(item.clone(), machines, screen);
        }
    }

    /// Tells the page what it has, which it repeats on its next socket.
    fn confirm(&self, screen: &mut Screen) {
        screen.push(json!({"op": "shown", "start": self.shown.start, "end": self.shown.end}));
    }

    /// Puts items, which end where the shown ones start, before those that the page has.
    pub(super) fn prepend(
        &mut self,
        items: &[HistoryItem],
        machines: &MachineNames,
        screen: &mut Screen,
    ) {
        // Leading results are left for the next older page, which has their calls.
        let first = items.iter().position(|item| item.role() != Role::Tool).unwrap_or(0);
        self.shown.start = items.get(first).map_or(0, |item| item.index);
        let entries = transcript::entries(items[first..].iter().cloned());
        let html = html! {
            @for (index, entry) in entries.iter().enumerate() {
                @for element in entry.rows(machines).into_iter().flat_map(elements) { (element) }
                @if entries.get(index + 1).is_some_and(|next| is_unanswered(&entry.item, Some(&next.item))) { (unanswered()) }
            }
        };
        screen.push(json!({"op": "prepend", "html": html.0, "more": self.shown.start > 0}));
        self.confirm(screen);
        self.pending.splice(..0, entries.into_iter().filter(is_pending));
    }

    pub(super) fn append(
        &mut self,
        item: HistoryItem,
        machines: &MachineNames,
        screen: &mut Screen,
    ) {
        if self.last.replace(outline(&item)).is_some_and(|last| is_unanswered(&last, Some(&item))) {
            screen.push(json!({"op": "put", "key": null, "html": unanswered().0}));
        }
        self.shown.end = item.index + 1;
        self.confirm(screen);
        if let Some(entry) = self.pending.iter_mut().rfind(|entry| entry.awaits(&item)) {
            for row in transcript::rows(&entry.item, std::slice::from_ref(&item), machines) {
                if matches!(&row, TranscriptRow::Tool(card) if card.result.is_some()) {
                    put(row, screen);
                }
            }
            entry.results.push(item);
        } else {
            for row in transcript::rows(&item, &[], machines) {
                put(row, screen);
            }
            self.pending.push(item.into());
        }
        self.pending.retain(is_pending);
        if self.pending.is_empty() {
            self.statuses.clear();
            self.progressing.clear();
        }
    }

    pub(super) fn note_progress(&mut self, call_id: String) {
        if !self.pending.is_empty() {
            self.progressing.insert(call_id);
        }
    }

    /// Draws what the open calls wait for, and the items that are still streaming. The calls of
    /// those get cards once they are in the history.
    pub(super) fn draw_end(
        &mut self,
        state: &Snapshot,
        machines: &MachineNames,
        screen: &mut Screen,
    ) {
        let mut open = OpenCalls::of(state);
        for call_id in &self.progressing {
            open.note_progress(call_id);
        }
        for row in self.pending.iter().flat_map(|entry| entry.rows(machines)) {
            let TranscriptRow::Tool(card) = row else { continue };
            let status = open.status(&card);
            if self.statuses.insert(card.call_id.into(), status.clone()).as_ref() != Some(&status) {
                screen.push(
                    json!({"op": "status", "id": card.call_id, "html": widgets::badge(&status).0}),
                );
            }
        }
        let rows = state.running.iter().flat_map(|item| transcript::rows(item, &[], machines));
        let streaming =
            rows.filter(|row| !matches!(row, TranscriptRow::Tool(_))).flat_map(elements);
        let is_cut =
            !state.busy && self.last.as_ref().is_some_and(|last| is_unanswered(last, None));
        screen.fill("running", streaming.chain(is_cut.then(unanswered)));
    }
}

/// Adds a row at the end of the page's history. A card replaces an earlier one with its key.
fn put(row: TranscriptRow, screen: &mut Screen) {
    let key = if let TranscriptRow::Tool(card) = &row { Some(card.key.clone()) } else { None };
    for element in elements(row) {
        screen.push(json!({"op": "put", "key": key, "html": element.0}));
    }
}

fn elements(row: TranscriptRow) -> Vec<Markup> {
    vec![match row {
        TranscriptRow::Answer(text) => return markdown::blocks(text),
        TranscriptRow::Input { author, text } => {
            html! { div.said { @if let Some(author) = author { b.author { (author) } } (text) } }
        }
        TranscriptRow::Notice(text) => html! { p.notice { (text) } },
        TranscriptRow::Reasoning { key, text } => html! {
            details.reasoning data-key=(key) { summary { "Reasoning" } p { (text) } }
        },
        TranscriptRow::Tool(card) => calls::card(&card),
        TranscriptRow::Media(media) => calls::media(media),
        TranscriptRow::Attachment(file) => html! { div.attached { (calls::media(file)) } },
        TranscriptRow::Reference(large) => calls::reference(large),
        TranscriptRow::Error { error, machine } => widgets::error(error, machine),
        TranscriptRow::Incomplete => html! { p.fine.cut { "Cut short." } },
    }]
}
