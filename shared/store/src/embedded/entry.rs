//! The entries of a log. This is a file format.
//!
//! | Bytes | Holds |
//! |---|---|
//! | 4 | [`MAGIC`] |
//! | 1 | `+` for a value, `-` for a removal, `=` for the commit that ends a write |
//! | 1, 16, 8 | Its key: kind, session and number |
//! | 4, 4 | The length of its value, and the CRC-32 of that |
//! | 4 | The CRC-32 of the tree's root and of the bytes above |
//!
//! The value follows. Numbers are big-endian.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use outrigger_wire::SessionId;
use prost::bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};

use crate::batch::{Key, Kind};

/// No UTF-8 text has its first byte, so none can pass for an entry.
const MAGIC: [u8; 4] = *b"\xf5OR2";
const HEADER_BYTES: usize = 42;
const READ_BYTES: u64 = 256 << 10;
const BLOCK_BYTES: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Subject {
    Value(Key),
    Removal(Key),
    Commit,
}

/// Where an entry starts and ends.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Extent(pub(super) u64, pub(super) u64);

/// A stretch of a log.
pub(super) enum Piece {
    Entry(Subject, Extent),
    /// Bytes that are no entry, and what they began as, if their header says.
    Hole(Option<Subject>, Extent),
}

/// Reads a part of a log, and finds the next entry after any damage.
pub(super) struct Reader<'a> {
    file: &'a File,
    root: SessionId,
    rest: Range<u64>,
    buffer: Vec<u8>,
    buffer_start: u64,
}

struct Header {
    subject: Subject,
    length: u32,
    checksum: u32,
}

impl Extent {
    pub(super) fn bytes(self) -> u64 {
        self.1 - self.0
    }

    pub(super) fn value_bytes(self) -> usize {
        self.bytes() as usize - HEADER_BYTES
    }
}

fn header_checksum(root: SessionId, header: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(root.0.as_bytes());
    hasher.update(header);
    hasher.finalize()
}

/// Writes one entry, and returns its length in bytes.
pub(super) fn write(
    out: &mut impl Write,
    root: SessionId,
    subject: Subject,
    value: &[u8],
) -> io::Result<u64> {
    let (mark, key) = match subject {
        Subject::Value(key) => (b'+', Some(key)),
        Subject::Removal(key) => (b'-', Some(key)),
        Subject::Commit => (b'=', None),
    };
    let mut header = Vec::from(MAGIC);
    header.extend([mark, key.map_or(0, |key| key.kind as u8)]);
    header.put_u128(key.map_or(0, |key| key.session.as_u128()));
    header.put_u64(key.map_or(0, |key| key.number));
    header.put_u32(value.len().try_into().map_err(io::Error::other)?);
    header.put_u32(crc32fast::hash(value));
    header.put_u32(header_checksum(root, &header));
    out.write_all(&header)?;
    out.write_all(value)?;
    Ok((header.len() + value.len()) as u64)
}

impl Header {
    fn parse(root: SessionId, bytes: &[u8]) -> Option<Self> {
        let (checked, checksum) = bytes.split_last_chunk()?;
        let mut fields = checked.strip_prefix(&MAGIC)?;
        if header_checksum(root, checked) != u32::from_be_bytes(*checksum) {
            return None;
        }
        let mark = fields.get_u8();
        let kind = Kind::of(fields.get_u8().into()).ok();
        let session = SessionId::from_u128(fields.get_u128());
        let number = fields.get_u64();
        let subject = match (mark, kind.map(|kind| Key { session, kind, number })) {
            (b'+', Some(key)) => Subject::Value(key),
            (b'-', Some(key)) => Subject::Removal(key),
            (b'=', None) => Subject::Commit,
            _ => return None,
        };
        Some(Self { subject, length: fields.get_u32(), checksum: fields.get_u32() })
    }
}

/// What the disk cannot read stays as it is, zeros, and so is damage like any other.
fn read_what_is_readable(file: &File, buffer: &mut [u8], start: u64) -> io::Result<()> {
    let is_bad_block = |error: &io::Error| error.raw_os_error() == Some(libc::EIO);
    let mut done = 0;
    while done < buffer.len() {
        let at = start + done as u64;
        done += match file.read_at(&mut buffer[done..], at) {
            Ok(0) => break,
            Err(error) if is_bad_block(&error) => (BLOCK_BYTES - at % BLOCK_BYTES) as usize,
            other => other?,
        };
    }
    Ok(())
}

impl<'a> Reader<'a> {
    pub(super) fn new(file: &'a File, root: SessionId, Extent(start, end): Extent) -> Self {
        Self { file, root, rest: start..end, buffer: Vec::new(), buffer_start: start }
    }

    /// Returns at least `least` bytes from `at` on, or `None` if the range ends before that.
    fn bytes(&mut self, at: u64, least: usize) -> io::Result<Option<&[u8]>> {
        let end = at + least as u64;
        if end > self.rest.end {
            return Ok(None);
        }
        if at < self.buffer_start || end > self.buffer_start + self.buffer.len() as u64 {
            let wanted = end.max(at + READ_BYTES).min(self.rest.end) - at;
            self.buffer = vec![0; wanted as usize];
            self.buffer_start = at;
            read_what_is_readable(self.file, &mut self.buffer, at)?;
        }
        Ok(Some(&self.buffer[(at - self.buffer_start) as usize..]))
    }

    /// Returns the value of an entry that [`Reader::next`] has returned.
    pub(super) fn value(&mut self, entry: Extent) -> io::Result<&[u8]> {
        let bytes = self.bytes(entry.0 + HEADER_BYTES as u64, entry.value_bytes())?;
        Ok(&bytes.ok_or(io::ErrorKind::UnexpectedEof)?[..entry.value_bytes()])
    }

    /// Reads the piece that starts here. A hole is returned with an empty extent.
    fn piece_at(&mut self, at: u64) -> io::Result<Piece> {
        let root = self.root;
        let header = self.bytes(at, HEADER_BYTES)?;
        let Some(header) = header.and_then(|bytes| Header::parse(root, &bytes[..HEADER_BYTES]))
        else {
            return Ok(Piece::Hole(None, Extent(at, at)));
        };
        let extent = Extent(at, at + HEADER_BYTES as u64 + u64::from(header.length));
        if extent.1 <= self.rest.end && crc32fast::hash(self.value(extent)?) == header.checksum {
            return Ok(Piece::Entry(header.subject, extent));
        }
        Ok(Piece::Hole(Some(header.subject), Extent(at, at)))
    }

    /// Finds the next header, or else the end. The length in a damaged entry's header cannot be
    /// trusted: if the file was cut there, later entries lie within it.
    fn next_header(&mut self, mut at: u64) -> io::Result<u64> {
        let root = self.root;
        while let Some(bytes) = self.bytes(at, HEADER_BYTES)? {
            let is_header =
                |bytes: &[u8]| bytes[0] == MAGIC[0] && Header::parse(root, bytes).is_some();
            match bytes.windows(HEADER_BYTES).position(is_header) {
                Some(found) => return Ok(at + found as u64),
                None => at += (bytes.len() - HEADER_BYTES + 1) as u64,
            }
        }
        Ok(self.rest.end)
    }

    pub(super) fn next(&mut self) -> io::Result<Option<Piece>> {
        let at = self.rest.start;
        if self.rest.is_empty() {
            return Ok(None);
        }
        let piece = match self.piece_at(at)? {
            Piece::Hole(subject, _) => Piece::Hole(subject, Extent(at, self.next_header(at + 1)?)),
            entry => entry,
        };
        let (Piece::Entry(_, extent) | Piece::Hole(_, extent)) = piece;
        self.rest.start = extent.1;
        Ok(Some(piece))
    }
}
