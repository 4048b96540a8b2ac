//! A session's history as rows, with each tool call joined to its result.

use outrigger_wire::v1::content_part::Kind as Part;
use outrigger_wire::v1::{ContentReference, Error, HistoryItem, Media, Role, Sender, ToolResult};

use crate::call::ToolCard;
use crate::placement::MachineNames;

/// The author of what the owner itself tells the model, in brackets.
const OWN_AUTHOR: &str = "outrigger";

/// One thing to draw. It may take many lines.
#[derive(Debug, PartialEq)]
pub enum TranscriptRow<'a> {
    Input {
        /// This is set if the session was shared when it was sent.
        author: Option<&'a str>,
        text: &'a str,
    },
    /// The model's text, in Markdown.
    Answer(&'a str),
    Reasoning {
        /// Unique in the session, and the same while the text streams and afterwards.
        key: String,
        text: &'a str,
    },
    /// A message from the session's owner.
    Notice(&'a str),
    Tool(ToolCard<'a>),
    Media(&'a Media),
    /// A file that came with an input.
    Attachment(&'a Media),
    /// Content that is too large to be in the history.
    Reference(&'a ContentReference),
    Error {
        error: &'a Error,
        machine: &'a str,
    },
    /// The item before this was cut short.
    Incomplete,
}

/// An item of the history, with the later items that hold the results of its calls.
pub struct HistoryEntry {
    pub item: HistoryItem,
    pub results: Vec<HistoryItem>,
}

impl From<HistoryItem> for HistoryEntry {
    fn from(item: HistoryItem) -> Self {
        Self { item, results: Vec::new() }
    }
}

impl HistoryEntry {
    /// The ids of the calls that have no result yet.
    pub fn pending_calls(&self) -> impl Iterator<Item = &str> {
        let ids = self.item.tool_calls().map(|call| call.call_id.as_str());
        ids.filter(|id| find_result(&self.results, id).is_none())
    }

    /// Whether `item` belongs in `results`. Call ids can repeat, so ask the newest entry first.
    pub fn awaits(&self, item: &HistoryItem) -> bool {
        item.tool_results().any(|result| self.pending_calls().any(|id| id == result.call_id))
    }

    pub fn rows<'a>(&'a self, machines: &'a MachineNames) -> Vec<TranscriptRow<'a>> {
        rows(&self.item, &self.results, machines)
    }
}

/// Joins each result among `items` to its call. A result whose call is missing stands alone.
pub fn entries(items: impl IntoIterator<Item = HistoryItem>) -> Vec<HistoryEntry> {
    let mut entries = Vec::<HistoryEntry>::new();
    for item in items {
        match entries.iter_mut().rfind(|entry| entry.awaits(&item)) {
            Some(entry) => entry.results.push(item),
            None => entries.push(item.into()),
        }
    }
    entries
}

/// The rows of one item. `results` are the items that answer its calls. Blank text has no row.
pub fn rows<'a>(
    item: &'a HistoryItem,
    results: &'a [HistoryItem],
    machines: &'a MachineNames,
) -> Vec<TranscriptRow<'a>> {
    let machine = machines.name(&item.machine_id);
    let mut rows = Vec::new();
    for (index, part) in item.parts.iter().enumerate() {
        let Some(part) = &part.kind else { continue };
        let key = format!("{}/{index}", item.id);
        rows.push(match part {
            Part::Text(text) | Part::Reasoning(text) if text.trim().is_empty() => continue,
            Part::Text(text) => match item.role() {
                Role::User
                    if item.author == OWN_AUTHOR
                        && item.sender() == Sender::Unspecified
                        && text.starts_with("[The user ") =>
                {
                    TranscriptRow::Notice(text.trim_matches(['[', ']']))
                }
                Role::User => {
                    let author = (item.sender() != Sender::Unspecified).then_some(&*item.author);
                    TranscriptRow::Input { author, text }
                }
                Role::Notice => TranscriptRow::Notice(text),
                _ => TranscriptRow::Answer(text),
            },
            Part::Reasoning(text) => TranscriptRow::Reasoning { key, text },
            Part::ToolCall(call) => {
                let found = find_result(results, &call.call_id);
                TranscriptRow::Tool(ToolCard {
                    key,
                    call_id: &call.call_id,
                    name: &call.name,
                    arguments_json: &call.arguments_json,
                    machine: match found {
                        Some((answer, _)) => machines.name(&answer.machine_id),
                        None => machines.of_function(&call.name),
                    },
                    result: found.map(|(_, result)| result),
                })
            }
            Part::ToolResult(result) => TranscriptRow::Tool(ToolCard {
                key,
                call_id: &result.call_id,
                name: &result.name,
                arguments_json: "{}",
                machine,
                result: Some(result),
            }),
            Part::Media(media) if item.role() == Role::User => TranscriptRow::Attachment(media),
            Part::Media(media) => TranscriptRow::Media(media),
            Part::Reference(reference) => TranscriptRow::Reference(reference),
            Part::Error(error) => TranscriptRow::Error { error, machine },
        });
    }
    if item.incomplete {
        rows.push(TranscriptRow::Incomplete);
    }
    rows
}

fn find_result<'a>(
    items: &'a [HistoryItem],
    call_id: &str,
) -> Option<(&'a HistoryItem, &'a ToolResult)> {
    items.iter().find_map(|item| {
        Some((item, item.tool_results().find(|result| result.call_id == call_id)?))
    })
}

/// The errors that an item records, including those of tool results.
pub fn errors(item: &HistoryItem) -> impl Iterator<Item = &Error> {
    item.parts.iter().filter_map(|part| match &part.kind {
        Some(Part::Error(error)) => Some(error),
        Some(Part::ToolResult(result)) => result.error.as_ref(),
        _ => None,
    })
}

/// Whether an item is how a turn ends that has run its course.
pub fn is_final_answer(item: &HistoryItem) -> bool {
    item.role() == Role::Assistant && !item.incomplete && item.tool_calls().next().is_none()
}

/// What is drawn after an item that [`is_unanswered`].
pub const UNANSWERED: &str = "The turn ended before the model answered.";

/// Whether `item` is a message whose turn ended with nothing after it, as at an early interrupt.
/// `next` is the item that follows. It may be `None` only while no turn is running.
pub fn is_unanswered(item: &HistoryItem, next: Option<&HistoryItem>) -> bool {
    item.role() == Role::User
        && !item.turn_id.is_empty()
        && next.is_none_or(|next| next.turn_id != item.turn_id)
}

/// The indexes of the page of history that comes before the item at `first_held`.
pub fn page_before(first_held: u64) -> std::ops::Range<u64> {
    const PAGE_ITEMS: u64 = 100;
    first_held.saturating_sub(PAGE_ITEMS)..first_held
}
