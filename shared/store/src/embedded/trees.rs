//! Trees, read from the table and made into writes to it. All of this blocks on the disk.

use std::ops::RangeInclusive;

use outrigger_wire::limits;
use uuid::Uuid;

use super::keys;
use super::table::{Table, Writes};
use crate::backend::{Page, Span, State, Transaction, Verdict};
use crate::batch::{Key, Kind};
use crate::{Custody, End, Place, StoreError};

/// How many keys one write removes.
pub(super) const PURGE_KEYS: usize = 1024;

pub(super) struct Trees {
    pub(super) table: Table,
    pub(super) me: String,
}

fn custody_write(custody: &Custody) -> Result<(Vec<u8>, Option<Vec<u8>>), StoreError> {
    Ok((
        keys::custody(custody.root),
        Some(serde_json::to_vec(custody).map_err(StoreError::failed)?),
    ))
}

impl Trees {
    /// What is here is this machine's, even if it had another id when it was stored.
    pub(super) fn decode(&self, stored: &[u8]) -> Result<Custody, StoreError> {
        let custody: Custody = serde_json::from_slice(stored).map_err(StoreError::failed)?;
        let is_here = custody.place == Place::Here;
        Ok(if is_here { Custody { owner: self.me.clone(), ..custody } } else { custody })
    }

    fn custody(&self, root: Uuid) -> Result<Option<Custody>, StoreError> {
        self.table.get(&keys::custody(root))?.map(|stored| self.decode(&stored)).transpose()
    }

    fn root(&self, session: Uuid) -> Result<Option<Uuid>, StoreError> {
        let root = self.table.get(&keys::index(session))?;
        root.map(|root| Uuid::from_slice(&root).map_err(StoreError::failed)).transpose()
    }

    /// Also gives the custody under which the tree is to be purged, if it is.
    pub(super) fn plan(
        &self,
        transaction: Transaction,
    ) -> Result<(Writes, Option<Custody>), StoreError> {
        let Transaction { root, decide, batch } = transaction;
        let old = self.custody(root)?;
        let (new, cleared) =
            match decide(old.as_ref()).ok_or_else(|| StoreError::refused(old.as_ref()))? {
                Verdict::Keep => (None, None),
                Verdict::Set(new) => (Some(new), None),
                Verdict::Clear(new) => (Some(new.clone()), Some(new)),
            };
        let mut writes = Writes::from_iter(new.as_ref().map(custody_write).transpose()?);
        for session in batch.recorded() {
            if self.root(session)?.is_none() {
                writes.insert(keys::index(session), Some(root.into()));
            }
        }
        writes.extend(batch.writes.into_iter().map(|(key, value)| (keys::entry(root, key), value)));
        Ok((writes, cleared))
    }

    /// Writes that remove some of what is left of a tree. Empty once nothing is, or once its
    /// custody has changed.
    pub(super) fn purge(&self, cleared: &Custody) -> Result<Writes, StoreError> {
        let (root, mut writes) = (cleared.root, Writes::new());
        if self.custody(root)?.as_ref() != Some(cleared) {
            return Ok(writes);
        }
        for key in self.table.keys(keys::tree(root)).take(PURGE_KEYS) {
            let key = key?;
            let session = keys::session_of(&key);
            if cleared.generation == 0 && self.root(session)? == Some(root) {
                writes.insert(keys::index(session), None);
            }
            writes.insert(key, None);
        }
        if writes.is_empty() && cleared.is_void() {
            writes.insert(keys::custody(root), None);
        }
        Ok(writes)
    }

    /// Removes what a crash left of a draft or a removal.
    pub(super) fn sweep(&self) -> Result<(), StoreError> {
        for stored in self.table.scan(keys::custodies()) {
            let mut custody = self.decode(&stored?.1)?;
            if custody.draft.take().is_some() {
                self.table.apply([custody_write(&custody)?].into())?;
            }
            while custody.place == Place::Gone
                && let writes = self.purge(&custody)?
                && !writes.is_empty()
            {
                self.table.apply(writes)?;
            }
        }
        Ok(())
    }

    pub(super) fn state(&self, session: Uuid, kinds: &[Kind]) -> Result<Option<State>, StoreError> {
        let Some(root) = self.root(session)? else { return Ok(None) };
        let mut values = Vec::new();
        for &kind in kinds {
            for entry in self.table.scan(keys::entries(root, session, kind, 0..u64::MAX)) {
                values.push((kind, entry?.1));
            }
        }
        Ok(self.custody(root)?.map(|custody| State { custody, values }))
    }

    pub(super) fn page(&self, span: Span) -> Result<Page, StoreError> {
        let (Span { session, kind, mut numbers, from, most }, mut page) = (span, Page::default());
        let Some(root) = self.root(session)? else { return Ok(page) };
        let mut bytes = 0;
        loop {
            let mut rest = self.table.keys(keys::entries(root, session, kind, numbers.clone()));
            let next = if from == End::Oldest { rest.next() } else { rest.next_back() };
            let Some(key) = next.transpose()? else { return Ok(page) };
            if bytes >= limits::PAGE_BYTES || page.entries.len() >= most.into() {
                return Ok(Page { more: true, ..page });
            }
            let (number, value) =
                (keys::number_of(&key), self.table.get(&key)?.unwrap_or_default());
            numbers =
                if from == End::Oldest { number + 1..numbers.end } else { numbers.start..number };
            bytes += value.len();
            page.entries.push((number, value));
        }
    }

    pub(super) fn heads(
        &self,
        ids: RangeInclusive<Uuid>,
        most: u16,
    ) -> Result<Vec<(Custody, Vec<u8>)>, StoreError> {
        let head = |key: Result<Vec<u8>, StoreError>| {
            let session = keys::indexed(&key?);
            let custody = self.root(session)?.map(|root| self.custody(root)).transpose()?.flatten();
            let Some(custody) = custody.filter(|it| it.place != Place::Gone) else {
                return Ok(None);
            };
            let key = keys::entry(custody.root, Key { session, kind: Kind::Head, number: 0 });
            Ok(self.table.get(&key)?.map(|head| (custody, head)))
        };
        let heads = self.table.keys(keys::indexes(ids)).filter_map(|key| head(key).transpose());
        heads.take(most.into()).collect()
    }
}
