//! Writes, each of which is conditional on its tree's custody.

use std::time::Duration;

use outrigger_wire::{Generation, MachineId, SessionId};

use crate::backend::{Transaction, Verdict};
use crate::{Batch, Claim, Custody, Place, Store, StoreError};

impl Store {
    pub(crate) async fn transact(
        &self,
        root: SessionId,
        batch: Batch,
        decide: impl Fn(Option<&Custody>) -> Option<Verdict> + Send + Sync + 'static,
    ) -> Result<(), StoreError> {
        let head = batch.head(root);
        self.backend.transact(Transaction { root, decide: Box::new(decide), batch }).await?;
        if let Some(head) = head {
            self.activity.replace(root, &head);
        }
        Ok(())
    }

    pub(crate) fn held(&self, claim: Claim) -> Custody {
        Custody::new(claim, Place::Here, &self.me)
    }

    /// Makes a tree, in its first generation.
    pub async fn create(&self, root: SessionId, batch: Batch) -> Result<(), StoreError> {
        let new = self.held(Claim { root, generation: Generation::FIRST });
        let decide = move |old: Option<&Custody>| {
            old.is_none_or(|old| old.is(&new)).then(|| Verdict::Set(new.clone()))
        };
        self.transact(root, batch, decide).await
    }

    pub async fn commit(&self, claim: Claim, batch: Batch) -> Result<(), StoreError> {
        let held = self.held(claim);
        self.transact(claim.root, batch, move |old| old?.is(&held).then_some(Verdict::Keep)).await
    }

    /// Keeps other owners from seizing the tree for this long from now. `None` releases the lease.
    pub async fn lease(&self, claim: Claim, lease: Option<Duration>) -> Result<(), StoreError> {
        let held = Custody { lease, ..self.held(claim) };
        let decide =
            move |old: Option<&Custody>| old?.is(&held).then(|| Verdict::Set(held.clone()));
        self.transact(claim.root, Batch::default(), decide).await
    }

    /// Hands a tree of ours to another owner. `place` is `Here` if it shares this store, else
    /// `Leaving`.
    pub async fn swap(&self, claim: Claim, place: Place, to: &MachineId) -> Result<(), StoreError> {
        let held = self.held(claim);
        let new = Custody::new(claim.next(), place, to);
        self.replace(new, move |old| old.is(&held)).await
    }

    /// Takes a tree from another owner of this store, unless that has a lease.
    pub async fn seize(&self, claim: Claim) -> Result<(), StoreError> {
        let is_free = move |old: &Custody| {
            old.place == Place::Here && old.claim() == claim && old.lease.is_none()
        };
        self.replace(self.held(claim.next()), is_free).await
    }

    async fn replace(
        &self,
        new: Custody,
        may: impl Fn(&Custody) -> bool + Send + Sync + 'static,
    ) -> Result<(), StoreError> {
        self.transact(new.root, Batch::default(), move |old| match old? {
            old if old.is(&new) => Some(Verdict::Keep),
            old => may(old).then(|| Verdict::Set(new.clone())),
        })
        .await
    }

    /// Removes the entries of a tree of ours, or of one that is leaving.
    pub async fn remove(&self, claim: Claim) -> Result<(), StoreError> {
        let me = self.me.clone();
        // No other store has a copy of a tree in its first generation.
        let generation =
            if claim.generation > Generation::FIRST { claim.generation } else { Generation::NONE };
        let deleted =
            Custody::new(Claim { generation, ..claim }, Place::Gone, &MachineId::default());
        self.transact(claim.root, Batch::default(), move |old| match old {
            None => Some(Verdict::Keep),
            Some(old) if old.claim() != claim => None,
            Some(old) => match old.place {
                Place::Gone => Some(Verdict::Keep),
                Place::Leaving => {
                    Some(Verdict::Clear(Custody { place: Place::Gone, ..old.clone() }))
                }
                Place::Here => (old.owner == me).then(|| Verdict::Clear(deleted.clone())),
            },
        })
        .await?;
        self.activity.remove(claim.root);
        Ok(())
    }
}
