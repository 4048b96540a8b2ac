//! Where the entries of one log are. It holds none of their text, and a scan makes it anew.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;

use outrigger_wire::SessionId;
use serde::{Deserialize, Serialize};

use super::entry::{Extent, Subject};
use crate::Custody;
use crate::batch::{Key, Kind};

/// How much of a log is read to find one entry of a history.
const RUN_BYTES: u64 = 128 << 10;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Index {
    /// The stamp of the log that this index describes.
    pub(super) stamp: Stamp,
    /// Where the next write goes. What the file has after that was never acknowledged.
    pub(super) length: u64,
    /// The latest commit, or `None` for a tree that does not exist.
    pub(super) commit: Option<Commit>,
    pub(super) sessions: BTreeMap<SessionId, Session>,
}

/// File metadata that changes with any write, by any process.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Stamp {
    pub(super) size: u64,
    inode: u64,
    changed: (i64, i64),
}

/// The value of the entry that ends each write, as JSON. This is a file format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Commit {
    pub(super) custody: Custody,
    /// The numbers of all queued input, so that a lost removal brings none back to run again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) queued: Vec<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) loss: Option<Loss>,
}

/// What a later scan could not tell of earlier damage.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Loss {
    /// How much has been cut off the file's end.
    pub(super) cut_bytes: u64,
    /// The tree was migrated from a store that was damaged.
    pub(super) is_inherited: bool,
    /// The fingerprint of the damage that the session has been told of.
    pub(super) reported: u32,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Session {
    /// Each entry of the kinds that are replaced or removed, of which a session has few.
    pub(super) current: BTreeMap<Kind, BTreeMap<u64, Extent>>,
    /// The other kinds, which only grow.
    pub(super) runs: BTreeMap<Kind, Vec<Run>>,
}

/// Entries of one kind that lie near each other, with others between them.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Run {
    pub(super) lowest: u64,
    pub(super) highest: u64,
    pub(super) count: usize,
    pub(super) extent: Extent,
}

impl Stamp {
    pub(super) fn of(file: &File) -> io::Result<Self> {
        let found = file.metadata()?;
        Ok(Self {
            size: found.size(),
            inode: found.ino(),
            changed: (found.ctime(), found.ctime_nsec()),
        })
    }
}

impl Session {
    pub(super) fn current(&self, kind: Kind) -> impl Iterator<Item = (u64, Extent)> {
        self.current.get(&kind).into_iter().flatten().map(|(number, at)| (*number, *at))
    }

    pub(super) fn runs(&self, kind: Kind) -> &[Run] {
        self.runs.get(&kind).map_or(&[], Vec::as_slice)
    }

    pub(super) fn has_entries(&self) -> bool {
        !self.current.is_empty() || !self.runs.is_empty()
    }

    fn add(&mut self, Key { kind, number, .. }: Key, extent: Extent) {
        if !matches!(kind, Kind::Item | Kind::Turn | Kind::Content) {
            self.current.entry(kind).or_default().insert(number, extent);
            return;
        }
        let runs = self.runs.entry(kind).or_default();
        match runs.last_mut().filter(|run| extent.1 - run.extent.0 <= RUN_BYTES) {
            Some(run) => {
                run.lowest = run.lowest.min(number);
                run.highest = run.highest.max(number);
                run.count += 1;
                run.extent.1 = extent.1;
            }
            None => runs.push(Run { lowest: number, highest: number, count: 1, extent }),
        }
    }
}

impl Index {
    pub(super) fn add(&mut self, subject: Subject, extent: Extent) {
        match subject {
            Subject::Value(key) => self.sessions.entry(key.session).or_default().add(key, extent),
            Subject::Removal(key) => {
                let session = self.sessions.entry(key.session).or_default();
                session.current.get_mut(&key.kind).and_then(|entries| entries.remove(&key.number));
            }
            Subject::Commit => {}
        }
        self.length = extent.1;
    }

    pub(super) fn custody(&self) -> Option<&Custody> {
        self.commit.as_ref().map(|commit| &commit.custody)
    }

    pub(super) fn loss(&self) -> Option<Loss> {
        self.commit.as_ref()?.loss
    }

    /// Finds a session's only entry of this kind.
    pub(super) fn only(&self, session: SessionId, kind: Kind) -> Option<Extent> {
        Some(self.sessions.get(&session)?.current(kind).next()?.1)
    }

    pub(super) fn queued(&self) -> Vec<u64> {
        let queued = self.sessions.values().flat_map(|session| session.current(Kind::Queued));
        queued.map(|(number, _)| number).collect()
    }

    pub(super) fn has_entries(&self) -> bool {
        self.sessions.values().any(Session::has_entries)
    }
}
