//! Reads and writes of one tree's log. All of this blocks on the disk.

use std::collections::BTreeMap;
use std::fs::File;

use outrigger_chat::Head;
use outrigger_wire::{Generation, SessionId, limits};
use prost::Message;

use super::entry::{Extent, Piece, Reader, Subject};
use super::folder::{Folder, LOGS, Writer, if_present};
use super::index::{Commit, Index, Run, Stamp};
use super::scan::{Damage, scan};
use crate::backend::{Page, Span};
use crate::batch::{Key, Kind};
use crate::{Batch, Custody, End, StoreError};

/// A record is repeated each time that its log has doubled, and grown by this much more.
const RECORD_DISTANCE: u64 = 4096;

pub(super) struct Tree<'a> {
    pub(super) folder: &'a Folder,
    pub(super) root: SessionId,
    pub(super) index: Index,
    file: Option<File>,
}

/// Changes to keys of this tree. `None` removes.
pub(super) type Writes<'a> = Vec<(Key, Option<&'a [u8]>)>;

pub(super) fn writes_of(batch: &Batch) -> Writes<'_> {
    batch.writes.iter().map(|(key, value)| (*key, value.as_deref())).collect()
}

/// Returns how many of these entries fit in a page, and whether that page is then full.
fn fit<'a>(entries: impl Iterator<Item = &'a Extent>, most: u16) -> (usize, bool) {
    let mut count = 0;
    let mut bytes = 0;
    let is_full = |count, bytes| count >= usize::from(most) || bytes >= limits::PAGE_BYTES;
    for entry in entries {
        if is_full(count, bytes) {
            break;
        }
        count += 1;
        bytes += entry.value_bytes();
    }
    (count, is_full(count, bytes))
}

impl<'a> Tree<'a> {
    /// Returns `None` if the file has changed since the index was made.
    pub(super) fn indexed(
        folder: &'a Folder,
        root: SessionId,
        index: Index,
    ) -> Result<Option<Self>, StoreError> {
        let Some(file) = if_present(File::open(folder.log(root)))? else { return Ok(None) };
        let is_current = Stamp::of(&file)? == index.stamp && folder.roster.has(root);
        Ok(is_current.then_some(Self { folder, root, index, file: Some(file) }))
    }

    /// Opens a tree by reading its whole log. This writes nothing.
    pub(super) fn scanned(
        folder: &'a Folder,
        root: SessionId,
    ) -> Result<(Self, Option<Damage>), StoreError> {
        let acknowledged = folder.roster.get(root)?;
        let file = if_present(File::open(folder.log(root)))?;
        let (index, damage) = scan(file.as_ref(), root, acknowledged)?;
        Ok((Self { folder, root, index, file }, damage))
    }

    /// A process that was killed may have left a whole write that is not on the disk yet. It must
    /// be, before anyone is shown it.
    pub(super) fn settle(&self) -> Result<(), StoreError> {
        let acknowledged = self.folder.roster.get(self.root)?.map(|line| line.length);
        if self.file.is_some() && acknowledged < Some(self.index.length) {
            self.folder.sync(&self.folder.log(self.root))?;
            self.folder.sync(&self.folder.path.join(LOGS))?;
            self.folder.acknowledge(&self.index);
            self.folder.sync_roster()?;
        }
        Ok(())
    }

    fn reader(&self, extent: Extent) -> Result<Reader<'_>, StoreError> {
        Ok(Reader::new(self.file.as_ref().ok_or(StoreError::Damaged)?, self.root, extent))
    }

    pub(super) fn value(&self, extent: Extent) -> Result<Vec<u8>, StoreError> {
        let mut reader = self.reader(extent)?;
        match reader.next()? {
            Some(Piece::Entry(_, found)) if found == extent => Ok(reader.value(extent)?.into()),
            _ => Err(StoreError::Damaged),
        }
    }

    pub(super) fn head(&self, session: SessionId) -> Result<Option<Head>, StoreError> {
        let head = self.index.only(session, Kind::Head).map(|at| self.value(at)).transpose()?;
        head.map(|bytes| Head::decode(&bytes[..]).map_err(StoreError::failed)).transpose()
    }

    /// Returns a run's entries with their numbers, in the order in which they were written.
    pub(super) fn entries_of(
        &self,
        session: SessionId,
        kind: Kind,
        run: &Run,
    ) -> Result<Vec<(u64, Extent)>, StoreError> {
        if run.count == 1 {
            return Ok(vec![(run.lowest, run.extent)]);
        }
        let mut reader = self.reader(run.extent)?;
        let mut entries = Vec::new();
        while let Some(piece) = reader.next()? {
            if let Piece::Entry(Subject::Value(key), extent) = piece
                && (key.session, key.kind) == (session, kind)
            {
                entries.push((key.number, extent));
            }
        }
        if entries.len() == run.count { Ok(entries) } else { Err(StoreError::Damaged) }
    }

    pub(super) fn page(&self, span: &Span) -> Result<Page, StoreError> {
        let Span { session: id, kind, ref numbers, from, most } = *span;
        let Some(session) = self.index.sessions.get(&id) else { return Ok(Page::default()) };
        // `rank` orders numbers in the span's direction, and is its own inverse.
        let rank = |number: u64| if from == End::Oldest { number } else { !number };
        let nearest = |run: &Run| rank(run.lowest).min(rank(run.highest));
        let is_wanted = |(number, _): &(u64, Extent)| numbers.contains(number);

        let current = session.current(kind).filter(is_wanted);
        let mut found = BTreeMap::from_iter(current.map(|(number, at)| (rank(number), at)));
        let overlaps = |run: &&Run| run.lowest < numbers.end && run.highest >= numbers.start;
        let mut runs = Vec::from_iter(session.runs(kind).iter().filter(overlaps));
        runs.sort_by_key(|run| nearest(run));
        let mut has_unread = false;
        for run in runs {
            let (_, is_full) = fit(found.range(..nearest(run)).map(|(_, extent)| extent), most);
            has_unread = is_full && numbers.contains(&rank(nearest(run)));
            if has_unread {
                break;
            }
            for (number, at) in self.entries_of(id, kind, run)?.into_iter().filter(is_wanted) {
                let known = found.entry(rank(number)).or_insert(at);
                *known = if known.0 < at.0 { at } else { *known };
            }
        }
        let (count, _) = fit(found.values(), most);
        let entries = found.iter().take(count).map(|(key, at)| Ok((rank(*key), self.value(*at)?)));
        let entries = entries.collect::<Result<_, StoreError>>()?;
        Ok(Page { entries, more: has_unread || found.len() > count })
    }

    /// Returns the records that are due to be written again, so that one bad block cannot take
    /// every copy.
    fn records_due(&self, writes: &Writes) -> Result<Vec<(Key, Vec<u8>)>, StoreError> {
        let mut due = Vec::new();
        for (head, _) in writes.iter().filter(|(key, _)| key.kind == Kind::Head) {
            let last = self.index.only(head.session, Kind::Record);
            if let Some(last) =
                last.filter(|extent| extent.1 * 2 + RECORD_DISTANCE < self.index.length)
            {
                due.push((Key { kind: Kind::Record, ..*head }, self.value(last)?));
            }
        }
        Ok(due)
    }

    pub(super) fn write(&mut self, commit: Commit, writes: &Writes) -> Result<(), StoreError> {
        let records = self.records_due(writes)?;
        let records = records.iter().map(|(key, value)| (*key, Some(&value[..])));
        let mut all = records.chain(writes.iter().copied());
        let fill = |out: &mut Writer| Ok(all.try_for_each(|(key, value)| out.put(key, value))?);
        if self.file.is_some() {
            return self.folder.append(&mut self.index, commit, fill);
        }
        let index = self.folder.replace(commit, fill)?;
        self.adopt(index)
    }

    /// Switches to a log that has just been written whole.
    fn adopt(&mut self, index: Index) -> Result<(), StoreError> {
        self.file = Some(File::open(self.folder.log(self.root))?);
        self.index = index;
        Ok(())
    }

    /// Removes every entry. A tree that has ever moved keeps its sessions' ids, to send callers on.
    pub(super) fn clear(&mut self, custody: Custody) -> Result<(), StoreError> {
        self.folder.remove_damaged(self.root)?;
        if custody.is_void() {
            self.file = None;
            self.index = Index::default();
            return Ok(self.folder.remove(self.root)?);
        }
        let has_moved = custody.generation > Generation::NONE;
        let mut kept = self.index.sessions.keys().filter(|_| has_moved);
        let index = self.folder.replace(Commit { custody, ..Commit::default() }, |out| {
            Ok(kept.try_for_each(|id| {
                out.put(Key { session: *id, kind: Kind::Record, number: 0 }, None)
            })?)
        })?;
        self.adopt(index)
    }

    /// Writes all that can be read to a new log, and keeps the old one beside it.
    pub(super) fn rewrite(&self) -> Result<(), StoreError> {
        let custody = self.index.custody().cloned().unwrap_or_default();
        self.folder.keep_damaged(self.root)?;
        let commit = Commit { custody, ..Commit::default() };
        self.folder.replace(commit, |out| {
            for (&session, entries) in &self.index.sessions {
                for kind in Kind::ALL {
                    let mut copy = |(number, at)| -> Result<(), StoreError> {
                        Ok(out.put(Key { session, kind, number }, Some(&self.value(at)?))?)
                    };
                    entries.current(kind).try_for_each(&mut copy)?;
                    for run in entries.runs(kind) {
                        self.entries_of(session, kind, run)?.into_iter().try_for_each(&mut copy)?;
                    }
                }
            }
            Ok(())
        })?;
        Ok(())
    }
}
