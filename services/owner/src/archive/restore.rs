//! Turns one archived session's entries into changes to a store, and checks that a chat could have
//! made each. An error's text completes the phrase "Entry N of the archive".

use std::collections::{HashMap, HashSet};

use outrigger_chat::{Change, Head, Queued, Summary, fixed_queues, serial_of};
use outrigger_wire::limits;
use outrigger_wire::v1::archive_entry::Kind;
use outrigger_wire::v1::content_part::Kind as Part;
use outrigger_wire::v1::{
    ArchivedState, ContentPage, ContentPart, HistoryItem, Immediacy, QueueItem, Role, ToolCall,
    TurnCompleted,
};
use prost_types::Timestamp;

/// An entry must still fit in a message when a full page of others precedes it.
const ENTRY_BYTES: usize = 2 * limits::ITEM_BYTES;
/// The start of the year 10000, which has no JSON form.
const END_OF_TIME: i64 = 253_402_300_800;

type Checked<T = ()> = Result<T, &'static str>;

fn require(holds: bool, otherwise: &'static str) -> Checked {
    holds.then_some(()).ok_or(otherwise)
}

fn check_time(time: Option<Timestamp>) -> Checked {
    let is_real = |time: Timestamp| {
        (0..END_OF_TIME).contains(&time.seconds) && (0..1_000_000_000).contains(&time.nanos)
    };
    require(time.is_none_or(is_real), "has a time that is out of range")
}

#[derive(Default)]
pub(super) struct Restorer {
    pub(super) head: Head,
    changes: Vec<Change>,
    /// This is `None` until the `State` entry has been read.
    summary: Option<Summary>,
    open_calls: Vec<ToolCall>,
    /// Items have been lost, so calls and results need not match.
    has_loss: bool,
    /// How many bytes have come of each content that no item has referred to yet.
    content: HashMap<String, usize>,
    /// The serials already used by queued items, turns and contents, which are their keys in the
    /// store.
    keys: HashSet<u64>,
    queued_bytes: usize,
}

impl Restorer {
    pub(super) fn new(head: Head) -> Self {
        Self { head, ..Self::default() }
    }

    pub(super) fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    pub(super) fn add(&mut self, entry: Kind) -> Checked {
        require(entry.encoded_len() <= ENTRY_BYTES, "is over the limit of 2 MiB")?;
        match (entry, self.summary.is_some()) {
            (Kind::State(state), false) => self.state(state),
            (Kind::Item(item), true) => self.item(item),
            (Kind::QueueItem(item), true) => self.queued(item),
            (Kind::Turn(turn), true) => self.turn(turn),
            (Kind::Content(page), true) => self.page(page),
            _ => Err("is out of order"),
        }
    }

    /// A session that was exported during a call gets that call's result here.
    pub(super) fn finish(&mut self) -> Checked {
        for call in self.open_calls.clone() {
            self.item(HistoryItem {
                id: format!("result-{}", self.head.serial + 1),
                index: self.head.history_length,
                time: self.head.activity_time,
                role: Role::Tool.into(),
                parts: vec![Part::ToolResult(call.cancelled()).into()],
                author: call.name,
                machine_id: self.head.owner_machine_id.clone(),
                ..Default::default()
            })?;
        }
        let summary = self.summary.take().unwrap_or_default();
        require(
            summary.end <= self.head.history_length,
            "comes before the end of a summarised history",
        )?;
        self.changes.push(Change::Summary(summary));
        self.keys = HashSet::new();
        Ok(())
    }

    /// Advances the session's serial past this id, so that the id is never reused.
    fn reserve(&mut self, id: &str) -> Option<u64> {
        let serial = serial_of(id)?;
        self.head.serial = self.head.serial.max(serial);
        Some(serial)
    }

    fn key(&mut self, id: &str) -> Checked<u64> {
        self.reserve(id)
            .filter(|serial| self.keys.insert(*serial))
            .ok_or("has an id that is malformed or taken")
    }

    fn state(&mut self, state: ArchivedState) -> Checked {
        require(state.usage.is_none_or(|usage| usage.is_valid()), "has negative usage")?;
        check_time(state.create_time).and(check_time(state.activity_time))?;
        let ids: HashSet<_> = state.queues.iter().map(|queue| &queue.id).collect();
        let is_whole = ids.len() == state.queues.len()
            && fixed_queues().iter().all(|fixed| ids.contains(&fixed.id));
        require(
            state.queues.is_empty() || (is_whole && ids.len() <= limits::QUEUES),
            "has queues missing, repeated or too many",
        )?;
        require(
            state.queues.iter().all(|queue| queue.immediacy() != Immediacy::Unspecified),
            "has a queue with no immediacy",
        )?;
        let names = state.queues.iter().flat_map(|queue| [&queue.id, &queue.name]);
        require(
            names.chain(&state.disabled_tools).all(|name| name.len() <= limits::NAME_BYTES),
            "has a name of over 128 bytes",
        )?;
        for queue in &state.queues {
            self.reserve(&queue.id);
        }
        if !state.title.trim().is_empty() {
            self.head.title = state.title.chars().take(limits::TITLE_CHARS).collect();
        }
        self.head.create_time = state.create_time.or(self.head.create_time);
        self.head.activity_time = state.activity_time.or(self.head.activity_time);
        self.head.usage = state.usage;
        self.head.queues = state.queues;
        self.head.disabled_tools = state.disabled_tools;
        self.summary = Some(Summary { text: state.summary, end: state.summary_end });
        Ok(())
    }

    fn item(&mut self, item: HistoryItem) -> Checked {
        require(item.index == self.head.history_length, "is not the next item of the history")?;
        check_time(item.time)?;
        let is_message = matches!(item.role(), Role::User | Role::Assistant);
        self.has_loss |= item.marks_loss();
        if is_message && self.has_loss {
            self.open_calls.clear();
        }
        require(!is_message || self.open_calls.is_empty(), "comes before the result of a call")?;
        for result in item.tool_results() {
            let answered = self.open_calls.iter().position(|call| call.call_id == result.call_id);
            require(answered.is_some() || self.has_loss, "is the result of no call")?;
            if let Some(index) = answered {
                self.open_calls.remove(index);
            }
        }
        for large in item.references() {
            let size = self.content.remove(&large.content_id).map(|size| size as u64);
            require(
                size == Some(large.size_bytes),
                "refers to content that did not come before it",
            )?;
        }
        self.open_calls.extend(item.tool_calls().cloned());
        require(self.open_calls.len() <= limits::STEP_CALLS, "has over 128 tool calls")?;
        self.reserve(&item.id);
        self.reserve(&item.turn_id);
        self.head.tool_calls += item.tool_calls().count() as u64;
        self.head.history_length += 1;
        self.head.is_titled = true;
        self.changes.push(Change::Append(item));
        Ok(())
    }

    fn queued(&mut self, item: QueueItem) -> Checked {
        let fixed = fixed_queues();
        require(
            self.head.queues.iter().chain(&fixed).any(|queue| queue.id == item.queue_id),
            "is in no known queue",
        )?;
        check_time(item.time)?;
        let sizes = item.parts.iter().map(ContentPart::input_bytes);
        self.queued_bytes +=
            sizes.sum::<Option<usize>>().ok_or("is input that is neither text nor a picture")?;
        let has_room = self.head.queue_order.len() < limits::QUEUED_ITEMS
            && self.queued_bytes <= limits::QUEUED_BYTES;
        require(has_room, "is past the queues' limit of 1,024 items and 16 MiB")?;
        let serial = self.key(&item.id)?;
        self.head.queue_order.push(serial);
        self.head.is_titled = true;
        self.changes.push(Change::Enqueue(Queued { serial, item, ..Default::default() }));
        Ok(())
    }

    fn turn(&mut self, completed: TurnCompleted) -> Checked {
        require(completed.usage.is_none_or(|usage| usage.is_valid()), "has negative usage")?;
        let serial = self.key(&completed.turn_id)?;
        self.head.turn_count = self.head.turn_count.saturating_add(1);
        self.changes.push(Change::Turn { serial, completed });
        Ok(())
    }

    fn page(&mut self, content: ContentPage) -> Checked {
        let ContentPage { content_id, page, data } = content;
        let page = u8::try_from(page).map_err(|_| "is past the last page that content may have")?;
        let serial = if page == 0 {
            self.key(&content_id)?
        } else {
            serial_of(&content_id).unwrap_or_default()
        };
        let size = self.content.entry(content_id).or_default();
        require(
            *size == usize::from(page) * limits::PAGE_BYTES && data.len() <= limits::PAGE_BYTES,
            "is not the next page of its content",
        )?;
        *size += data.len();
        self.changes.push(Change::Content { serial, page, data });
        Ok(())
    }
}
