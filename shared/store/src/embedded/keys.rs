//! Where each thing is kept.
//!
//! | Key | Value |
//! |---|---|
//! | `format` | The format's version |
//! | `o` ROOT | The tree's custody, as JSON |
//! | `i` ID | The root of that session's tree |
//! | `s` ROOT ID kind number | An entry |
//!
//! An id is a UUID's 16 bytes, and a number is 8 bytes, big-endian.

use std::ops::{Range, RangeInclusive};

use uuid::Uuid;

use crate::batch::{Key, Kind};

pub(super) const FORMAT: &[u8] = b"format";
/// Longer than any key.
const PAST: [u8; 64] = [u8::MAX; 64];
const ID: usize = 16;

fn lettered(letter: u8, id: Uuid) -> Vec<u8> {
    [&[letter][..], id.as_bytes()].concat()
}

fn between(letter: u8, ids: RangeInclusive<Uuid>) -> Range<Vec<u8>> {
    lettered(letter, *ids.start())..[&lettered(letter, *ids.end())[..], &PAST].concat()
}

pub(super) fn custody(root: Uuid) -> Vec<u8> {
    lettered(b'o', root)
}

pub(super) fn custodies() -> Range<Vec<u8>> {
    between(b'o', Uuid::nil()..=Uuid::max())
}

pub(super) fn index(session: Uuid) -> Vec<u8> {
    lettered(b'i', session)
}

pub(super) fn indexes(sessions: RangeInclusive<Uuid>) -> Range<Vec<u8>> {
    between(b'i', sessions)
}

pub(super) fn tree(root: Uuid) -> Range<Vec<u8>> {
    between(b's', root..=root)
}

pub(super) fn entry(root: Uuid, Key { session, kind, number }: Key) -> Vec<u8> {
    [&lettered(b's', root)[..], session.as_bytes(), &[kind as u8], &number.to_be_bytes()].concat()
}

pub(super) fn entries(
    root: Uuid,
    session: Uuid,
    kind: Kind,
    numbers: Range<u64>,
) -> Range<Vec<u8>> {
    let at = |number| entry(root, Key { session, kind, number });
    at(numbers.start)..at(numbers.end.max(numbers.start))
}

/// The session of an index's key.
pub(super) fn indexed(key: &[u8]) -> Uuid {
    Uuid::from_bytes(key.last_chunk().copied().unwrap_or_default())
}

/// The session of an entry's key.
pub(super) fn session_of(key: &[u8]) -> Uuid {
    indexed(key.get(..=2 * ID).unwrap_or_default())
}

pub(super) fn number_of(key: &[u8]) -> u64 {
    key.last_chunk().copied().map_or(0, u64::from_be_bytes)
}
