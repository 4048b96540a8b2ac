//! A tree that is written bit by bit, and exists only once all of it is there.

use futures::TryStreamExt;
use outrigger_wire::limits;

use crate::backend::Verdict;
use crate::{Batch, Claim, Custody, Place, Store, StoreError};

/// A draft that is neither activated nor discarded is removed when its owner next opens the store.
pub struct Draft<'a> {
    store: &'a Store,
    claim: Claim,
    name: Option<String>,
    /// The entries that have not been written yet.
    pub batch: Batch,
}

impl Store {
    /// Begins a tree of a later generation than this store has known. It replaces an earlier
    /// draft, and the entries of a tree that was leaving, since that has evidently arrived.
    pub async fn draft(&self, claim: Claim) -> Result<Draft<'_>, StoreError> {
        let name = Some(format!("{}/{}", self.me, uuid::Uuid::new_v4()));
        let draft = name.clone();
        let root = claim.root;
        self.transact(root, Batch::default(), move |old| {
            let old = old.cloned().unwrap_or_default();
            let is_later = old.place != Place::Here && old.generation < claim.generation;
            let new = Custody { root, place: Place::Gone, draft: draft.clone(), ..old };
            is_later.then_some(Verdict::Clear(new))
        })
        .await?;
        Ok(Draft { store: self, claim, name, batch: Batch::default() })
    }

    /// Moves a tree to another store of the same owner. After a failure it can be repeated.
    pub async fn pass_to(&self, other: &Self, custody: &Custody) -> Result<(), StoreError> {
        let is_given_up = custody.place == Place::Leaving;
        let next = if is_given_up { custody.claim() } else { custody.claim().next() };
        if !other.has_had(next).await? {
            let mut draft = other.draft(next).await?;
            let sessions = self.tree(next.root).await?;
            let mut entries = std::pin::pin!(self.entries(&sessions));
            while let Some(entry) = entries.try_next().await? {
                draft.batch.entry(entry)?;
                draft.write_if_full().await?;
            }
            if !is_given_up {
                self.swap(custody.claim(), Place::Leaving, &other.me).await?;
            }
            draft.activate().await?;
        }
        self.remove(next).await
    }

    /// Returns whether the tree has been in this store, in this generation or a later one.
    pub async fn has_had(&self, claim: Claim) -> Result<bool, StoreError> {
        let found = self.find(claim.root).await?;
        Ok(found.is_some_and(|found| found.custody.generation >= claim.generation))
    }
}

impl Draft<'_> {
    pub async fn write_if_full(&mut self) -> Result<(), StoreError> {
        if self.batch.bytes() < limits::PAGE_BYTES {
            return Ok(());
        }
        self.write().await
    }

    pub async fn write(&mut self) -> Result<(), StoreError> {
        let name = self.name.clone();
        let batch = std::mem::take(&mut self.batch);
        let decide = move |old: Option<&Custody>| (old?.draft == name).then_some(Verdict::Keep);
        self.store.transact(self.claim.root, batch, decide).await
    }

    pub async fn activate(&mut self) -> Result<(), StoreError> {
        let name = self.name.clone();
        let held = self.store.held(self.claim);
        let decide = move |old: Option<&Custody>| match old? {
            old if old.is(&held) => Some(Verdict::Keep),
            old => (old.draft == name).then(|| Verdict::Set(held.clone())),
        };
        self.store.transact(self.claim.root, std::mem::take(&mut self.batch), decide).await
    }

    /// Removes the draft, unless it has been activated or replaced.
    pub async fn discard(self) -> Result<(), StoreError> {
        let Self { store, claim, name, .. } = self;
        let decide = move |old: Option<&Custody>| match old.filter(|old| old.draft == name) {
            Some(old) => Some(Verdict::Clear(Custody { draft: None, ..old.clone() })),
            None => Some(Verdict::Keep),
        };
        store.transact(claim.root, Batch::default(), decide).await
    }
}
