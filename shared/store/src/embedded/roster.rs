//! Which logs there should be, and how much of each has been acknowledged. It is what tells a file
//! that was cut or removed from a write that was torn.
//!
//! Each log has a line of 256 bytes: a CRC-32 in hexadecimal, then JSON, then spaces. A line is
//! rewritten after its log has been synced, so a power cut can leave it behind but never ahead.
//! One that is damaged is made anew from its log.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;

use outrigger_wire::SessionId;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::Custody;

const LINE_BYTES: usize = 256;

pub(super) struct Roster {
    pub(super) file: File,
    offsets: Mutex<LineOffsets>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Acknowledged {
    pub(super) length: u64,
    pub(super) custody: Custody,
}

/// The offsets of the lines in the file.
#[derive(Default)]
struct LineOffsets {
    taken: BTreeMap<SessionId, u64>,
    free: Vec<u64>,
    end: u64,
}

fn parse(line: &[u8]) -> Option<Acknowledged> {
    let (checksum, json) = str::from_utf8(line).ok()?.trim_end().split_once(' ')?;
    let is_whole = u32::from_str_radix(checksum, 16) == Ok(crc32fast::hash(json.as_bytes()));
    serde_json::from_str(json).ok().filter(|_| is_whole)
}

impl Roster {
    pub(super) fn read(file: File) -> io::Result<Self> {
        let mut offsets = LineOffsets::default();
        let mut line = [0; LINE_BYTES];
        let mut lines = BufReader::new(&file);
        for _ in 0..file.metadata()?.len() / LINE_BYTES as u64 {
            lines.read_exact(&mut line)?;
            match parse(&line) {
                Some(found) => drop(offsets.taken.insert(found.custody.root, offsets.end)),
                None => offsets.free.push(offsets.end),
            }
            offsets.end += LINE_BYTES as u64;
        }
        Ok(Self { file, offsets: offsets.into() })
    }

    pub(super) fn roots(&self) -> Vec<SessionId> {
        self.offsets.lock().taken.keys().copied().collect()
    }

    pub(super) fn has(&self, root: SessionId) -> bool {
        self.offsets.lock().taken.contains_key(&root)
    }

    /// Reads the line from the file, since another process may have written it.
    pub(super) fn get(&self, root: SessionId) -> io::Result<Option<Acknowledged>> {
        let Some(at) = self.offsets.lock().taken.get(&root).copied() else { return Ok(None) };
        let mut line = [0; LINE_BYTES];
        let read = self.file.read_at(&mut line, at)?;
        Ok(parse(&line[..read]).filter(|found| found.custody.root == root))
    }

    pub(super) fn set(&self, custody: &Custody, length: u64) -> io::Result<()> {
        let custody = Custody { draft: None, ..custody.clone() };
        let root = custody.root;
        let json = serde_json::to_string(&Acknowledged { length, custody })?;
        let line = format!("{:08x} {json}", crc32fast::hash(json.as_bytes()));
        let line = format!("{line:width$}\n", width = LINE_BYTES - 1);
        if line.len() != LINE_BYTES {
            return Err(io::Error::other("the owner's id is too long for the roster"));
        }
        let mut offsets = self.offsets.lock();
        let at = offsets.taken.get(&root).or(offsets.free.last()).copied().unwrap_or(offsets.end);
        self.file.write_all_at(line.as_bytes(), at)?;
        offsets.free.pop_if(|free| *free == at);
        offsets.end = offsets.end.max(at + LINE_BYTES as u64);
        offsets.taken.insert(root, at);
        Ok(())
    }

    pub(super) fn remove(&self, root: SessionId) -> io::Result<()> {
        let mut offsets = self.offsets.lock();
        let Some(at) = offsets.taken.get(&root).copied() else { return Ok(()) };
        self.file.write_all_at(format!("{:>LINE_BYTES$}", "\n").as_bytes(), at)?;
        offsets.taken.remove(&root);
        offsets.free.push(at);
        Ok(())
    }
}
