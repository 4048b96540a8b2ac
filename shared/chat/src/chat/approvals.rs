//! What happens to a call that needs an approval: the session's setting, unless the turn has its own.

use outrigger_wire::v1::{ApprovalModes, Approvals, frame};

use super::Chat;
use crate::Change;

impl Chat {
    /// Returns the approval mode that is in effect.
    pub fn approvals(&self) -> Approvals {
        self.approval_modes().in_effect()
    }

    pub(super) fn approval_modes(&self) -> ApprovalModes {
        let turn = match self.head.approvals() {
            Approvals::Allow if self.turn_guest().is_some() => Approvals::Ask.into(),
            _ => self.head.turn.as_ref().map_or(0, |turn| turn.approvals),
        };
        ApprovalModes { session: self.head.approvals, turn }
    }

    /// Applies a person's choice, which also clears the modes that were given for single turns.
    pub(super) fn set_approvals(&mut self, approvals: Approvals) {
        if let Some(turn) = &mut self.head.turn {
            turn.set_approvals(Approvals::Unspecified);
        }
        for queued in
            self.queued.iter_mut().filter(|queued| queued.approvals() != Approvals::Unspecified)
        {
            queued.set_approvals(Approvals::Unspecified);
            self.output.changes.push(Change::Enqueue(queued.clone()));
        }
        self.follow_approvals(approvals);
    }

    /// Sets the session's approval mode. A subagent is given its root's.
    pub fn follow_approvals(&mut self, approvals: Approvals) {
        let is_unset = approvals == Approvals::Unspecified;
        self.head.set_approvals(if is_unset { Approvals::Ask } else { approvals });
        self.show_approvals();
    }

    pub(super) fn show_approvals(&mut self) {
        let modes = self.approval_modes();
        if std::mem::replace(&mut self.shown_approvals, modes) != modes {
            self.emit(frame::Kind::ApprovalsChanged(modes));
        }
    }
}
