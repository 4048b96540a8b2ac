//! A value that follows the files which it is read from, whichever process changes them.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

/// For each file that exists: its inode, its size and the time of its last change.
type Stamp = Vec<Option<(u64, u64, i64, i64)>>;

pub(crate) struct Watched<T> {
    files: Vec<PathBuf>,
    state: Mutex<State<T>>,
}

struct State<T> {
    value: Arc<T>,
    read: Stamp,
    /// The stamp that last failed to read, which is kept so that a failure is logged only once.
    refused: Stamp,
}

fn stamp(files: &[PathBuf]) -> Stamp {
    let of = |file: &PathBuf| {
        file.metadata().ok().map(|stat| (stat.ino(), stat.size(), stat.ctime(), stat.ctime_nsec()))
    };
    files.iter().map(of).collect()
}

impl<T> Watched<T> {
    pub(crate) fn open(
        files: Vec<PathBuf>,
        read: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<Self> {
        let before = stamp(&files);
        let state = State { value: Arc::new(read()?), read: before, refused: Vec::new() };
        Ok(Self { files, state: Mutex::new(state) })
    }

    /// Returns the value, which `reread` replaces if a file has changed. While that fails, the last
    /// good value stands.
    pub(crate) fn get(&self, reread: impl FnOnce(&Arc<T>) -> io::Result<Arc<T>>) -> Arc<T> {
        let now = stamp(&self.files);
        let mut state = self.state.lock();
        if now != state.read {
            match reread(&state.value) {
                Ok(value) => {
                    state.value = value;
                    state.read = now;
                }
                Err(_) if now == state.refused => {}
                Err(error) => {
                    tracing::warn!(files = ?self.files, %error, "the changed files cannot be used, so the old value stays");
                    state.refused = now;
                }
            }
        }
        state.value.clone()
    }

    /// Changes the value ahead of its files.
    pub(crate) fn update(&self, change: impl FnOnce(&Arc<T>) -> Arc<T>) {
        let mut state = self.state.lock();
        state.value = change(&state.value);
    }
}
