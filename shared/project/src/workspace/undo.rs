//! Takes back what changed during a turn, and keeps what has changed since.

use outrigger_wire::Code;
use outrigger_wire::v1::{UndoRequest, UndoResponse};

use super::Workspace;
use super::log::{Cause, Checkpoint, Log};
use crate::merge::{Merged, Sides};
use crate::object::{self, Change, is_within};
use crate::snapshot::{SkipList, Snapshot};
use crate::{Failure, Result};

impl Workspace {
    pub fn undo(&self, request: &UndoRequest) -> Result<UndoResponse> {
        let (mut log, _lock) = self.open_log()?;
        let _writing = (!self.is_copy).then(|| self.project_store.lock("checkout")).transpose()?;
        let now = self.snapshot()?;
        // No turn is running, so a crash has left this one open.
        if let Some(open) = log.checkpoints.last_mut().filter(|last| last.after.is_none()) {
            open.after = Some(now.commit);
        }
        let place = match request.turn {
            0 => self.last_with_changes(&log)?,
            turn => log.find_turn(turn)?,
        };
        let number = place as u32 + 1;
        if ![0, number].contains(&request.expected_checkpoint) {
            let message = "The session has changed its files again. Nothing was taken back.";
            return Err(Failure::new(Code::Conflict, message));
        }

        let checkpoint = log.checkpoints[place].clone();
        let (merged, skipped) = self.reversal(&checkpoint, &now)?;
        let may_be_users = |path: &&Vec<u8>| {
            !self.is_copy
                && checkpoint.cause == Cause::Turn
                && !checkpoint.written.iter().any(|written| is_within(path, written.as_bytes()))
        };
        let redo = checkpoint.cause == Cause::Undo;
        let mut response = UndoResponse {
            checkpoint: number,
            turn: checkpoint.turn,
            redo,
            result: Some(merged.result(false)),
            unexplained: object::list(
                merged.changes.iter().map(|change| &change.path).filter(may_be_users),
            ),
            skipped: Some(skipped.to_wire()),
        };
        if request.validate_only || !merged.may_apply(request.leave_markers) {
            return Ok(response);
        }

        // It is on record before any file changes, so even one that is cut short can be undone.
        let cause = if redo { Cause::Redo } else { Cause::Undo };
        log.checkpoints.push(Checkpoint::new(checkpoint.turn, cause, now.commit));
        log.write(&self.store)?;
        let applied = merged.apply(self.target());
        let closed = self.snapshot().and_then(|after| {
            if let Some(own) = log.checkpoints.last_mut() {
                own.after = Some(after.commit);
            }
            log.write(&self.store)
        });
        response.result = Some(applied?);
        // The files have changed, and the next checkpoint closes this one.
        if let Err(failure) = closed {
            outrigger_wire::Error::from(failure).log();
        }
        Ok(response)
    }

    /// Merges the reverse of a checkpoint's changes into the folder as it is `now`.
    fn reversal(&self, checkpoint: &Checkpoint, now: &Snapshot) -> Result<(Merged, SkipList)> {
        let (changes, Snapshot { skipped, private, .. }) = self.changes_during(checkpoint)?;
        let theirs = Vec::from_iter(changes.into_iter().map(Change::reversed));
        let base = checkpoint.after.unwrap_or(now.commit);
        let sides = Sides {
            base,
            ours: now,
            theirs: &theirs,
            private: &private,
            labels: ["current", "undone"],
        };
        Ok((self.store.merge(sides)?, skipped))
    }

    /// Takes back and forgets every turn after `last_turn`. What was pushed meanwhile stays, since
    /// a pull would otherwise remove it from the user's folder. The log must be locked.
    pub(super) fn rewind(&self, mut log: Log, last_turn: u32) -> Result<()> {
        let is_kept = |found: &&Checkpoint| found.cause != Cause::Turn || found.turn <= last_turn;
        let kept = log.checkpoints.iter().take_while(is_kept).count();
        let later = log.checkpoints.split_off(kept);
        for checkpoint in later.iter().rev().filter(|found| found.may_have_changes()) {
            let (merged, _) = self.reversal(checkpoint, &self.snapshot()?)?;
            if !merged.may_apply(false) {
                let message = format!(
                    "What turn {} changed has been changed again by a push, so it cannot be taken back. Fork at a later turn.",
                    checkpoint.turn
                );
                return Err(Failure::new(Code::Conflict, message));
            }
            merged.apply(self.target())?;
        }
        log.write(&self.store)
    }

    fn last_with_changes(&self, log: &Log) -> Result<usize> {
        for (place, checkpoint) in log.checkpoints.iter().enumerate().rev() {
            if checkpoint.may_have_changes() && !self.changes_during(checkpoint)?.0.is_empty() {
                return Ok(place);
            }
        }
        let message = "No turn has changed a file that a checkpoint has. Those leave out ignored \
                       files, and outside a copy any over 32 MiB.";
        Err(Failure::new(Code::NotFound, message))
    }
}
