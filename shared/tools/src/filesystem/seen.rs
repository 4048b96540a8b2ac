//! What this session last saw of each file, so that it overwrites nobody's later work.

use std::collections::HashMap;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use outrigger_sandbox::inside::resolve;
use parking_lot::Mutex;

/// A larger file is identified by its start, its length and its time.
pub(super) const WHOLE_BYTES: u64 = 16 << 20;
const LOCK_TRIES: usize = 100;
const LOCK_PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub(crate) struct SeenFiles {
    /// The keys are paths with no link in them.
    versions: Arc<Mutex<HashMap<PathBuf, u64>>>,
    started: SystemTime,
    /// When an earlier run of the session was last active. What that had read is not known.
    last_active: Option<SystemTime>,
}

/// A regular file's content, and a lock that other sessions' file tools wait for.
pub(super) struct Snapshot {
    /// The content is cut off at [`WHOLE_BYTES`].
    pub(super) content: Vec<u8>,
    pub(super) is_whole: bool,
    modified: SystemTime,
    version: u64,
    _locked: File,
}

fn version(content: &[u8], more: Option<(u64, SystemTime)>) -> u64 {
    let mut hasher = DefaultHasher::new();
    (content, more).hash(&mut hasher);
    hasher.finish()
}

impl Snapshot {
    pub(super) fn take(path: &str) -> io::Result<Self> {
        // Opening a pipe would wait for ever.
        if !fs::metadata(path)?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let file = File::open(path)?;
        let mut content = Vec::new();
        // Another program may hold a lock for as long as it runs.
        for _ in (0..LOCK_TRIES)
            .take_while(|_| matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock)))
        {
            std::thread::sleep(LOCK_PAUSE);
        }
        let found = file.metadata()?;
        (&file).take(WHOLE_BYTES).read_to_end(&mut content)?;
        let is_whole = found.len() <= WHOLE_BYTES;
        let modified = found.modified()?;
        let version = version(&content, (!is_whole).then_some((found.len(), modified)));
        Ok(Self { content, is_whole, modified, version, _locked: file })
    }
}

impl Default for SeenFiles {
    fn default() -> Self {
        Self { versions: Arc::default(), started: SystemTime::now(), last_active: None }
    }
}

impl SeenFiles {
    pub(super) fn since(&self, last_active: Option<SystemTime>) -> Self {
        Self { last_active, ..self.clone() }
    }

    pub(super) fn note_read(&self, path: &str, file: &Snapshot) -> io::Result<()> {
        self.versions.lock().insert(resolve(path.as_ref())?, file.version);
        Ok(())
    }

    pub(super) fn note_written(&self, path: &str, content: &[u8]) -> io::Result<()> {
        self.versions.lock().insert(resolve(path.as_ref())?, version(content, None));
        Ok(())
    }

    /// Call it before the move, while the source can still be resolved.
    pub(super) fn note_moving(&self, source: &str, destination: &str) -> io::Result<()> {
        let from = resolve(source.as_ref())?;
        let to = resolve(destination.as_ref())?;
        let mut versions = self.versions.lock();
        versions.retain(|path, _| !path.starts_with(&to));
        let moved = versions.iter().filter_map(|(path, version)| {
            Some((to.join(path.strip_prefix(&from).ok()?).components().collect(), *version))
        });
        let moved: Vec<_> = moved.collect();
        versions.extend(moved);
        Ok(())
    }

    /// An edit has kept what somebody else changed, and the model has still not seen that.
    pub(super) fn note_stale(&self, path: &str) -> io::Result<()> {
        self.versions.lock().insert(resolve(path.as_ref())?, 0);
        Ok(())
    }

    pub(super) fn check(&self, path: &str, file: &Snapshot) -> io::Result<()> {
        let was_away = self
            .last_active
            .is_some_and(|stopped| (stopped..self.started).contains(&file.modified));
        let why = match self.versions.lock().get(&resolve(path.as_ref())?) {
            Some(seen) if *seen != file.version => "it has changed since you read it",
            None if was_away => "it has changed while this session was stopped",
            _ => return Ok(()),
        };
        Err(io::Error::other(format!("{why}, and that work would be lost. Read it again first")))
    }
}
