//! The moments at which a person may want to come back to a session.

use outrigger_wire::SessionId;
use outrigger_wire::v1::{TurnOutcome, frame};

/// It has nothing of the conversation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attention {
    pub session_id: SessionId,
    pub reason: AttentionReason,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AttentionReason {
    Waiting,
    Finished,
    Failed,
}

impl AttentionReason {
    /// Finds the last such moment among a root session's frames. `has_work` holds after them.
    pub(crate) fn among(frames: &[frame::Kind], has_work: bool) -> Option<Self> {
        frames.iter().rev().find_map(|frame| match frame {
            frame::Kind::ModalRaised(_) => Some(Self::Waiting),
            frame::Kind::TurnCompleted(turn) => match turn.outcome() {
                TurnOutcome::Failed => Some(Self::Failed),
                TurnOutcome::Completed if !has_work => Some(Self::Finished),
                _ => None,
            },
            _ => None,
        })
    }
}
