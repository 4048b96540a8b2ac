//! Commands, each applied at most once.

use outrigger_wire::v1::command::Kind;
use outrigger_wire::v1::mutate_response::Outcome;
use outrigger_wire::v1::{
    Applied, Approvals, Conflict, ConflictReason, MutateRequest, Rejected, RejectionReason,
    StopReason, TurnOutcome,
};
use outrigger_wire::{Code, CommandId, Epoch, Generation, limits};
use prost::Message;
use sha2::{Digest, Sha256};

use super::{Caller, Chat, Now, Refusal, refuse};
use crate::{Change, Effect, Remembered};

/// Why a command has no effect.
pub(super) enum Denial {
    /// The command is not valid, which is reported as its outcome.
    Rejected(RejectionReason, &'static str),
    /// The RPC fails with an error.
    Refused(Code, &'static str),
}

pub(super) fn invalid<T>(message: &'static str) -> Result<T, Denial> {
    Err(Denial::Rejected(RejectionReason::InvalidRequest, message))
}

impl Chat {
    pub fn mutate(
        &mut self,
        caller: &Caller,
        request: MutateRequest,
        now: Now,
    ) -> Result<Outcome, Refusal> {
        self.now = now;
        let turn_approvals = request.turn_approvals();
        let MutateRequest { command_id, generation, epoch, expected_queue_revision, .. } = request;
        let command = request.command.unwrap_or_default();
        let digest = Sha256::digest(command.encode_to_vec()).to_vec();
        let command_id = CommandId(command_id);
        let Some(kind) = command.kind.filter(|_| command_id.is_valid()) else {
            let message = "Send a `command`, with a `command_id` of 1 to 128 bytes.";
            return refuse(Code::InvalidRequest, message);
        };

        if let Some(known) = self.commands.iter().find(|known| known.command_id == command_id.0) {
            return Ok(if known.digest == digest {
                Outcome::Duplicate(known.applied.clone())
            } else {
                self.conflict(ConflictReason::CommandId)
            });
        }
        let forgotten = self.head.command_count - self.commands.len() as u64;
        if request.first_sent_after.is_some_and(|count| count < forgotten) {
            return Ok(self.conflict(ConflictReason::Forgotten));
        }
        self.check_generation(Generation(generation))?;
        self.check_epoch(epoch.map(Epoch), &kind)?;
        if expected_queue_revision.is_some_and(|expected| expected != self.head.queue_revision) {
            return Ok(self.conflict(ConflictReason::QueueRevision));
        }
        let removed_item_id = match &kind {
            Kind::RemoveQueueItem(remove) => remove.item_id.clone(),
            _ => String::new(),
        };
        let created_id = match self.apply(caller, kind, turn_approvals) {
            Ok(created_id) => created_id,
            Err(Denial::Refused(code, message)) => return refuse(code, message),
            Err(Denial::Rejected(reason, message)) => {
                return Ok(Outcome::Rejected(Rejected {
                    reason: reason.into(),
                    message: message.into(),
                }));
            }
        };

        self.head.command_count += 1;
        let queue_revision = self.head.queue_revision;
        let command_count = self.head.command_count;
        let applied = Applied { created_id, queue_revision, command_count };
        self.remember(Remembered {
            command_id: command_id.0,
            removed_item_id,
            digest,
            applied: applied.clone(),
        });
        self.advance();
        Ok(Outcome::Applied(applied))
    }

    /// Returns the id of what the command made, which is empty if it made nothing.
    fn apply(
        &mut self,
        caller: &Caller,
        command: Kind,
        turn_approvals: Approvals,
    ) -> Result<String, Denial> {
        if caller.is_guest {
            self.check_guest(&caller.user, &command)?;
        }
        match command {
            Kind::EnqueueInput(_) if !self.information.accepts_user_input => {
                return invalid("Only the agent above this subagent can give it input.");
            }
            Kind::EnqueueInput(input) => {
                let approvals =
                    if caller.is_guest { Approvals::Unspecified } else { turn_approvals };
                return self.enqueue((&caller.user, self.sender(caller)), input, approvals);
            }
            Kind::CreateQueue(create) => return self.create_queue(create),
            Kind::EditQueueItem(edit) => self.edit_item(edit)?,
            Kind::RemoveQueueItem(remove) => self.remove_item(&remove.item_id)?,
            Kind::MoveQueueItem(moving) => self.move_item(moving)?,
            Kind::ConfigureQueue(settings) => self.configure_queue(settings)?,
            Kind::DeleteQueue(delete) => self.delete_queue(delete.queue_id)?,
            Kind::Interrupt(_) => self.end_turn(TurnOutcome::Interrupted, None),
            Kind::Rename(rename) => self.rename(&rename.title)?,
            Kind::Compact(_) => self.compact()?,
            Kind::TerminateSession(_) => self.stop(StopReason::Terminated, self.now),
            Kind::ModalResponse(response) => self.respond(response)?,
            Kind::SetToolEnabled(set) => self.set_tool_enabled(set)?,
            Kind::ViewerToolResult(answer) => self.viewer_result(caller, answer)?,
            // Watching starts nothing.
            Kind::OpenSubagent(_) if caller.is_guest => {}
            Kind::OpenSubagent(open) if self.head.children.contains(&open.session_id) => {
                self.output.effects.extend(open.session_id.parse().map(Effect::Open));
            }
            Kind::OpenSubagent(_) => return invalid("That is not a child of this session."),
            Kind::SetContinueInBackground(set) if self.head.ancestors.is_empty() => {
                self.head.continue_in_background = set.enabled;
                self.retention_changed();
            }
            Kind::SetApprovals(set) if self.head.ancestors.is_empty() => {
                self.set_approvals(set.approvals())
            }
            Kind::SetContinueInBackground(_) | Kind::SetApprovals(_) => {
                return invalid("Set this on the root session.");
            }
            Kind::Detach(detach) => {
                if self.release(caller, &detach.attachment_token) {
                    self.retention_changed();
                }
            }
        }
        Ok(String::new())
    }

    pub(super) fn check_generation(&self, generation: Generation) -> Result<(), Refusal> {
        if generation.0 == self.head.generation {
            return Ok(());
        }
        refuse(Code::GenerationMismatch, "That is not the session's generation. Read its status.")
    }

    fn check_epoch(&self, epoch: Option<Epoch>, command: &Kind) -> Result<(), Refusal> {
        match epoch {
            None if command.needs_no_runtime() => Ok(()),
            None => refuse(Code::InvalidRequest, "This command needs the runtime's `epoch`."),
            Some(epoch) if epoch == self.epoch() && self.is_live() => Ok(()),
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
        let forget = |old: Remembered| Change::Forget { command_count: old.applied.command_count };
        self.output.changes.extend(self.commands.drain(..excess).map(forget));
    }
}
