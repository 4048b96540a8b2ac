//! Merges changes into a snapshot of a folder, three ways, with `git merge-tree`.

use std::collections::{BTreeSet, HashSet};

use outrigger_wire::v1::MergeResult;

use crate::Result;
use crate::checkout::{Target, check_paths, checkout};
use crate::git::records;
use crate::object::{self, Blob, Change, ObjectId};
use crate::private::PrivatePaths;
use crate::snapshot::Snapshot;
use crate::store::{NewCommit, Store};

/// Two lines of work that began at `base`.
pub(crate) struct Sides<'a> {
    pub(crate) base: ObjectId,
    /// The folder as it is.
    pub(crate) ours: &'a Snapshot,
    /// What to bring into it, as changes to `base`.
    pub(crate) theirs: &'a [Change],
    /// What is private on their side.
    pub(crate) private: &'a PrivatePaths,
    /// What conflict markers call the two.
    pub(crate) labels: [&'a str; 2],
}

#[derive(Default)]
pub(crate) struct Merged {
    /// What to change in the folder. A text with a conflict gets markers.
    pub(crate) changes: Vec<Change>,
    pub(crate) conflicts: BTreeSet<Vec<u8>>,
    pub(crate) private: PrivatePaths,
}

impl Store {
    pub(crate) fn merge(&self, sides: Sides) -> Result<Merged> {
        let Sides { base, ours, theirs, private, labels } = sides;
        check_paths(theirs)?;
        let unconflicted =
            |changes| Merged { changes, conflicts: BTreeSet::new(), private: private.clone() };
        let our_private = &ours.private;
        let ours = if theirs.is_empty() { Vec::new() } else { self.changes(base, ours)? };
        let our_paths = HashSet::<_>::from_iter(ours.iter().map(|change| &change.path));
        if !theirs.iter().any(|change| our_paths.contains(&change.path)) {
            return Ok(unconflicted(theirs.into()));
        }

        let _lock = self.lock("merge")?;
        let side = |changes, branch| NewCommit {
            start: Some(base),
            changes,
            message: "",
            branch: Some(branch),
        };
        let [our_commit, _] = self.commit([side(&ours, labels[0]), side(theirs, labels[1])])?;
        let args = ["merge-tree", "--write-tree", "-z", "--no-messages", labels[0], labels[1]];
        let (output, _) = self.git.start(&args, Some(""))?.output_or_status_1()?;
        let mut fields = records(&output, 0);
        let tree = ObjectId::parse(fields.next().unwrap_or_default())?;
        let mut merged = unconflicted(self.git.changes(our_commit, tree)?);
        let rewritten =
            HashSet::<_>::from_iter(merged.changes.iter().map(|change| change.path.clone()));
        for (blob, stage, path) in fields.filter_map(parse_conflict) {
            merged.conflicts.insert(path.into());
            // A binary file or a link can have no markers, so their version is put beside ours.
            if stage == b'3' && !rewritten.contains(path) {
                let beside = [path, b"~", labels[1].as_bytes()].concat();
                if private.covers(path) || our_private.covers(path) {
                    merged.private.0.insert(beside.clone());
                }
                merged.changes.push(Change { path: beside, old: None, new: Some(blob) });
            }
        }
        Ok(merged)
    }
}

/// Reads `MODE ID STAGE`, a tab and a path.
fn parse_conflict(record: &[u8]) -> Option<(Blob, u8, &[u8])> {
    let (head, path) = record.split_at_checked(record.iter().position(|byte| *byte == b'\t')?)?;
    let mut words = str::from_utf8(head).ok()?.split(' ');
    let mode = u32::from_str_radix(words.next()?, 8).ok()?;
    let id = ObjectId::parse(words.next()?.as_bytes()).ok()?;
    Some((Blob { mode, id }, words.next()?.bytes().next()?, &path[1..]))
}

impl Merged {
    pub(crate) fn may_apply(&self, leave_markers: bool) -> bool {
        leave_markers || self.conflicts.is_empty()
    }

    pub(crate) fn result(&self, applied: bool) -> MergeResult {
        let files = object::list(self.changes.iter().map(|change| &change.path));
        MergeResult { applied, files, conflicts: object::list(&self.conflicts) }
    }

    /// Changes the folder. If a file is in the way it changes nothing, and that is a conflict too.
    pub(crate) fn apply(mut self, target: Target) -> Result<MergeResult> {
        let obstacles = checkout(target, &self.changes, &self.private)?;
        let applied = obstacles.is_empty();
        self.conflicts.extend(obstacles);
        Ok(self.result(applied))
    }
}
