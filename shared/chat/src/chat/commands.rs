//! Commands, each applied at most once.

use outrigger_wire::v1::command::Kind;
use outrigger_wire::v1::mutate_response::Outcome;
use outrigger_wire::v1::{
    Applied, Conflict, ConflictReason, MutateRequest, Rejected, StopReason, TurnOutcome,
};
use outrigger_wire::{Code, limits};
use prost::Message;
use sha2::{Digest, Sha256};

use super::{Caller, Chat, Now, Refusal, refuse};
use crate::{Change, Remembered};

/// The id of what a valid command made, which is empty if it made nothing.
pub(super) type Verdict = Result<String, Rejected>;

impl Chat {
    pub fn mutate(
        &mut self,
        caller: &Caller,
        request: MutateRequest,
        now: Now,
    ) -> Result<Outcome, Refusal> {
        self.now = now;
        let MutateRequest { command_id, generation, epoch, expected_queue_revision, .. } = request;
        let command = request.command.unwrap_or_default();
        let digest = Sha256::digest(command.encode_to_vec()).to_vec();
        let (Some(kind), 1..=limits::NAME_BYTES) = (command.kind, command_id.len()) else {
            let message = "Send a `command`, with a `command_id` of 1 to 128 bytes.";
            return refuse(Code::InvalidRequest, message);
        };

        if let Some(known) = self.commands.iter().find(|known| known.command_id == command_id) {
            return Ok(match known.digest == digest {
                true => Outcome::Duplicate(known.applied.clone()),
                false => self.conflict(ConflictReason::CommandId),
            });
        }
        self.check_generation(generation)?;
        self.check_epoch(epoch, &kind)?;
        if expected_queue_revision.is_some_and(|expected| expected != self.head.queue_revision) {
            return Ok(self.conflict(ConflictReason::QueueRevision));
        }
        let created_id = match self.apply(caller, kind)? {
            Ok(created_id) => created_id,
            Err(rejected) => return Ok(Outcome::Rejected(rejected)),
        };

        let applied = Applied { created_id, queue_revision: self.head.queue_revision };
        let serial = self.next_serial();
        self.remember(Remembered { serial, command_id, digest, applied: applied.clone() });
        self.advance();
        Ok(Outcome::Applied(applied))
    }

    fn apply(&mut self, caller: &Caller, command: Kind) -> Result<Verdict, Refusal> {
        match command {
            Kind::EnqueueInput(input) => return self.enqueue(caller, input),
            Kind::Interrupt(_) => self.end_turn(TurnOutcome::Interrupted, None),
            Kind::TerminateSession(_) => self.stop(StopReason::Terminated, self.now),
            Kind::SetContinueInBackground(set) => {
                self.head.continue_in_background = set.enabled;
                self.retention_changed();
            }
            Kind::Detach(detach) => {
                if self.release(caller, &detach.attachment_token) {
                    self.retention_changed();
                }
            }
            _ => {
                let message = "This version has only `enqueue_input`, `interrupt`, \
                               `terminate_session`, `set_continue_in_background` and `detach`.";
                return refuse(Code::Unsupported, message);
            }
        }
        Ok(Ok(String::new()))
    }

    pub(super) fn check_generation(&self, generation: u64) -> Result<(), Refusal> {
        if generation == self.head.generation {
            return Ok(());
        }
        refuse(Code::GenerationMismatch, "That is not the session's generation. Read its status.")
    }

    fn check_epoch(&self, epoch: Option<u64>, command: &Kind) -> Result<(), Refusal> {
        let is_for_queues = matches!(
            command,
            Kind::EnqueueInput(_)
                | Kind::EditQueueItem(_)
                | Kind::RemoveQueueItem(_)
                | Kind::MoveQueueItem(_)
                | Kind::CreateQueue(_)
                | Kind::ConfigureQueue(_)
                | Kind::DeleteQueue(_)
        );
        match epoch {
            None if is_for_queues => Ok(()),
            None => refuse(Code::InvalidRequest, "This command needs the runtime's `epoch`."),
            Some(epoch) if epoch == self.head.epoch && self.is_live() => Ok(()),
            Some(_) => refuse(Code::RuntimeChanged, "That runtime has stopped. Attach again."),
        }
    }

    fn conflict(&self, reason: ConflictReason) -> Outcome {
        Outcome::Conflict(Conflict {
            reason: reason.into(),
            queue_revision: self.head.queue_revision,
        })
    }

    fn remember(&mut self, command: Remembered) {
        self.output.changes.push(Change::Remember(command.clone()));
        self.commands.push_back(command);
        let excess = self.commands.len().saturating_sub(limits::REMEMBERED_COMMANDS);
        let forgotten =
            self.commands.drain(..excess).map(|old| Change::Forget { serial: old.serial });
        self.output.changes.extend(forgotten);
    }
}
