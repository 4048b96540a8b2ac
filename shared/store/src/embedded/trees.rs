//! All trees of a store: which has a session, one user of each at a time, and their indexes.
//! All of this blocks on the disk.

use std::collections::BTreeMap;
use std::fs::{self, TryLockError};
use std::ops::RangeInclusive;
use std::path::Path;

use outrigger_chat::Head;
use outrigger_wire::{Generation, MachineId, SessionId, chain};
use parking_lot::Mutex;
use prost::Message;

use super::folder::{Folder, Syncer};
use super::index::{Commit, Index};
use super::mend::stand_in_head;
use super::migration;
use super::saved::SavedIndexes;
use super::tree::{Tree, Writes, writes_of};
use crate::backend::{Page, Span, State, Transaction, Verdict};
use crate::batch::Kind;
use crate::{Claim, Custody, Place, StoreError};

/// How many indexes are in memory. Each tree has one place among them, which is also its lock.
const SLOTS: usize = 256;

pub(super) struct Trees {
    folder: Folder,
    saved: SavedIndexes,
    slots: Vec<Mutex<Option<Slot>>>,
    /// The root of each session.
    roots: Mutex<BTreeMap<SessionId, SessionId>>,
    me: MachineId,
}

struct Slot {
    root: SessionId,
    index: Index,
    saving: Saving,
}

/// When an index goes to sled.
#[derive(Clone, Copy, PartialEq)]
enum Saving {
    Done,
    OnEviction,
    /// Its session runs, and so would change it again at once.
    OnStop,
    Now,
}

impl Trees {
    pub(super) fn open(path: &Path, me: &str, sync: Syncer) -> Result<Self, StoreError> {
        fs::create_dir_all(path)?;
        let folder = Folder::open(path, sync)?;
        folder.roster.file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StoreError::failed("another process has it open"),
            TryLockError::Error(error) => error.into(),
        })?;
        let shared = folder.share()?;
        folder.sweep()?;
        let saved = migration::run(&folder)?;
        drop(shared);
        let slots = std::iter::repeat_with(Mutex::default).take(SLOTS).collect();
        let trees = Self { folder, saved, slots, roots: Mutex::default(), me: me.into() };
        for root in trees.folder.roots()? {
            trees.roots.lock().insert(root, root);
            if let Err(error) = trees.with(root, |tree, _| trees.register(tree)) {
                tracing::error!(session = %root, error = chain(&error), "its log cannot be used");
            }
        }
        Ok(trees)
    }

    /// Notes a tree's sessions, and removes what a crash has left of a draft.
    fn register(&self, tree: &mut Tree) -> Result<(), StoreError> {
        if let Some(drafted) = tree.index.custody().filter(|custody| custody.draft.is_some()) {
            tree.clear(Custody { draft: None, ..drafted.clone() })?;
        }
        let mut roots = self.roots.lock();
        roots.remove(&tree.root);
        for id in tree.index.sessions.keys() {
            roots.entry(*id).or_insert(tree.root);
        }
        Ok(())
    }

    /// A read that meets damage is tried again, once that has been mended.
    fn with<T>(
        &self,
        root: SessionId,
        work: impl Fn(&mut Tree, &mut Saving) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let mut slot = self.slots[(root.as_u128() % SLOTS as u128) as usize].lock();
        let _shared = self.folder.share()?;
        let (known, mut saving) = match slot.take() {
            Some(own) if own.root == root => (Some(own.index), own.saving),
            other => {
                if let Some(evicted) = other.filter(|slot| slot.saving != Saving::Done) {
                    self.saved.put(evicted.root, &evicted.index);
                }
                (self.saved.get(root), Saving::Done)
            }
        };
        let known = known.map(|index| Tree::indexed(&self.folder, root, index)).transpose()?;
        let attempt = known.flatten().map(|mut tree| (work(&mut tree, &mut saving), tree));
        let (outcome, tree) = match attempt {
            Some((Err(StoreError::Damaged), _)) | None => {
                let (mut tree, damage) = Tree::scanned(&self.folder, root)?;
                tree.settle()?;
                if let Some(damage) = damage {
                    tree.mend(&damage)?;
                }
                saving = Saving::Now;
                (work(&mut tree, &mut saving), tree)
            }
            Some(done) => done,
        };
        if matches!(outcome, Ok(_) | Err(StoreError::Refused(_))) {
            if saving == Saving::Now {
                self.saved.put(root, &tree.index);
                saving = Saving::Done;
            }
            *slot = Some(Slot { root, index: tree.index, saving });
        }
        outcome
    }

    /// A tree that is here belongs to this machine, even if the machine had another id when it was
    /// stored.
    fn custody(&self, tree: &Tree) -> Option<Custody> {
        let custody = tree.index.custody()?.clone();
        let is_here = custody.place == Place::Here;
        Some(if is_here { Custody { owner: self.me.clone(), ..custody } } else { custody })
    }

    fn root(&self, session: SessionId) -> Option<SessionId> {
        self.roots.lock().get(&session).copied()
    }

    pub(super) fn transact(&self, transaction: &Transaction) -> Result<(), StoreError> {
        let Transaction { root, ref decide, ref batch } = *transaction;
        let head = batch.head(root);
        self.with(root, |tree, saving| {
            let old = self.custody(tree);
            let verdict = decide(old.as_ref()).ok_or_else(|| StoreError::refused(old.as_ref()))?;
            let loss = tree.index.loss();
            // The writer loaded the session before it was mended, so its state is stale.
            if loss
                .zip(head.as_ref())
                .is_some_and(|(loss, head)| loss.reported != head.reported_damage)
            {
                return Err(StoreError::Damaged);
            }
            let (custody, when) = match verdict {
                Verdict::Keep => match old.filter(|_| !batch.is_empty()) {
                    Some(old) => (old, saving.after(head.as_ref())),
                    None => return Ok(()),
                },
                Verdict::Set(new) => (new, Saving::Now),
                Verdict::Clear(new) => {
                    *saving = Saving::Now;
                    return self.clear(tree, new);
                }
            };
            *saving = when;
            let custody = Custody { lease: None, ..custody };
            tree.write(
                Commit { custody, loss, ..Commit::default() },
                &self.claim(root, writes_of(batch)),
            )
        })
    }

    /// Leaves out the writes to sessions that another tree has.
    fn claim<'a>(&self, root: SessionId, mut writes: Writes<'a>) -> Writes<'a> {
        let mut roots = self.roots.lock();
        writes.retain(|(key, _)| *roots.entry(key.session).or_insert(root) == root);
        writes
    }

    fn clear(&self, tree: &mut Tree, custody: Custody) -> Result<(), StoreError> {
        let before = Vec::from_iter(tree.index.sessions.keys().copied());
        tree.clear(custody)?;
        let mut roots = self.roots.lock();
        for session in before.iter().filter(|id| !tree.index.sessions.contains_key(id)) {
            roots.remove(session);
        }
        Ok(())
    }

    pub(super) fn state(
        &self,
        session: SessionId,
        kinds: &[Kind],
    ) -> Result<Option<State>, StoreError> {
        let Some(root) = self.root(session) else { return Ok(None) };
        self.with(root, |tree, _| {
            let mut values = Vec::new();
            for (entries, &kind) in tree.index.sessions.get(&session).into_iter().cycle().zip(kinds)
            {
                for (_, at) in entries.current(kind) {
                    values.push((kind, tree.value(at)?));
                }
            }
            Ok(self.custody(tree).map(|custody| State { custody, values }))
        })
    }

    pub(super) fn page(&self, span: &Span) -> Result<Page, StoreError> {
        let Some(root) = self.root(span.session) else { return Ok(Page::default()) };
        self.with(root, |tree, _| tree.page(span))
    }

    /// A log that cannot be used is listed too, and hides no other.
    pub(super) fn heads(
        &self,
        mut ids: RangeInclusive<SessionId>,
        most: u16,
    ) -> Vec<(Custody, Vec<u8>)> {
        let mut heads = Vec::new();
        while heads.len() < most.into() && !ids.is_empty() {
            let next = self.roots.lock().range(ids.clone()).next().map(|(id, root)| (*id, *root));
            let Some((session, root)) = next else { break };
            heads.extend(match self.state(session, &[Kind::Head]) {
                Ok(state) => state
                    .filter(|state| state.custody.place != Place::Gone)
                    .and_then(|mut state| Some((state.custody, state.values.pop()?.1))),
                Err(error) => {
                    tracing::error!(%session, error = chain(&error), "its log cannot be used");
                    let custody = Custody::new(
                        Claim { root, generation: Generation::FIRST },
                        Place::Here,
                        &self.me,
                    );
                    Some((custody, stand_in_head(root, session).encode_to_vec()))
                }
            });
            let Some(later) = session.as_u128().checked_add(1) else { break };
            ids = SessionId::from_u128(later)..=*ids.end();
        }
        heads
    }
}

impl Saving {
    /// Returns the state after a commit. `head` is the root's head, if the commit wrote it.
    fn after(self, head: Option<&Head>) -> Self {
        match (self, head.map(Head::is_running)) {
            (_, Some(true)) | (Self::OnStop, None) => Self::OnStop,
            (Self::OnStop, Some(false)) | (Self::Now, _) => Self::Now,
            _ => Self::OnEviction,
        }
    }
}
