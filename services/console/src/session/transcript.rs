//! Draws the history, and updates a call's card when its result arrives.

use maud::{Markup, html};
use outrigger_viewer::placement::MachineNames;
use outrigger_viewer::transcript::{self, HistoryEntry, TranscriptRow};
use outrigger_wire::v1::{HistoryItem, Role};
use serde_json::json;

use super::calls;
use super::screen::Screen;
use crate::{markdown, widgets};

#[derive(Default)]
pub(super) struct Transcript {
    /// The index of the first item that the page has.
    pub(super) start: u64,
    /// The entries on the page that have a call without a result, oldest first.
    pending: Vec<HistoryEntry>,
}

fn is_pending(entry: &HistoryEntry) -> bool {
    entry.pending_calls().next().is_some()
}

impl Transcript {
    /// Puts items, which end at `start`, before those that the page has.
    pub(super) fn prepend(
        &mut self,
        items: &[HistoryItem],
        machines: &MachineNames,
        screen: &mut Screen,
    ) {
        // Leading results are left for the next older page, which has their calls.
        let first = items.iter().position(|item| item.role() != Role::Tool).unwrap_or(0);
        self.start = items.get(first).map_or(0, |item| item.index);
        let entries = transcript::entries(items[first..].iter().cloned());
        let rows = entries.iter().flat_map(|entry| entry.rows(machines));
        let html: String = rows.flat_map(elements).map(Markup::into_string).collect();
        screen.push(json!({"op": "prepend", "html": html, "more": self.start > 0}));
        self.pending.splice(..0, entries.into_iter().filter(is_pending));
    }

    pub(super) fn append(
        &mut self,
        item: HistoryItem,
        machines: &MachineNames,
        screen: &mut Screen,
    ) {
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
    }
}

/// Adds a row at the end of the page's history. A card replaces an earlier one with its key.
fn put(row: TranscriptRow, screen: &mut Screen) {
    let key = if let TranscriptRow::Tool(card) = &row { Some(card.key.clone()) } else { None };
    for element in elements(row) {
        screen.push(json!({"op": "put", "key": key, "html": element.0}));
    }
}

/// Draws the items that are still streaming. Their calls get cards once they are in the history.
pub(super) fn draw_running(items: &[HistoryItem], machines: &MachineNames, screen: &mut Screen) {
    let rows = items.iter().flat_map(|item| transcript::rows(item, &[], machines));
    screen.fill(
        "running",
        rows.filter(|row| !matches!(row, TranscriptRow::Tool(_))).flat_map(elements),
    );
}

fn elements(row: TranscriptRow) -> Vec<Markup> {
    vec![match row {
        TranscriptRow::Answer(text) => return markdown::blocks(text),
        TranscriptRow::Input { author, text } => html! { div.said title=(author) { (text) } },
        TranscriptRow::Notice(text) => html! { p.notice { (text) } },
        TranscriptRow::Reasoning { key, text } => html! {
            details.reasoning data-key=(key) { summary { "Reasoning" } p { (text) } }
        },
        TranscriptRow::Tool(card) => calls::card(&card),
        TranscriptRow::Media(media) => calls::media(media),
        TranscriptRow::Reference(large) => calls::reference(large),
        TranscriptRow::Error { error, machine } => widgets::error(error, machine),
        TranscriptRow::Incomplete => html! { p.fine.cut { "Cut short." } },
    }]
}
