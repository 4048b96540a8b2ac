//! Who owns a tree, as one store knows it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// It outlives a tree that has ever moved: to send callers on, and to keep a stale copy out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Custody {
    pub root: Uuid,
    pub place: Place,
    /// A machine id. Empty once the tree has been deleted.
    pub owner: String,
    /// 0 for a tree that has never been here.
    pub generation: u64,
    /// Names the one draft that may write, while the tree is gone.
    pub(crate) draft: Option<String>,
    /// What is left of the owner's lease, by the database's clock.
    #[serde(skip)]
    pub lease: Option<Duration>,
}

/// Where a tree's entries are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Place {
    /// In this store, which its owner uses.
    Here,
    /// Its owner uses another store, and has not yet said that the entries have come. They are kept.
    Leaving,
    #[default]
    Gone,
}

/// An owner's right to write to a tree. It ends when the generation rises.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    pub root: Uuid,
    pub generation: u64,
}

impl Custody {
    pub(crate) fn new(claim: Claim, place: Place, owner: &str) -> Self {
        let Claim { root, generation } = claim;
        Self { root, place, owner: owner.into(), generation, draft: None, lease: None }
    }

    pub fn claim(&self) -> Claim {
        Claim { root: self.root, generation: self.generation }
    }

    /// Whether that machine owns the tree, and does so in this store.
    pub fn is_held_by(&self, machine_id: &str) -> bool {
        self.place == Place::Here && self.owner == machine_id
    }

    /// Whether the two agree, whatever their leases and drafts.
    pub(crate) fn is(&self, other: &Self) -> bool {
        (self.place, &self.owner, self.generation) == (other.place, &other.owner, other.generation)
    }

    /// It says no more than having none would.
    pub(crate) fn is_void(&self) -> bool {
        self.generation == 0 && self.draft.is_none()
    }
}

impl Claim {
    /// That of the tree's next owner.
    pub fn next(self) -> Self {
        Self { generation: self.generation + 1, ..self }
    }
}
