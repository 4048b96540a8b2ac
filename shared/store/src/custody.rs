//! Who owns a tree, as one store knows it.

use std::time::Duration;

use outrigger_wire::{Generation, MachineId, SessionId};
use serde::{Deserialize, Serialize};

/// Records who owns a tree. If the tree has ever moved this outlives it, to redirect callers and to
/// keep a stale copy out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Custody {
    pub root: SessionId,
    pub place: Place,
    /// This is empty once the tree has been deleted.
    pub owner: MachineId,
    /// This is [`Generation::NONE`] for a tree that has never been here.
    pub generation: Generation,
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
    /// The entries are in this store, which the tree's owner uses.
    Here,
    /// The new owner uses another store. The entries are kept until it confirms that it has them.
    Leaving,
    #[default]
    Gone,
}

/// An owner's right to write to a tree. It ends when the generation rises.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    pub root: SessionId,
    pub generation: Generation,
}

impl Custody {
    pub(crate) fn new(claim: Claim, place: Place, owner: &MachineId) -> Self {
        let Claim { root, generation } = claim;
        Self { root, place, owner: owner.clone(), generation, draft: None, lease: None }
    }

    pub fn claim(&self) -> Claim {
        Claim { root: self.root, generation: self.generation }
    }

    /// Returns whether that machine owns the tree, and does so in this store.
    pub fn is_held_by(&self, machine_id: &MachineId) -> bool {
        self.place == Place::Here && self.owner == *machine_id
    }

    /// Returns the owner, unless the tree has been deleted.
    pub fn known_owner(&self) -> Option<&MachineId> {
        (!self.owner.0.is_empty()).then_some(&self.owner)
    }

    /// Returns whether the two are equal apart from their leases and drafts.
    pub(crate) fn is(&self, other: &Self) -> bool {
        (self.place, &self.owner, self.generation) == (other.place, &other.owner, other.generation)
    }

    /// Returns whether this is equivalent to having no custody at all.
    pub(crate) fn is_void(&self) -> bool {
        self.generation == Generation::NONE && self.draft.is_none()
    }
}

impl Claim {
    /// Returns the claim of the tree's next owner.
    pub fn next(self) -> Self {
        Self { generation: self.generation.next(), ..self }
    }
}
