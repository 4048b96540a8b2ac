//! `log.json` in a session's store: its checkpoints, and what a copy has exchanged with its origin.

use std::io::ErrorKind;

use outrigger_wire::Code;
use serde::{Deserialize, Serialize};

use crate::object::ObjectId;
use crate::store::Store;
use crate::{Failure, Result};

const FILE: &str = "log.json";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Log {
    format: u32,
    /// The newest snapshot whose changes both a copy and its origin have.
    pub(super) base: Option<ObjectId>,
    /// The commit that the origin had checked out when the copy was made.
    pub(super) origin_head: Option<ObjectId>,
    /// The commits that have been pulled as branches, the latest last.
    pub(super) pulled_heads: Vec<ObjectId>,
    pub(super) checkpoints: Vec<Checkpoint>,
}

/// The folder before and after a turn, or an undo.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    pub(super) turn: u32,
    pub(super) cause: Cause,
    pub(super) before: ObjectId,
    /// This is `None` until it has ended.
    pub(super) after: Option<ObjectId>,
    /// The files and folders that file tools wrote.
    pub(super) written: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Cause {
    Turn,
    Undo,
    Redo,
}

impl Checkpoint {
    pub(super) fn new(turn: u32, cause: Cause, before: ObjectId) -> Self {
        Self { turn, cause, before, after: None, written: Vec::new() }
    }

    pub(super) fn may_have_changes(&self) -> bool {
        self.after != Some(self.before)
    }
}

impl Log {
    pub(super) fn empty() -> Self {
        Self {
            format: FORMAT,
            base: None,
            origin_head: None,
            pulled_heads: Vec::new(),
            checkpoints: Vec::new(),
        }
    }

    pub(super) fn parse(json: &[u8]) -> Result<Self> {
        let message = "The session's checkpoints are damaged, or of a newer version.";
        let log: Self = serde_json::from_slice(json)
            .map_err(|error| Failure::new(Code::DataLoss, message).noting(error.to_string()))?;
        if log.format == FORMAT { Ok(log) } else { Err(Failure::new(Code::Unsupported, message)) }
    }

    pub(super) fn read(store: &Store) -> Result<Self> {
        match std::fs::read(store.path(FILE)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::empty()),
            read => Self::parse(&read?),
        }
    }

    pub(super) fn to_json(&self) -> Result<String> {
        Ok(serde_json::to_string(self).map_err(std::io::Error::from)?)
    }

    pub(super) fn write(&self, store: &Store) -> Result<()> {
        Ok(outrigger_transport::files::replace(&store.path(FILE), self.to_json()?)?)
    }

    /// Returns the place of a turn's own checkpoint.
    pub(super) fn find_turn(&self, turn: u32) -> Result<usize> {
        let is_it = |found: &Checkpoint| found.turn == turn && found.cause == Cause::Turn;
        self.checkpoints.iter().rposition(is_it).ok_or_else(|| {
            let last = self.checkpoints.iter().map(|found| found.turn).max();
            let hint =
                last.map(|last| format!(" The last that has one is {last}.")).unwrap_or_default();
            Failure::new(Code::NotFound, format!("Turn {turn} has no checkpoint.{hint}"))
        })
    }

    /// Every snapshot that it names.
    pub(super) fn snapshots(&self) -> impl Iterator<Item = ObjectId> {
        let of_turns =
            self.checkpoints.iter().flat_map(|found| found.after.into_iter().chain([found.before]));
        of_turns.chain(self.base)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_of_format_1_is_read_whole_and_a_later_format_is_refused() {
        let stored = include_str!("../../../../tests/fixtures/checkpoint-log-1.json").trim_end();
        let log = Log::parse(stored.as_bytes()).unwrap();
        assert_eq!(log.to_json().unwrap(), stored);
        assert!(Log::parse(stored.replace(r#""format":1"#, r#""format":2"#).as_bytes()).is_err());
    }
}
