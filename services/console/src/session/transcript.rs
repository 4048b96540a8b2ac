//! History as the page shows it: each call together with its result.

use std::collections::HashMap;

use maud::{Markup, html};
use outrigger_wire::v1::content_part::Kind;
use outrigger_wire::v1::{HistoryItem, Role, ToolCall, ToolResult};
use serde_json::json;

use super::calls;
use super::screen::Screen;
use crate::{markdown, widgets};

/// Machines' names, by id.
pub(super) type Names = HashMap<String, String>;

pub(super) fn name_of<'a>(names: &'a Names, id: &'a str) -> &'a str {
    names.get(id).map_or(id, String::as_str)
}

#[derive(Default)]
pub(super) struct Transcript {
    /// The index of the first item that the page has.
    pub(super) start: u64,
    /// The calls that it shows with no result, by call id, each with its key.
    open: HashMap<String, (String, ToolCall)>,
}

impl Transcript {
    /// Puts items, which end at `start`, before those that the page has.
    pub(super) fn prepend(
        &mut self,
        mut items: &[HistoryItem],
        names: &Names,
        screen: &mut Screen,
    ) {
        // Results wait for the page that has their calls.
        let results = items.iter().take_while(|item| item.role() == Role::Tool).count();
        items = if results < items.len() { &items[results..] } else { items };
        self.start = items.first().map_or(0, |item| item.index);

        let (mut page, mut blocks) = (Self::default(), Vec::new());
        let mut places = HashMap::new();
        for (key, block) in items.iter().flat_map(|item| page.blocks(item, names)) {
            match key.map(|key| *places.entry(key).or_insert(blocks.len())) {
                Some(place) if place < blocks.len() => blocks[place] = block.0,
                _ => blocks.push(block.0),
            }
        }
        for (id, call) in page.open {
            self.open.entry(id).or_insert(call);
        }
        screen.push(json!({"op": "prepend", "html": blocks.concat(), "more": self.start > 0}));
    }

    pub(super) fn append(&mut self, item: &HistoryItem, names: &Names, screen: &mut Screen) {
        for (key, block) in self.blocks(item, names) {
            screen.push(json!({"op": "put", "key": key, "html": block.0}));
        }
    }

    /// A block with a key replaces an earlier one with the same.
    fn blocks(&mut self, item: &HistoryItem, names: &Names) -> Vec<(Option<String>, Markup)> {
        let machine = name_of(names, &item.machine_id);
        let mut blocks = Vec::new();
        for (place, part) in item.parts.iter().enumerate() {
            match &part.kind {
                Some(Kind::ToolCall(call)) => {
                    let key = format!("{}/{place}", item.id);
                    blocks.push((Some(key.clone()), calls::card(&key, call, None)));
                    self.open.insert(call.call_id.clone(), (key, call.clone()));
                }
                Some(Kind::ToolResult(result)) => {
                    let (key, call) = self
                        .open
                        .remove(&result.call_id)
                        .unwrap_or_else(|| (item.id.clone(), call_of(result)));
                    let card = calls::card(&key, &call, Some((result, machine)));
                    blocks.push((Some(key), card));
                }
                _ => blocks.extend(said(item, place, machine).into_iter().map(|it| (None, it))),
            }
        }
        blocks.extend(item.incomplete.then(|| (None, html! { p.fine.cut { "Cut short." } })));
        blocks
    }
}

fn call_of(result: &ToolResult) -> ToolCall {
    ToolCall {
        call_id: result.call_id.clone(),
        name: result.name.clone(),
        arguments_json: "{}".into(),
    }
}

/// The elements of one part of an item, unless it is a call or a result.
pub(super) fn said(item: &HistoryItem, place: usize, machine: &str) -> Vec<Markup> {
    let part = &item.parts[place];
    match &part.kind {
        Some(Kind::Text(text)) if item.role() == Role::User => {
            vec![html! { div.said title=(item.author) { (text) } }]
        }
        Some(Kind::Text(text)) if item.role() == Role::Notice => {
            vec![html! { p.notice { (text) } }]
        }
        Some(Kind::Text(text)) => markdown::blocks(text),
        Some(Kind::Reasoning(text)) => vec![html! {
            details.reasoning data-key={ (item.id) "/" (place) } { summary { "Reasoning" } p { (text) } }
        }],
        Some(Kind::Error(error)) => vec![widgets::error(error, machine)],
        Some(Kind::Media(_) | Kind::Reference(_)) => vec![calls::content(part)],
        _ => Vec::new(),
    }
}
