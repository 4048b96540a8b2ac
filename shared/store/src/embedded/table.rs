//! sled, made durable: values of any size, atomic writes, and a real sync.
//!
//! sled's `flush` does not reach the platter, and a page over a quarter of a segment goes to a blob
//! file that it never syncs. So segments are large, values are cut into chunks, and we sync its
//! one data file ourselves.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::path::Path;

use parking_lot::RwLock;

use crate::StoreError;

/// Part of the format: sled refuses a store that was made with another size.
const SEGMENT_BYTES: usize = 4 << 20;
/// A page holds up to 17 values before it splits.
const CHUNK_BYTES: usize = 32 << 10;
const CACHE_BYTES: u64 = 32 << 20;
/// A chunk's key is the value's, followed by its number.
const FIRST_CHUNK: [u8; 2] = [0, 0];

/// New values, or `None` to remove. No key may be the start of another.
pub(super) type Writes = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

/// A key and its value.
type Entry = (Vec<u8>, Vec<u8>);

pub(super) struct Table {
    db: sled::Db,
    data_file: File,
    /// sled's iterators can see half of a batch.
    applying: RwLock<()>,
}

impl Table {
    pub(super) fn open(folder: &Path) -> Result<Self, StoreError> {
        remove_unfinished(folder).map_err(StoreError::failed)?;
        let config = sled::Config::new().path(folder).segment_size(SEGMENT_BYTES);
        let db = config.cache_capacity(CACHE_BYTES).open().map_err(fault)?;
        for path in [&folder.join("conf"), folder, &folder.join("..")] {
            File::open(path).and_then(|file| file.sync_all()).map_err(StoreError::failed)?;
        }
        let data_file = File::open(folder.join("db")).map_err(StoreError::failed)?;
        Ok(Self { db, data_file, applying: RwLock::default() })
    }

    /// Runs reads with no write between them.
    pub(super) fn consistently<T>(&self, read: impl FnOnce() -> T) -> T {
        let _steady = self.applying.read();
        read()
    }

    pub(super) fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(join(self.db.scan_prefix(key)).next().transpose()?.map(|(_, value)| value))
    }

    /// The keys in a range. That of a large value comes several times.
    pub(super) fn keys(
        &self,
        keys: Range<Vec<u8>>,
    ) -> impl DoubleEndedIterator<Item = Result<Vec<u8>, StoreError>> {
        self.db.range(keys).keys().map(|key| Ok(of_value(&key.map_err(fault)?)))
    }

    pub(super) fn scan(
        &self,
        keys: Range<Vec<u8>>,
    ) -> impl Iterator<Item = Result<Entry, StoreError>> {
        join(self.db.range(keys))
    }

    /// Makes all of the writes visible, or none. They are not on disk until [`Table::sync`].
    pub(super) fn apply(&self, writes: Writes) -> Result<(), StoreError> {
        let mut batch = sled::Batch::default();
        for (key, value) in writes {
            for old in self.db.scan_prefix(&key).keys() {
                batch.remove(old.map_err(fault)?);
            }
            let Some(value) = value else { continue };
            batch.insert([&key[..], &FIRST_CHUNK].concat(), [].as_slice());
            for (number, chunk) in value.chunks(CHUNK_BYTES).enumerate() {
                let number = u16::try_from(number).map_err(StoreError::failed)?;
                batch.insert([&key[..], &number.to_be_bytes()].concat(), chunk);
            }
        }
        let _alone = self.applying.write();
        self.db.apply_batch(batch).map_err(fault)
    }

    pub(super) fn sync(&self) -> Result<(), StoreError> {
        self.db.flush().map_err(fault)?;
        self.data_file.sync_data().map_err(StoreError::failed)
    }
}

/// A kill or a full disk can cut short a file that sled writes as it opens, and from then on it
/// calls the whole store corrupt. Neither file holds data: `conf` is finished before `db` is made,
/// and a snapshot replaces the last one only once it is whole.
fn remove_unfinished(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let is_new = !folder.join("db").try_exists()?;
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension() == Some("generating".as_ref()) || (is_new && path.ends_with("conf")) {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

/// sled's error does not give an I/O error as its source.
fn fault(error: sled::Error) -> StoreError {
    match error {
        sled::Error::Io(error) => StoreError::failed(error),
        other => StoreError::failed(other),
    }
}

fn of_value(chunk_key: &[u8]) -> Vec<u8> {
    chunk_key[..chunk_key.len().saturating_sub(FIRST_CHUNK.len())].to_vec()
}

/// Joins chunks into values.
fn join(chunks: sled::Iter) -> impl Iterator<Item = Result<Entry, StoreError>> {
    let mut chunks = chunks.peekable();
    std::iter::from_fn(move || {
        let (key, mut value) = match chunks.next()? {
            Ok((key, first)) => (of_value(&key), first.to_vec()),
            Err(error) => return Some(Err(fault(error))),
        };
        let goes_on = |next: &sled::Result<(sled::IVec, _)>| {
            !next.as_ref().is_ok_and(|(key, _)| key.ends_with(&FIRST_CHUNK))
        };
        while let Some(next) = chunks.next_if(goes_on) {
            match next {
                Ok((_, chunk)) => value.extend_from_slice(&chunk),
                Err(error) => return Some(Err(fault(error))),
            }
        }
        Some(Ok((key, value)))
    })
}
