//! Records a folder as a commit with no parent, whose message lists what was left out and what is
//! private.

mod index;

use std::collections::{BTreeMap, HashMap};
use std::io;

use outrigger_wire::{Code, v1};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};

use self::index::{Entry, Index};
use crate::folder::{Folder, Status, is_absent};
use crate::git::records;
use crate::object::{self, Blob, Change, FILE, ObjectId, ancestors};
use crate::pack::PackWriter;
use crate::private::PrivatePaths;
use crate::scan::{Coverage, Listing, Reason, Scope, scan};
use crate::store::{Importer, NewCommit, Store};
use crate::{Failure, Result};

const REASONS: [(Reason, &str); 3] = [
    (Reason::Ignored, "ignored "),
    (Reason::TooLarge, "too-large "),
    (Reason::Unreadable, "unreadable "),
];
const PRIVATE: &str = "private ";
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
/// How often a file that is being written is read, before it counts as unreadable.
const READ_TRIES: usize = 3;
/// In a snapshot of everything, each name starts with this, since no tree may have a `.git`.
pub(crate) const NAME_PREFIX: u8 = b'_';
/// In the same, an empty file of this name stands for an empty folder.
pub(crate) const EMPTY_FOLDER: &[u8] = b"empty";

#[derive(Clone)]
pub(crate) struct Snapshot {
    pub(crate) commit: ObjectId,
    pub(crate) skipped: SkipList,
    pub(crate) private: PrivatePaths,
}

#[derive(Clone, Default)]
pub(crate) struct SkipList(pub(crate) BTreeMap<Vec<u8>, Reason>);

/// How a folder is recorded.
#[derive(Clone, Copy)]
pub(crate) struct Policy {
    pub(crate) coverage: Coverage,
    /// A larger file is left out.
    pub(crate) file_bytes: u64,
    /// A larger project is refused.
    pub(crate) project_bytes: u64,
    /// How much may be added to the store.
    pub(crate) room: u64,
}

impl Policy {
    pub(crate) fn unlimited(coverage: Coverage) -> Self {
        Self { coverage, file_bytes: u64::MAX, project_bytes: u64::MAX, room: u64::MAX }
    }

    /// The name, in a store, of the record of the last such snapshot.
    pub(crate) fn index_name(self) -> &'static str {
        if self.coverage == Coverage::Everything { "stat-cache-all" } else { "stat-cache" }
    }
}

impl Snapshot {
    pub(crate) fn message(&self) -> String {
        message(&self.skipped, &self.private)
    }
}

fn message(skipped: &SkipList, private: &PrivatePaths) -> String {
    let skipped = skipped.0.iter().map(|(path, reason)| (REASONS[*reason as usize].1, path));
    let lines = skipped.chain(private.0.iter().map(|path| (PRIVATE, path)));
    lines.map(|(word, path)| format!("{word}{}\n", percent_encode(path, ESCAPED))).collect()
}

impl SkipList {
    pub(crate) fn covers(&self, path: &[u8]) -> bool {
        !self.0.is_empty() && ancestors(path).any(|above| self.0.contains_key(above))
    }

    pub(crate) fn to_wire(&self) -> v1::Skipped {
        let [ignored, too_large, unreadable] = REASONS.map(|(wanted, _)| {
            object::list(
                self.0.iter().filter(|(_, reason)| **reason == wanted).map(|(path, _)| path),
            )
        });
        v1::Skipped { ignored, too_large, unreadable }
    }
}

impl Store {
    pub(crate) fn read_snapshot(&self, commit: ObjectId) -> Result<Snapshot> {
        let text = self.git.run(&["cat-file", "commit", &commit.to_string()], "")?;
        let paths = |word: &'static str| {
            let escaped =
                records(&text, b'\n').filter_map(|line| line.strip_prefix(word.as_bytes()));
            escaped.map(|path| Vec::from_iter(percent_decode(path)))
        };
        let skipped =
            REASONS.iter().flat_map(|(reason, word)| paths(word).map(|path| (path, *reason)));
        Ok(Snapshot {
            commit,
            skipped: SkipList(skipped.collect()),
            private: PrivatePaths(paths(PRIVATE).collect()),
        })
    }

    /// Lists what differs in `to`. A file that it leaves out has not been deleted.
    pub(crate) fn changes(&self, from: ObjectId, to: &Snapshot) -> Result<Vec<Change>> {
        let mut changes = self.git.changes(from, to.commit)?;
        changes.retain(|change| change.new.is_some() || !to.skipped.covers(&change.path));
        Ok(changes)
    }

    pub(crate) fn snapshot(&self, scope: &Scope, policy: Policy) -> Result<Snapshot> {
        let _lock = self.lock(policy.index_name())?;
        let index_path = self.path(policy.index_name());
        let top = Folder::open(&scope.top)?;
        let began = index::now();
        let (previous, listing) = std::thread::scope(|threads| {
            let reading = threads.spawn(|| Index::read(&index_path));
            let listing = scan(&top, scope, policy.coverage, &self.git);
            (reading.join().unwrap_or_default(), listing)
        });
        let Listing { files, empty_folders, skipped, private, .. } = listing?;
        let kept =
            files.iter().map(|(_, status)| status.size).filter(|size| *size <= policy.file_bytes);
        if kept.fold(0, u64::saturating_add) > policy.project_bytes {
            let message = format!(
                "The project has over {} GiB that are not ignored.",
                policy.project_bytes >> 30
            );
            return Err(Failure::new(Code::LimitExceeded, message));
        }

        // Unlike git, a pack of our own would store again what the store has already.
        let is_first = previous.commit().is_none() && policy.coverage == Coverage::UsersProject;
        let mut recorder = Recorder {
            pack: is_first.then(|| PackWriter::new(&self.path("objects/pack"))).transpose()?,
            store: self,
            top,
            policy,
            began,
            importer: None,
            known: previous.entries.iter().map(|entry| (&entry.path[..], entry)).collect(),
            entries: Vec::with_capacity(files.len()),
            changes: Vec::new(),
            skipped: SkipList(skipped.into_iter().collect()),
            is_index_stale: false,
        };
        for (path, status) in files {
            recorder.add_file(path, status)?;
        }
        for path in empty_folders {
            recorder.add_empty_folder(&path)?;
        }
        let (snapshot, index) = recorder.finish(&previous, private)?;
        if let Some(index) = index {
            index.write(&index_path)?;
        }
        Ok(snapshot)
    }

    /// Notes that a new folder has just been given all the files of a snapshot, so that the first
    /// snapshot of it need not store them again.
    pub(crate) fn expect(&self, snapshot: &Snapshot, files: &[Change]) -> io::Result<()> {
        let entries =
            files.iter().filter_map(|file| Some(Entry::new(file.path.clone(), file.new?, None)));
        let path = self.path(Policy::unlimited(Coverage::Copy).index_name());
        Index::new(entries.collect(), snapshot).write(&path)
    }
}

struct Recorder<'a> {
    store: &'a Store,
    top: Folder,
    policy: Policy,
    began: i128,
    /// If this is set, it takes the files' content in place of the importer.
    pack: Option<PackWriter>,
    importer: Option<Importer>,
    /// The files of the previous snapshot that have not been met yet.
    known: HashMap<&'a [u8], &'a Entry>,
    entries: Vec<Entry>,
    changes: Vec<Change>,
    skipped: SkipList,
    is_index_stale: bool,
}

impl Recorder<'_> {
    fn importer(&mut self) -> Result<&mut Importer> {
        let importer = self.importer.take().map_or_else(|| self.store.importer(), Ok)?;
        Ok(self.importer.insert(importer))
    }

    fn stored_name(&self, path: &[u8]) -> Option<Vec<u8>> {
        let names = path.split(|byte| *byte == b'/').map(|name| [&[NAME_PREFIX], name].concat());
        (self.policy.coverage == Coverage::Everything).then(|| Vec::from_iter(names).join(&b'/'))
    }

    fn add_file(&mut self, path: Vec<u8>, status: Status) -> Result<()> {
        if status.size > self.policy.file_bytes {
            self.skipped.0.insert(path, Reason::TooLarge);
            return Ok(());
        }
        let stored_name = self.stored_name(&path);
        let known = self.known.get(&stored_name.as_ref().unwrap_or(&path)[..]).copied();
        let old = known.and_then(Entry::blob);
        let read = match old {
            Some(blob) if known.is_some_and(|known| known.is_current(status)) => Ok((blob, status)),
            _ => {
                self.is_index_stale = true;
                // A file has often only been touched, and hashing it costs less than storing it.
                match old.filter(|old| self.top.blob(&path).is_ok_and(|found| found == *old)) {
                    Some(blob) => Ok((blob, status)),
                    None => self.store_file(&path)?,
                }
            }
        };
        match read {
            Ok((blob, status)) => {
                let stamp = index::settled_stamp(status, self.began);
                self.add(stored_name.unwrap_or(path), blob, stamp);
            }
            Err(error) if is_absent(&error) => {}
            Err(_) => drop(self.skipped.0.insert(path, Reason::Unreadable)),
        }
        Ok(())
    }

    /// The inner error concerns only this file.
    fn store_file(&mut self, path: &[u8]) -> Result<io::Result<(Blob, Status)>> {
        for _ in 0..READ_TRIES {
            let (status, content) = match self.top.content(path) {
                Ok(opened) => opened,
                Err(error) => return Ok(Err(error)),
            };
            self.policy.room =
                self.policy.room.checked_sub(status.size).ok_or_else(Failure::over_quota)?;
            let id = match &mut self.pack {
                Some(pack) => pack.blob(content, status.size)?,
                None => self.importer()?.blob(content, status.size)?,
            };
            let after = self.top.stat(path).ok().as_ref().and_then(Status::of);
            if let Some(id) = id.filter(|_| after.is_some_and(|after| after.stamp == status.stamp))
            {
                return Ok(Ok((Blob { mode: status.mode, id }, status)));
            }
        }
        Ok(Err(io::ErrorKind::ResourceBusy.into()))
    }

    fn add_empty_folder(&mut self, path: &[u8]) -> Result<()> {
        let name = object::join(&self.stored_name(path).unwrap_or_default(), EMPTY_FOLDER);
        if let Some(id) = self.importer()?.blob(io::empty(), 0)? {
            self.add(name, Blob { mode: FILE, id }, None);
        }
        Ok(())
    }

    fn add(&mut self, path: Vec<u8>, blob: Blob, stamp: Option<u64>) {
        let old = self.known.remove(&path[..]).and_then(Entry::blob);
        if old != Some(blob) {
            self.changes.push(Change { path: path.clone(), old, new: Some(blob) });
        }
        self.entries.push(Entry::new(path, blob, stamp));
    }

    /// Returns the snapshot, and the index unless the previous one still holds.
    fn finish(
        mut self,
        previous: &Index,
        private: PrivatePaths,
    ) -> Result<(Snapshot, Option<Index>)> {
        self.pack.take().map(PackWriter::finish).transpose()?;
        let gone = self.known.values().map(|entry| Change {
            path: entry.path.to_vec(),
            old: entry.blob(),
            new: None,
        });
        self.changes.extend(gone);
        let message = message(&self.skipped, &private);
        let start = previous.commit();
        let same = start.filter(|_| self.changes.is_empty() && previous.message == message);
        let changes = std::mem::take(&mut self.changes);
        let commit = match same {
            Some(commit) => commit,
            None => self.importer()?.commit(NewCommit {
                start,
                changes: &changes,
                message: &message,
                branch: None,
            })?,
        };
        self.importer.map(Importer::finish).transpose()?;
        let snapshot = Snapshot { commit, skipped: self.skipped, private };
        let index =
            (same.is_none() || self.is_index_stale).then(|| Index::new(self.entries, &snapshot));
        Ok((snapshot, index))
    }
}
