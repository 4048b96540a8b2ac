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

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::Custody;

const LINE_BYTES: usize = 256;

pub(super) struct Roster {
    pub(super) file: File,
    places: Mutex<Places>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Acknowledged {
    pub(super) length: u64,
    pub(super) custody: Custody,
}

/// Offsets of lines.
#[derive(Default)]
struct Places {
    taken: BTreeMap<Uuid, u64>,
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
        let (mut places, mut line) = (Places::default(), [0; LINE_BYTES]);
        let mut lines = BufReader::new(&file);
        for _ in 0..file.metadata()?.len() / LINE_BYTES as u64 {
            lines.read_exact(&mut line)?;
            match parse(&line) {
                Some(found) => drop(places.taken.insert(found.custody.root, places.end)),
                None => places.free.push(places.end),
            }
            places.end += LINE_BYTES as u64;
        }
        Ok(Self { file, places: places.into() })
    }

    pub(super) fn roots(&self) -> Vec<Uuid> {
        self.places.lock().taken.keys().copied().collect()
    }

    pub(super) fn has(&self, root: Uuid) -> bool {
        self.places.lock().taken.contains_key(&root)
    }

    /// It reads the file, which another process may have written.
    pub(super) fn get(&self, root: Uuid) -> io::Result<Option<Acknowledged>> {
        let Some(at) = self.places.lock().taken.get(&root).copied() else { return Ok(None) };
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
        let mut places = self.places.lock();
        let at = places.taken.get(&root).or(places.free.last()).copied().unwrap_or(places.end);
        self.file.write_all_at(line.as_bytes(), at)?;
        places.free.pop_if(|free| *free == at);
        places.end = places.end.max(at + LINE_BYTES as u64);
        places.taken.insert(root, at);
        Ok(())
    }

    pub(super) fn remove(&self, root: Uuid) -> io::Result<()> {
        let mut places = self.places.lock();
        let Some(at) = places.taken.get(&root).copied() else { return Ok(()) };
        self.file.write_all_at(format!("{:>LINE_BYTES$}", "\n").as_bytes(), at)?;
        places.taken.remove(&root);
        places.free.push(at);
        Ok(())
    }
}
