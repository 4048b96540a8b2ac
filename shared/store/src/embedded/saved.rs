//! The indexes of the logs, in sled, so that a start need not read every log. Nothing here can fail:
//! what sled has lost, or cannot keep, costs a scan.

use std::fs;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use outrigger_wire::SessionId;
use parking_lot::Mutex;
use prost::Message;

use super::folder::{files_in, if_present};
use super::index::Index;
use crate::EMBEDDED_FORMAT;

/// sled refuses a database that was made with another size.
pub(super) const SEGMENT_BYTES: usize = 4 << 20;
pub(super) const DATA_FILE: &str = "db";
/// Format 1 kept its version here too, so a release that knows only that refuses the store.
const FORMAT_KEY: &[u8] = b"format\0\0";
const CACHE_BYTES: u64 = 2 << 20;
/// The pause between attempts to create a new database, for example on a full disk.
const PAUSE: Duration = Duration::from_secs(10);

pub(super) struct SavedIndexes {
    folder: PathBuf,
    /// The database, or else the time at which creating it last failed.
    db: Mutex<Result<sled::Db, Instant>>,
}

/// sled panics at some damage, and its error does not give an I/O error as its source.
pub(super) fn guarded<T>(work: impl FnOnce() -> sled::Result<T>) -> io::Result<T> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(sled::Error::Io(error))) => Err(error),
        Ok(Err(other)) => Err(io::Error::new(io::ErrorKind::InvalidData, other)),
        Err(_) => Err(io::Error::new(io::ErrorKind::InvalidData, "sled panicked")),
    }
}

/// Opens the database, and returns its format too unless it is new.
pub(super) fn open_sled(folder: &Path) -> io::Result<(sled::Db, Option<u32>)> {
    // sled calls the whole database corrupt if a kill or a full disk has cut one of these short.
    let is_new = !folder.join(DATA_FILE).try_exists()?;
    for path in sled_files(folder)? {
        if is_new || path.extension() == Some("generating".as_ref()) {
            remove(&path)?;
        }
    }
    guarded(|| {
        let config = sled::Config::new().path(folder).segment_size(SEGMENT_BYTES);
        let db = config.cache_capacity(CACHE_BYTES).open()?;
        let format = db.get(FORMAT_KEY)?.and_then(|value| u32::decode(&value[..]).ok());
        Ok((db, format))
    })
}

pub(super) fn sled_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = files_in(folder)?;
    files.retain(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        [DATA_FILE, "conf", "blobs"].contains(&&*name) || name.starts_with("snap.")
    });
    Ok(files)
}

fn remove(path: &Path) -> io::Result<()> {
    if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
}

/// The data file goes first, so that a kill leaves a whole database or none.
pub(super) fn remove_sled(folder: &Path) -> io::Result<()> {
    if_present(fs::remove_file(folder.join(DATA_FILE)))?;
    sled_files(folder)?.iter().try_for_each(|path| remove(path))
}

fn create(folder: &Path) -> Result<sled::Db, Instant> {
    let created = remove_sled(folder).and_then(|()| open_sled(folder)).and_then(|(db, _)| {
        guarded(|| {
            db.insert(FORMAT_KEY, EMBEDDED_FORMAT.encode_to_vec()).and_then(|_| db.flush())
        })?;
        Ok(db)
    });
    created.map_err(|error| {
        tracing::warn!(%error, "the store's index cannot be written");
        Instant::now()
    })
}

impl SavedIndexes {
    /// If `db` is `None`, this creates a new database in place of any that the folder has.
    pub(super) fn new(folder: &Path, db: Option<sled::Db>) -> Self {
        Self { folder: folder.into(), db: db.map_or_else(|| create(folder), Ok).into() }
    }

    fn with<T>(&self, work: impl FnOnce(&sled::Db) -> sled::Result<T>) -> Option<T> {
        let mut db = self.db.lock();
        if db.as_ref().is_err_and(|failed| failed.elapsed() > PAUSE) {
            *db = create(&self.folder);
        }
        let done = guarded(|| db.as_ref().ok().map(work).transpose());
        // Each thread of the pool would otherwise keep up to 64 pages that sled has replaced.
        crossbeam_epoch::pin().flush();
        done.unwrap_or_else(|error| {
            tracing::warn!(%error, "the store's index has failed, and is made anew");
            *db = create(&self.folder);
            None
        })
    }

    pub(super) fn get(&self, root: SessionId) -> Option<Index> {
        serde_json::from_slice(&self.with(|db| db.get(root.0))??).ok()
    }

    pub(super) fn put(&self, root: SessionId, index: &Index) {
        match serde_json::to_vec(index).ok().filter(|_| index.commit.is_some()) {
            Some(value) => self.with(|db| db.insert(root.0, value)),
            None => self.with(|db| db.remove(root.0)),
        };
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_thread_that_goes_idle_keeps_nothing_that_sled_has_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let saved = SavedIndexes::new(folder.path(), None);
        let (freed, on_freed) = mpsc::channel();
        sled::pin().defer(move || freed.send(()));
        saved.put(SessionId::from_u128(1), &Index::default());

        // sled's own thread frees what other threads have handed over.
        on_freed.recv_timeout(Duration::from_secs(30)).unwrap();
    }
}
