//! Looking for damage in sled's data file, of which sled itself says nothing.
//!
//! The file is made of segments. Each has a header with its place in the log, and then messages
//! that name that place. What follows the last message is zeros, or is left from an earlier use.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use prost::bytes::Buf;

use crate::embedded::folder::if_present;
use crate::embedded::saved::{DATA_FILE, SEGMENT_BYTES};

const SEGMENT_HEADER_BYTES: usize = 20;
/// No message starts so near a segment's end.
const MARGIN_BYTES: usize = 32;
const KINDS: std::ops::RangeInclusive<u8> = 1..=11;

/// Decodes a number in SQLite's encoding, except that it is little-endian from four bytes on.
fn number(bytes: &mut &[u8]) -> Option<u64> {
    match u64::from(bytes.try_get_u8().ok()?) {
        small @ 0..=240 => Some(small),
        high @ 241..=248 => Some(240 + 256 * (high - 241) + u64::from(bytes.try_get_u8().ok()?)),
        249 => Some(2288 + u64::from(bytes.try_get_u16().ok()?)),
        length => bytes.try_get_uint_le(length as usize - 247).ok(),
    }
}

/// Returns `None` unless a message of this segment starts here. The inner value is its length, if
/// it is intact.
fn message(bytes: &[u8], segment: u64) -> Option<Option<usize>> {
    let mut rest = bytes;
    let checksum = rest.try_get_u32_le().ok()?;
    rest.try_get_u8().ok().filter(|kind| KINDS.contains(kind))?;
    let length = number(&mut rest)? as usize;
    number(&mut rest).filter(|named| *named == segment)?;
    number(&mut rest)?;
    let header = &bytes[..bytes.len() - rest.len()];
    let mut hasher = crc32fast::Hasher::new();
    let Some(body) = rest.get(..length) else { return Some(None) };
    hasher.update(body);
    hasher.update(&header[4..]);
    Some((!hasher.finalize() == checksum).then_some(header.len() + length))
}

fn is_segment_intact(bytes: &[u8]) -> bool {
    let (mut header, mut rest) = bytes.split_at(SEGMENT_HEADER_BYTES.min(bytes.len()));
    if header.iter().all(|byte| *byte == 0) {
        return true;
    }
    if header.len() < SEGMENT_HEADER_BYTES || !header.get_u32_le() != crc32fast::hash(header) {
        return false;
    }
    let segment = (header.get_u64_le() ^ (u64::MAX >> 1)) / SEGMENT_BYTES as u64;
    while bytes.len() - rest.len() <= SEGMENT_BYTES - MARGIN_BYTES {
        match message(rest, segment) {
            Some(Some(length)) => rest.advance(length),
            Some(None) => return false,
            None => break,
        }
    }
    let later = rest.iter().skip(4).enumerate().filter(|(_, kind)| KINDS.contains(kind));
    later.into_iter().all(|(at, _)| message(&rest[at..], segment).flatten().is_none())
}

/// A folder with no database has no damage.
pub(in crate::embedded) fn is_intact(folder: &Path) -> io::Result<bool> {
    let Some(file) = if_present(File::open(folder.join(DATA_FILE)))? else { return Ok(true) };
    let mut segment = Vec::new();
    while (&file).take(SEGMENT_BYTES as u64).read_to_end(&mut segment)? > 0 {
        if !is_segment_intact(&segment) {
            return Ok(false);
        }
        segment.clear();
    }
    Ok(true)
}
