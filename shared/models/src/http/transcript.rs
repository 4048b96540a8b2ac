//! Converts any history into messages that every API accepts.
//!
//! A history may come from another provider, from an archive, or from a turn that broke off. In a
//! transcript the first and the last message are not the assistant's, no text is blank, each call has
//! a usable id, a usable name and an object for its arguments, and its one result comes right after.

use std::collections::HashSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use outrigger_manifest::Wire;
use outrigger_wire::v1::content_part::Kind;
use outrigger_wire::v1::{ContentPart, HistoryItem, Media, Role, ToolCall, ToolOutcome};
use serde_json::Value;

use super::adapt::Adaptations;
use super::message::{
    AssistantMessage, Call, CallResult, FILLER_REPLY, Image, Message, Part, UserMessage,
};
use super::replay::{Extra, Replay, Slot};

/// How many of the user's pictures are sent. Older ones are only named.
const MAX_PICTURES: usize = 12;
/// The longest id that every API takes.
const MAX_ID_BYTES: usize = 40;
const MAX_NAME_CHARS: usize = 64;

fn pictures(parts: &[ContentPart]) -> impl Iterator<Item = &Media> {
    parts.iter().filter_map(ContentPart::as_media).filter(|media| media.is_picture())
}

/// Returns the media type and Base64 data of each image among `parts` that models accept.
pub fn images(parts: &[ContentPart]) -> impl Iterator<Item = (&str, String)> {
    pictures(parts).map(|media| (media.media_type.as_str(), BASE64_STANDARD.encode(&media.data)))
}

fn to_image((media_type, base64): (&str, String)) -> Image {
    Image { media_type: media_type.into(), base64 }
}

pub(super) struct Transcriber<'a> {
    pub(super) history: &'a [HistoryItem],
    /// Only replay data from this origin is sent.
    pub(super) origin: &'a str,
    pub(super) wire: Wire,
    pub(super) adaptations: &'a Adaptations,
}

impl Transcriber<'_> {
    pub(super) fn messages(&self) -> Vec<Message> {
        let Adaptations { dialect, repairs } = self.adaptations;
        let mut messages = Vec::new();
        let mut ids = HashSet::new();
        let mut flattened = 0;
        let inputs = self.history.iter().filter(|item| item.role() == Role::User);
        let mut later_pictures = inputs.flat_map(|item| pictures(&item.parts)).count();
        for (index, item) in self.history.iter().enumerate() {
            match item.role() {
                Role::User => {
                    let count = pictures(&item.parts).count();
                    later_pictures -= count;
                    let is_shown = later_pictures < MAX_PICTURES
                        && index >= repairs.no_images_before.max(repairs.flatten_before);
                    let mut text = item.text();
                    if count > 0 && !is_shown {
                        text += "\n[The user attached pictures here, which you cannot see.]";
                    } else if count > 0 && text.trim().is_empty() {
                        text = "[The user attached pictures.]".into();
                    }
                    let shown = is_shown.then(|| images(&item.parts)).into_iter().flatten();
                    if !text.trim().is_empty() {
                        let images = shown.map(to_image).collect();
                        messages.push(Message::User(UserMessage { text, images }));
                    }
                }
                Role::Assistant if !self.was_retried(index) => {
                    let step = self.step(index, &mut ids);
                    let results = self.results(index, &step);
                    if !results.is_empty() {
                        messages.extend([Message::Assistant(step), Message::Results(results)]);
                    } else if !step.text().trim().is_empty() {
                        messages.push(Message::Assistant(step));
                    }
                }
                _ => {}
            }
            if index < repairs.flatten_before {
                flattened = messages.len();
            }
        }
        if flattened > 1 {
            let record = Message::from_user(flatten(&messages[..flattened]));
            messages.splice(..flattened, [record]);
        }
        if !matches!(messages.first(), Some(Message::User(_))) {
            messages.insert(0, Message::from_user("[The conversation begins.]"));
        }
        if matches!(messages.last(), Some(Message::Assistant(_))) {
            messages.push(Message::from_user("[Go on.]"));
        }
        if dialect.needs_alternation { alternate(messages) } else { messages }
    }

    /// Whether the item is the start of an answer that broke off and was requested again.
    fn was_retried(&self, index: usize) -> bool {
        let item = &self.history[index];
        let next = self.history[index + 1..].iter().find(|later| later.role() != Role::Notice);
        item.incomplete && next.is_none_or(|next| next.role() == Role::Assistant)
    }

    fn step(&self, index: usize, ids: &mut HashSet<String>) -> AssistantMessage {
        let item = &self.history[index];
        let replay = Replay::of(item, self.origin).filter(|replay| {
            replay.wire == self.wire && index >= self.adaptations.repairs.no_replay_before
        });
        let is_own = replay.is_some();
        let text = item.text();
        let (prefix, slots) = replay
            .map(|replay| (replay.prefix, replay.slots))
            .filter(|(_, slots)| slots_match(slots, item, &text))
            .unwrap_or_else(|| {
                let whole = Slot::Text { start: 0, end: text.len(), extra: Extra::new() };
                let calls = item.tool_calls().map(|_| Slot::Call(Extra::new()));
                (String::new(), [whole].into_iter().chain(calls).collect())
            });
        let mut calls = item.tool_calls();
        let parts = slots.into_iter().filter_map(|slot| match slot {
            Slot::Opaque(value) => Some(Part::Opaque(value)),
            Slot::Text { start, end, extra } => {
                let text = text.get(start..end)?.to_owned();
                (!text.trim().is_empty() || !extra.is_empty()).then_some(Part::Text { text, extra })
            }
            Slot::Call(extra) => {
                let call = calls.next()?;
                Some(Part::Call(Call {
                    id: self.call_id(call, is_own, ids),
                    name: usable_name(&call.name),
                    // The call's result says what was wrong with arguments that are no object.
                    arguments: serde_json::from_str(&call.arguments_json).unwrap_or_default(),
                    extra,
                }))
            }
        });
        let reasoning = item.parts.iter().filter_map(|part| match &part.kind {
            Some(Kind::Reasoning(text)) => Some(text.as_str()),
            _ => None,
        });
        AssistantMessage { parts: parts.collect(), prefix, reasoning: reasoning.collect() }
    }

    /// An endpoint gets its own ids back. Another's are kept if any API would take them.
    fn call_id(&self, call: &ToolCall, is_own: bool, ids: &mut HashSet<String>) -> String {
        let id = &call.call_id;
        let is_portable = (1..=MAX_ID_BYTES).contains(&id.len())
            && id.chars().all(is_name_char)
            && !ids.contains(id);
        let mut id = id.clone();
        if self.adaptations.dialect.needs_plain_ids || !(is_own || is_portable) {
            let mut plain = (ids.len()..).map(|number| format!("c{number:08}"));
            id = plain.find(|plain_id| !ids.contains(plain_id)).unwrap_or_default();
        }
        ids.insert(id.clone());
        id
    }

    fn results(&self, index: usize, step: &AssistantMessage) -> Vec<CallResult> {
        let history = self.history;
        let after =
            (index + 1..history.len()).take_while(|at| history[*at].role() != Role::Assistant);
        let stored =
            after.flat_map(|at| history[at].tool_results().map(move |result| (at, result)));
        let mut stored: Vec<_> = stored.collect();
        // Images cost much, so only those of the running turn are shown.
        let turn = history.last().map(|item| &item.turn_id);
        let result = |(original, sent): (&ToolCall, &Call)| {
            let position = stored.iter().position(|(_, result)| result.call_id == original.call_id);
            let missing = original.cancelled();
            let (at, result) =
                position.map_or((index, &missing), |position| stored.remove(position));
            let text = result.text();
            let shows_images = at >= self.adaptations.repairs.no_images_before
                && Some(&history[at].turn_id) == turn;
            let shown = shows_images.then(|| images(&result.content)).into_iter().flatten();
            CallResult {
                call_id: sent.id.clone(),
                name: sent.name.clone(),
                text: if text.trim().is_empty() { "[The result is empty.]".into() } else { text },
                is_error: !matches!(
                    result.outcome(),
                    ToolOutcome::Succeeded | ToolOutcome::Unspecified
                ),
                images: shown.map(to_image).collect(),
            }
        };
        history[index].tool_calls().zip(step.calls()).map(result).collect()
    }
}

/// Whether the slots describe this item, which an edited archive could have changed.
fn slots_match(slots: &[Slot], item: &HistoryItem, text: &str) -> bool {
    let calls = slots.iter().filter(|slot| matches!(slot, Slot::Call(_))).count();
    let mut covered = 0;
    let are_ranges_valid = slots.iter().all(|slot| match slot {
        Slot::Text { start, end, .. } => {
            covered = *end;
            text.get(*start..*end).is_some()
        }
        _ => true,
    });
    are_ranges_valid && covered == text.len() && calls == item.tool_calls().count()
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

/// A model can call a tool by a name that no API would take back.
fn usable_name(name: &str) -> String {
    let start = (!name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')).then_some('_');
    let rest = name.chars().map(|c| if is_name_char(c) { c } else { '_' });
    start.into_iter().chain(rest).take(MAX_NAME_CHARS).collect()
}

fn flatten(messages: &[Message]) -> String {
    let mut record = String::from("[A record of the conversation so far. Carry it on.]");
    for message in messages {
        match message {
            Message::User(user) => record += &format!("\n\nUser: {}", user.text),
            Message::Assistant(step) => {
                record += &format!("\n\nAssistant: {}", step.text());
                for call in step.calls() {
                    record +=
                        &format!("\nCall: {} {}", call.name, Value::from(call.arguments.clone()));
                }
            }
            Message::Results(results) => {
                for result in results {
                    record += &format!("\nResult of {}: {}", result.name, result.text);
                }
            }
        }
    }
    record
}

/// Joins neighbours of one role, and puts the assistant between results and the user.
fn alternate(messages: Vec<Message>) -> Vec<Message> {
    let mut joined = Vec::new();
    for message in messages {
        match (joined.last_mut(), message) {
            (Some(Message::User(user)), Message::User(more)) => {
                user.text += &format!("\n\n{}", more.text);
                user.images.extend(more.images);
            }
            (Some(Message::Assistant(step)), Message::Assistant(more)) => {
                step.parts.extend(more.parts)
            }
            (Some(Message::Results(_)), user @ Message::User(_)) => {
                joined
                    .extend([Message::Assistant(AssistantMessage::from_text(FILLER_REPLY)), user]);
            }
            (_, message) => joined.push(message),
        }
    }
    joined
}

#[cfg(test)]
mod tests;
