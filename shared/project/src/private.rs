//! The files and folders that only their owner may use. Git's modes cannot say this, so a snapshot
//! lists them, and they are made so again wherever they are written.

use std::collections::BTreeSet;

use rustix::fs::{Mode, Stat};

use crate::object::ancestors;

/// Each path stands for all that is below it.
#[derive(Clone, Default)]
pub(crate) struct PrivatePaths(pub(crate) BTreeSet<Vec<u8>>);

pub(crate) fn is_private(stat: &Stat) -> bool {
    !Mode::from_raw_mode(stat.st_mode).intersects(Mode::RWXG | Mode::RWXO)
}

impl PrivatePaths {
    pub(crate) fn covers(&self, path: &[u8]) -> bool {
        !self.0.is_empty() && ancestors(path).any(|above| self.0.contains(above))
    }

    /// The most that a new file or folder may permit.
    pub(crate) fn mask(&self, path: &[u8]) -> Mode {
        if self.covers(path) { Mode::RWXU } else { Mode::RWXU | Mode::RWXG | Mode::RWXO }
    }
}
