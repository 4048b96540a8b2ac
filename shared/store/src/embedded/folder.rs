//! The store's files, and the order in which each change to them reaches the disk.

use std::collections::BTreeSet;
use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use outrigger_wire::SessionId;

use super::entry::{self, Extent, Subject};
use super::index::{Commit, Index, Stamp};
use super::roster::Roster;
use crate::StoreError;
use crate::batch::{Key, Kind};

pub(super) const ROSTER: &str = "roster";
pub(super) const LOGS: &str = "sessions";
/// This folder keeps the logs that `repair` has replaced.
pub(super) const DAMAGED: &str = "damaged";
const UNFINISHED: &str = "new";
const WRITE_BYTES: usize = 64 << 10;

/// Syncs a file or a folder to the disk. Nothing else may be assumed to be durable.
pub(super) type Syncer = Arc<dyn Fn(&File) -> io::Result<()> + Send + Sync>;

pub(super) struct Folder {
    pub(super) path: PathBuf,
    pub(super) roster: Roster,
    sync: Syncer,
}

/// One write to a log, which is added to its index as it goes.
pub(super) struct Writer<'a> {
    out: BufWriter<&'a File>,
    root: SessionId,
    index: &'a mut Index,
}

pub(super) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Lists a folder's files. A missing folder has none.
pub(super) fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    if_present(folder.read_dir())?.into_iter().flatten().map(|entry| Ok(entry?.path())).collect()
}

fn private() -> OpenOptions {
    File::options().read(true).write(true).create(true).mode(0o600).clone()
}

impl Writer<'_> {
    fn write(&mut self, subject: Subject, value: &[u8]) -> io::Result<()> {
        let start = self.index.length;
        let bytes = entry::write(&mut self.out, self.root, subject, value)?;
        self.index.add(subject, Extent(start, start + bytes));
        Ok(())
    }

    /// Writes a value, or a removal for `None`. A record is written twice, since its session cannot
    /// run without it.
    pub(super) fn put(&mut self, key: Key, value: Option<&[u8]>) -> io::Result<()> {
        let Some(value) = value else { return self.write(Subject::Removal(key), &[]) };
        let copies = if key.kind == Kind::Record { 2 } else { 1 };
        (0..copies).try_for_each(|_| self.write(Subject::Value(key), value))
    }
}

impl Folder {
    pub(super) fn open(path: &Path, sync: Syncer) -> io::Result<Self> {
        let roster = Roster::read(private().open(path.join(ROSTER))?)?;
        Ok(Self { path: path.into(), roster, sync })
    }

    pub(super) fn reopen(&self) -> io::Result<Self> {
        Self::open(&self.path, self.sync.clone())
    }

    pub(super) fn log(&self, root: SessionId) -> PathBuf {
        self.path.join(LOGS).join(format!("{root}.log"))
    }

    /// Returns the roots that have a log, or that should have one according to the roster.
    pub(super) fn roots(&self) -> io::Result<BTreeSet<SessionId>> {
        let root = |path: &PathBuf| path.file_name()?.to_str()?.strip_suffix(".log")?.parse().ok();
        let logs = files_in(&self.path.join(LOGS))?;
        Ok(logs.iter().filter_map(root).chain(self.roster.roots()).collect())
    }

    /// Takes the shared lock, which the owner holds while it uses a log.
    pub(super) fn share(&self) -> io::Result<File> {
        let lock = File::open(&self.path)?;
        lock.lock_shared().map(|()| lock)
    }

    /// Takes the exclusive lock, which keeps a running owner away from every log.
    pub(super) fn exclude(&self) -> io::Result<File> {
        let lock = File::open(&self.path)?;
        lock.lock().map(|()| lock)
    }

    pub(super) fn sync(&self, path: &Path) -> io::Result<()> {
        (self.sync)(&File::open(path)?)
    }

    pub(super) fn make(&self, name: &str) -> io::Result<PathBuf> {
        let folder = self.path.join(name);
        if !folder.try_exists()? {
            fs::create_dir_all(&folder)?;
            self.sync(&self.path)?;
        }
        Ok(folder)
    }

    /// Removes what a crash left of logs that were being written whole.
    pub(super) fn sweep(&self) -> io::Result<()> {
        let files = files_in(&self.make(LOGS)?)?;
        let unfinished = files.iter().filter(|file| file.extension() == Some(UNFINISHED.as_ref()));
        unfinished.into_iter().try_for_each(fs::remove_file)?;
        self.sync(&self.path)?;
        self.sync(&self.path.join(".."))
    }

    fn write(
        &self,
        file: &File,
        index: &mut Index,
        mut commit: Commit,
        fill: impl FnOnce(&mut Writer) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let out = BufWriter::with_capacity(WRITE_BYTES, file);
        let mut writer = Writer { out, root: commit.custody.root, index };
        writer.out.seek(SeekFrom::Start(writer.index.length))?;
        fill(&mut writer)?;
        commit.queued = writer.index.queued();
        writer.write(Subject::Commit, &serde_json::to_vec(&commit).map_err(StoreError::failed)?)?;
        writer.index.commit = Some(commit);
        writer.out.flush()?;
        Ok((self.sync)(file)?)
    }

    /// Adds one write to a log. After a failure the index is of no use.
    pub(super) fn append(
        &self,
        index: &mut Index,
        commit: Commit,
        fill: impl FnOnce(&mut Writer) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let file = private().open(self.log(commit.custody.root))?;
        let length = index.length;
        let cut_back = || file.set_len(length).and_then(|()| (self.sync)(&file));
        if index.stamp.size > length {
            cut_back()?;
        }
        // If even that fails, the next scan finds what a crash would have left.
        self.write(&file, index, commit, fill).inspect_err(|_| drop(cut_back()))?;
        index.stamp = Stamp::of(&file)?;
        self.acknowledge(index);
        Ok(())
    }

    /// Writes a whole log, which takes the place of any other only once it is on the disk.
    pub(super) fn replace(
        &self,
        commit: Commit,
        fill: impl FnOnce(&mut Writer) -> Result<(), StoreError>,
    ) -> Result<Index, StoreError> {
        let root = commit.custody.root;
        let logs = self.make(LOGS)?;
        let mut index = Index::default();
        let unfinished = self.log(root).with_extension(UNFINISHED);
        let file = private().truncate(true).open(&unfinished)?;
        self.write(&file, &mut index, commit, fill)
            .and_then(|()| {
                // The new log may be the shorter one.
                if let Some(old) = self.roster.get(root)? {
                    self.roster.set(&old.custody, 0)?;
                    self.sync_roster()?;
                }
                Ok(fs::rename(&unfinished, self.log(root))?)
            })
            .inspect_err(|_| drop(fs::remove_file(&unfinished)))?;
        self.sync(&logs)?;
        index.stamp = Stamp::of(&file)?;
        self.acknowledge(&index);
        self.sync_roster()?;
        Ok(index)
    }

    /// Notes that a log is on the disk. If there is no room for that, its next use tries again.
    pub(super) fn acknowledge(&self, index: &Index) {
        if let Some(Err(error)) =
            index.custody().map(|custody| self.roster.set(custody, index.length))
        {
            tracing::warn!(%error, "the store's roster cannot be written");
        }
    }

    pub(super) fn sync_roster(&self) -> io::Result<()> {
        (self.sync)(&self.roster.file)
    }

    /// Removes a log. This works on a full disk.
    pub(super) fn remove(&self, root: SessionId) -> io::Result<()> {
        self.roster.remove(root)?;
        self.sync_roster()?;
        match if_present(fs::remove_file(self.log(root)))? {
            Some(()) => self.sync(&self.path.join(LOGS)),
            None => Ok(()),
        }
    }

    /// Gives a log a second name, under which it outlasts its replacement.
    pub(super) fn keep_damaged(&self, root: SessionId) -> io::Result<()> {
        let folder = self.make(DAMAGED)?;
        let number = self.damaged(root)?.len() + 1;
        let names = (number..).map(|number| folder.join(format!("{root}.{number}.log")));
        let free = names.into_iter().find(|name| !name.exists()).unwrap_or_default();
        if_present(fs::hard_link(self.log(root), free))?;
        self.sync(&folder)
    }

    fn damaged(&self, root: SessionId) -> io::Result<Vec<PathBuf>> {
        let mut files = files_in(&self.path.join(DAMAGED))?;
        let prefix = root.to_string();
        files.retain(|file| {
            file.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&prefix))
        });
        Ok(files)
    }

    pub(super) fn remove_damaged(&self, root: SessionId) -> io::Result<()> {
        let kept = self.damaged(root)?;
        kept.iter().try_for_each(fs::remove_file)?;
        if kept.is_empty() { Ok(()) } else { self.sync(&self.path.join(DAMAGED)) }
    }
}
