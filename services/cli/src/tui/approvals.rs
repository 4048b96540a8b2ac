//! The approval mode, and the panel that changes it.

use outrigger_wire::v1::command::Kind as Command;
use outrigger_wire::v1::{Approvals, SetApprovals};

use super::app::App;

pub(super) const CHOICES: [(Approvals, &str); 3] = [
    (Approvals::Ask, "Ask me"),
    (Approvals::Allow, "Allow every call, and public hosts"),
    (Approvals::Refuse, "Refuse every call that needs an approval"),
];

impl App {
    /// What holds for the running turn, or else would for the next one from here.
    pub(super) fn approvals(&self) -> Approvals {
        let mut modes = self.root.state.approvals.unwrap_or_default();
        if !self.root.state.busy {
            modes.set_turn(self.client.turn_approvals());
        }
        modes.in_effect()
    }

    pub(super) fn set_approvals(&mut self, mode: Approvals) {
        self.client = self.client.clone().with_turn_approvals(Approvals::Unspecified);
        self.command_root(Command::SetApprovals(SetApprovals { approvals: mode.into() }));
    }
}
