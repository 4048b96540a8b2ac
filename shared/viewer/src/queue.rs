//! Input that waits for a turn: how it is listed, and the commands that change it.

use std::cmp::Reverse;

use outrigger_wire::v1::command::Kind as Command;
use outrigger_wire::v1::{self, ContentPart, Immediacy, Queue, QueueItem, Snapshot};
use serde::Deserialize;

// Every session has these three queues.
const IMMEDIATE_QUEUE: &str = "immediate";
pub(crate) const DEFAULT_QUEUE: &str = "default";
pub(crate) const NEXT_QUEUE: &str = "next";

/// A queue with its items, in their order.
pub struct QueueGroup<'a> {
    pub queue: &'a Queue,
    pub can_hold: bool,
    pub rows: Vec<QueueRow<'a>>,
}

pub struct QueueRow<'a> {
    pub item: &'a QueueItem,
    pub immediacy: Immediacy,
    /// Whether [`QueueEdit::Steer`] is offered for it.
    pub can_steer: bool,
}

impl QueueRow<'_> {
    /// The labels of the files that come with it.
    pub fn attachments(&self) -> impl Iterator<Item = String> {
        self.item.parts.iter().filter_map(ContentPart::as_media).map(crate::attachment::label)
    }
}

/// The queues that have items or are held, highest priority first.
pub fn groups(state: &Snapshot) -> Vec<QueueGroup<'_>> {
    let mut groups = Vec::new();
    for queue in &state.queues {
        let immediacy = queue.immediacy();
        let row = |item| QueueRow { item, immediacy, can_steer: queue.id == NEXT_QUEUE };
        let rows: Vec<_> = items_in(state, &queue.id).map(row).collect();
        if !rows.is_empty() || immediacy == Immediacy::Held {
            groups.push(QueueGroup { queue, can_hold: queue.id != IMMEDIATE_QUEUE, rows });
        }
    }
    groups.sort_by_key(|group| Reverse(group.queue.priority));
    groups
}

/// All waiting items: first those that steer the turn, then those for the next, then the held ones.
pub fn rows(state: &Snapshot) -> Vec<QueueRow<'_>> {
    let mut rows: Vec<_> = groups(state).into_iter().flat_map(|group| group.rows).collect();
    rows.sort_by_key(|row| row.immediacy);
    rows
}

pub fn find_item<'a>(state: &'a Snapshot, id: &str) -> Option<&'a QueueItem> {
    state.queue_items.iter().find(|item| item.id == id)
}

fn items_in<'a>(state: &'a Snapshot, queue_id: &'a str) -> impl Iterator<Item = &'a QueueItem> {
    state.queue_items.iter().filter(move |item| item.queue_id == queue_id)
}

/// A change to the queues. Its serialized form is what the console's page sends.
#[derive(Debug, Deserialize)]
#[serde(tag = "do", rename_all = "kebab-case")]
pub enum QueueEdit {
    /// Replaces the item's text, and keeps its other parts.
    Edit {
        item: String,
        text: String,
    },
    Remove {
        item: String,
    },
    Up {
        item: String,
    },
    Down {
        item: String,
    },
    /// Gives the item to the running turn.
    Steer {
        item: String,
    },
    /// Switches the item between steering the turn and waiting for the next one.
    #[serde(skip)]
    Toggle {
        item: String,
    },
    Hold {
        queue: String,
    },
    Release {
        queue: String,
    },
}

impl QueueEdit {
    /// There is no command to move an item that is gone, or to move the first one up.
    pub fn command(self, state: &Snapshot) -> Option<Command> {
        let move_to_end = |item_id, queue: &str| {
            let queue_id = queue.into();
            Command::MoveQueueItem(v1::MoveQueueItem { item_id, queue_id, ..Default::default() })
        };
        let configure = |queue_id, immediacy: Immediacy| {
            let immediacy = Some(immediacy.into());
            Command::ConfigureQueue(v1::ConfigureQueue {
                queue_id,
                immediacy,
                ..Default::default()
            })
        };
        Some(match self {
            Self::Edit { item, text } => {
                let mut parts = vec![ContentPart::text(text)];
                if let Some(old) = find_item(state, &item) {
                    parts.extend(old.parts.iter().filter(|part| part.as_text().is_none()).cloned());
                }
                Command::EditQueueItem(v1::EditQueueItem { item_id: item, parts })
            }
            Self::Remove { item } => {
                Command::RemoveQueueItem(v1::RemoveQueueItem { item_id: item })
            }
            Self::Up { item } => move_before(state, item, -1)?,
            Self::Down { item } => move_before(state, item, 2)?,
            Self::Steer { item } => move_to_end(item, IMMEDIATE_QUEUE),
            Self::Toggle { item } => {
                let is_next = find_item(state, &item)?.queue_id == NEXT_QUEUE;
                move_to_end(item, if is_next { DEFAULT_QUEUE } else { NEXT_QUEUE })
            }
            Self::Hold { queue } => configure(queue, Immediacy::Held),
            Self::Release { queue } if queue == DEFAULT_QUEUE => {
                configure(queue, Immediacy::Immediate)
            }
            Self::Release { queue } => configure(queue, Immediacy::Queue),
        })
    }
}

/// Moves an item to before the one that is `offset` places from it in its queue, or to the end.
fn move_before(state: &Snapshot, item_id: String, offset: isize) -> Option<Command> {
    let queue_id = find_item(state, &item_id)?.queue_id.clone();
    let position = items_in(state, &queue_id).position(|item| item.id == item_id)?;
    let before = items_in(state, &queue_id).nth(position.checked_add_signed(offset)?);
    let before_item_id = before.map(|item| item.id.clone()).unwrap_or_default();
    Some(Command::MoveQueueItem(v1::MoveQueueItem { item_id, queue_id, before_item_id }))
}
