//! Where each thing is kept.
//!
//! | Key | Value |
//! |---|---|
//! | `format` | The format's version |
//! | `h` ID | The head. A session exists while it has one |
//! | `s` ID `r` 0 | The record, as JSON |
//! | `s` ID `m` 0 | The summary |
//! | `s` ID `i` index | A history item |
//! | `s` ID `q` or `t` serial | Queued input; a completed turn |
//! | `s` ID `c` count | An applied command |
//! | `s` ID `b` 256 × serial + page | A page of content, as it is |
//!
//! An ID is a hyphenated UUID, a number is 8 bytes, big-endian, and other values are protobuf.

use std::fmt::Display;
use std::ops::Range;

use outrigger_chat::Change;
use prost::Message;
use uuid::Uuid;

pub(super) const FORMAT: &[u8] = b"format";

#[derive(Clone, Copy)]
#[repr(u8)]
pub(super) enum Kind {
    Record = b'r',
    Summary = b'm',
    Item = b'i',
    Queued = b'q',
    Turn = b't',
    Command = b'c',
    Content = b'b',
}

pub(super) fn head(id: impl Display) -> Vec<u8> {
    format!("h{id}").into_bytes()
}

/// All that the sessions whose ids start so have besides their heads.
pub(super) fn body(id: impl Display) -> Range<Vec<u8>> {
    let start = format!("s{id}").into_bytes();
    start.clone()..past(start)
}

/// Sorts after every key that starts with `prefix`.
pub(super) fn past(mut prefix: Vec<u8>) -> Vec<u8> {
    prefix.push(u8::MAX);
    prefix
}

pub(super) fn key(session: Uuid, kind: Kind, number: u64) -> Vec<u8> {
    [&body(session).start[..], &[kind as u8], &number.to_be_bytes()].concat()
}

pub(super) fn range(session: Uuid, kind: Kind, numbers: Range<u64>) -> Range<Vec<u8>> {
    key(session, kind, numbers.start)..key(session, kind, numbers.end.max(numbers.start))
}

pub(super) fn page(serial: u64, page: u8) -> u64 {
    serial << 8 | u64::from(page)
}

pub(super) fn session_of(key: &[u8]) -> Option<Uuid> {
    Uuid::try_parse_ascii(key.get(1..=uuid::fmt::Hyphenated::LENGTH)?).ok()
}

pub(super) fn number_of(key: &[u8]) -> u64 {
    key.last_chunk().copied().map_or(0, u64::from_be_bytes)
}

/// The key that a change writes, and its value, or `None` to remove it.
pub(super) fn write(session: Uuid, change: Change) -> (Vec<u8>, Option<Vec<u8>>) {
    let (kind, number, value) = match change {
        Change::Head(new) => return (head(session), Some(new.encode_to_vec())),
        Change::Append(item) => (Kind::Item, item.index, Some(item.encode_to_vec())),
        Change::Enqueue(input) => (Kind::Queued, input.serial, Some(input.encode_to_vec())),
        Change::Dequeue { serial } => (Kind::Queued, serial, None),
        Change::Remember(done) => {
            (Kind::Command, done.applied.command_count, Some(done.encode_to_vec()))
        }
        Change::Forget { command_count } => (Kind::Command, command_count, None),
        Change::Summary(summary) => (Kind::Summary, 0, Some(summary.encode_to_vec())),
        Change::Content { serial, page: number, data } => {
            (Kind::Content, page(serial, number), Some(data.into()))
        }
        Change::Turn { serial, completed } => (Kind::Turn, serial, Some(completed.encode_to_vec())),
    };
    (key(session, kind, number), value)
}
