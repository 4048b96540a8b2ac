//! The entries that a session is made of. The kinds' letters and values are a file format.

use std::collections::BTreeMap;

use outrigger_chat::{Change, Head};
use outrigger_wire::SessionId;
use outrigger_wire::v1::StoredEntry;
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::{Record, StoreError};

/// A value is protobuf, and its number is 0, unless its kind says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[repr(u8)]
pub(crate) enum Kind {
    /// The value is JSON.
    Record = b'r',
    Head = b'h',
    Summary = b'm',
    /// The number is the item's index in the history.
    Item = b'i',
    /// The number is the serial.
    Queued = b'q',
    /// The number is the serial.
    Turn = b't',
    /// The number is the command count.
    Command = b'c',
    /// The value is one page of raw bytes, and the number is its [`content_number`].
    Content = b'b',
}

impl Kind {
    pub(crate) const ALL: [Self; 8] = {
        use Kind::*;
        [Record, Head, Summary, Item, Queued, Turn, Command, Content]
    };

    pub(crate) fn of(letter: i64) -> Result<Self, StoreError> {
        let known = Self::ALL.into_iter().find(|kind| *kind as i64 == letter);
        known.ok_or_else(|| StoreError::failed(format!("no entry is of kind {letter}")))
    }
}

pub(crate) fn content_number(serial: u64, page: u8) -> u64 {
    serial << 8 | u64::from(page)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    pub(crate) session: SessionId,
    pub(crate) kind: Kind,
    pub(crate) number: u64,
}

/// Writes to the sessions of one tree. A later one replaces an earlier one of the same thing.
#[derive(Default)]
pub struct Batch {
    /// A value of `None` removes the key.
    pub(crate) writes: BTreeMap<Key, Option<Vec<u8>>>,
    bytes: usize,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.writes.is_empty()
    }

    /// Estimates the size of the batch.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Returns the head that it writes for this session, if any.
    pub(crate) fn head(&self, session: SessionId) -> Option<Head> {
        let written = self.writes.get(&Key { session, kind: Kind::Head, number: 0 })?;
        Head::decode(written.as_deref()?).ok()
    }

    fn put(&mut self, key: Key, value: Option<Vec<u8>>) {
        self.bytes += size_of::<Key>() + value.as_ref().map_or(0, Vec::len);
        self.writes.insert(key, value);
    }

    /// Adds the record and the head, which together make a session exist.
    pub fn session(&mut self, record: &Record, head: Head) -> Result<(), StoreError> {
        self.changes(record.agent_session_id, [Change::Head(head.into())]);
        self.record(record)
    }

    pub fn record(&mut self, record: &Record) -> Result<(), StoreError> {
        let key = Key { session: record.agent_session_id, kind: Kind::Record, number: 0 };
        self.put(key, Some(serde_json::to_vec(record).map_err(StoreError::failed)?));
        Ok(())
    }

    pub fn changes(&mut self, session: SessionId, changes: impl IntoIterator<Item = Change>) {
        for change in changes {
            let (kind, number, value) = match change {
                Change::Head(head) => (Kind::Head, 0, Some(head.encode_to_vec())),
                Change::Append(item) => (Kind::Item, item.index, Some(item.encode_to_vec())),
                Change::Enqueue(input) => (Kind::Queued, input.serial, Some(input.encode_to_vec())),
                Change::Dequeue { serial } => (Kind::Queued, serial, None),
                Change::Remember(done) => {
                    (Kind::Command, done.applied.command_count, Some(done.encode_to_vec()))
                }
                Change::Forget { command_count } => (Kind::Command, command_count, None),
                Change::Summary(summary) => (Kind::Summary, 0, Some(summary.encode_to_vec())),
                Change::Content { serial, page, data } => {
                    (Kind::Content, content_number(serial, page), Some(data.into()))
                }
                Change::Turn { serial, completed } => {
                    (Kind::Turn, serial, Some(completed.encode_to_vec()))
                }
            };
            self.put(Key { session, kind, number }, value);
        }
    }

    /// Adds an entry that came from [`crate::Store::entries`].
    pub fn entry(&mut self, entry: StoredEntry) -> Result<(), StoreError> {
        let session = entry.session_id.parse().map_err(StoreError::failed)?;
        let key = Key { session, kind: Kind::of(entry.kind.into())?, number: entry.number };
        self.put(key, Some(entry.value.into()));
        Ok(())
    }

    /// Returns the sessions whose records this batch writes.
    pub(crate) fn recorded(&self) -> impl Iterator<Item = SessionId> {
        self.writes.keys().filter(|key| key.kind == Kind::Record).map(|key| key.session)
    }
}
