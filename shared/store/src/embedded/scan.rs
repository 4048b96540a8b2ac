//! Reading a whole log: its index, what is damaged, and whether its last write was torn.
//!
//! Each write is synced before the next begins, so only the last can be torn, and only if the roster
//! does not have it. Any other hole is damage, and the entries around it stand.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;

use outrigger_wire::{Generation, MachineId, SessionId, limits};

use super::entry::{Extent, Piece, Reader, Subject};
use super::index::{Commit, Index, Loss, Stamp};
use super::roster::Acknowledged;
use crate::batch::{Key, Kind};
use crate::{Claim, Custody, Place, StoreError};

/// What a log lacks of all that was acknowledged.
#[derive(Default)]
pub(super) struct Damage {
    pub(super) holes: Vec<(Option<Subject>, Extent)>,
    /// The loss so far, including all that earlier damage has cut off.
    pub(super) loss: Loss,
    /// How much was cut off since the last write.
    pub(super) newly_cut: u64,
    /// Where the last commit that can be read ends.
    pub(super) committed: u64,
    /// The items that are missing before each session's last.
    pub(super) gaps: BTreeMap<SessionId, Vec<Range<u64>>>,
    pub(super) lost_inputs: usize,
}

#[derive(Default)]
struct Scan {
    index: Index,
    damage: Damage,
    next_items: BTreeMap<SessionId, u64>,
    /// The key that would follow, if the last entry was a full page of content.
    next_page: Option<Key>,
}

impl Damage {
    /// Returns a number that is the same for the same damage, and is never 0.
    pub(super) fn fingerprint(&self) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&self.loss.cut_bytes.to_be_bytes());
        for (_, hole) in &self.holes {
            hasher.update(&hole.0.to_be_bytes());
        }
        hasher.finalize().max(1)
    }
}

impl Scan {
    fn take(&mut self, piece: Piece, reader: &mut Reader) -> Result<(), StoreError> {
        let next_page = self.next_page.take();
        let (subject, extent) = match piece {
            Piece::Entry(subject, extent) => (subject, extent),
            Piece::Hole(subject, extent) => {
                self.damage.holes.push((subject.or(next_page.map(Subject::Value)), extent));
                self.index.length = extent.1;
                return Ok(());
            }
        };
        self.index.add(subject, extent);
        match subject {
            Subject::Value(Key { session, kind: Kind::Item, number }) => {
                let next = self.next_items.entry(session).or_default();
                if number > *next {
                    self.damage.gaps.entry(session).or_default().push(*next..number);
                }
                *next = number.saturating_add(1).max(*next);
            }
            Subject::Value(key @ Key { kind: Kind::Content, number, .. }) => {
                let is_full = extent.value_bytes() == limits::PAGE_BYTES;
                self.next_page = is_full.then_some(Key { number: number.wrapping_add(1), ..key });
            }
            Subject::Commit => {
                let commit = serde_json::from_slice(reader.value(extent)?);
                self.commit(commit.map_err(StoreError::failed)?, extent);
            }
            _ => {}
        }
        Ok(())
    }

    fn commit(&mut self, commit: Commit, extent: Extent) {
        if !self.damage.holes.is_empty() {
            let sessions = self.index.sessions.values_mut();
            for queued in sessions.filter_map(|session| session.current.get_mut(&Kind::Queued)) {
                queued.retain(|number, _| commit.queued.contains(number));
            }
            let lost = commit.queued.len().saturating_sub(self.index.queued().len());
            self.damage.lost_inputs = self.damage.lost_inputs.max(lost);
        }
        self.index.commit = Some(commit);
        self.damage.committed = extent.1;
    }

    fn read(&mut self, file: &File, root: SessionId, acknowledged: u64) -> Result<(), StoreError> {
        self.index.stamp = Stamp::of(file)?;
        let mut reader = Reader::new(file, root, Extent(0, self.index.stamp.size));
        let mut write = Vec::new();
        let mut has_ended = false;
        while let Some(piece) = reader.next()? {
            let (Piece::Entry(_, extent) | Piece::Hole(_, extent)) = piece;
            if has_ended && matches!(piece, Piece::Entry(..)) {
                write.drain(..).try_for_each(|piece| self.take(piece, &mut reader))?;
                has_ended = false;
            }
            let is_commit = matches!(piece, Piece::Entry(Subject::Commit, _));
            write.push(piece);
            // A log gets its name only once its first write is on the disk.
            let was_synced = extent.0 < acknowledged || self.index.commit.is_none();
            if was_synced
                || (is_commit && write.iter().all(|piece| matches!(piece, Piece::Entry(..))))
            {
                write.drain(..).try_for_each(|piece| self.take(piece, &mut reader))?;
            }
            has_ended = !write.is_empty() && (has_ended || is_commit);
        }
        Ok(())
    }
}

/// Guesses the custody of a log whose last commit is lost, and that the roster lacks too.
fn likeliest_custody(index: &Index, root: SessionId) -> Custody {
    match index.custody() {
        Some(known) if known.place != Place::Gone || !index.has_entries() => known.clone(),
        known => {
            let generation = known.map_or(Generation::NONE, |known| known.generation).next();
            Custody::new(Claim { root, generation }, Place::Here, &MachineId::default())
        }
    }
}

/// Scans a log. If the roster has no line for it, the whole file counts as acknowledged.
pub(super) fn scan(
    file: Option<&File>,
    root: SessionId,
    acknowledged: Option<Acknowledged>,
) -> Result<(Index, Option<Damage>), StoreError> {
    let mut scan = Scan::default();
    let length = acknowledged.as_ref().map(|line| line.length);
    if let Some(file) = file {
        scan.read(file, root, length.unwrap_or(u64::MAX))?;
    }
    let Scan { mut index, mut damage, .. } = scan;
    let is_cut_short = index.length > damage.committed || (file.is_some() && index.length == 0);
    damage.newly_cut = match length {
        Some(length @ 1..) => length.saturating_sub(index.stamp.size),
        _ => is_cut_short.into(),
    };
    damage.loss = index.loss().unwrap_or_default();
    damage.loss.cut_bytes += damage.newly_cut;
    if damage.holes.is_empty() && damage.loss.cut_bytes == 0 && !damage.loss.is_inherited {
        return Ok((index, None));
    }
    if is_cut_short || damage.newly_cut > 0 {
        let later =
            acknowledged.filter(|line| line.length > damage.committed).map(|line| line.custody);
        let custody = later.unwrap_or_else(|| likeliest_custody(&index, root));
        index.commit.get_or_insert_default().custody = custody;
    }
    Ok((index, Some(damage)))
}
