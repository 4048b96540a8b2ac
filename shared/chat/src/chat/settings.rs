//! What a person can change of a session: its title, its model, its profiles and its command rules.

use outrigger_wire::limits;
use outrigger_wire::v1::{Information, frame};

use super::commands::{Denial, invalid};
use super::{Chat, Setup};

impl Chat {
    pub(super) fn rename(&mut self, title: &str) -> Result<(), Denial> {
        let title = title.trim();
        if !(1..=limits::TITLE_CHARS).contains(&title.chars().count())
            || title.contains(char::is_control)
        {
            return invalid("A title is one line, of 1 to 80 characters.");
        }
        self.head.title = title.into();
        self.head.is_titled = true;
        self.head.is_renamed = true;
        self.information.title = title.into();
        self.emit(frame::Kind::InformationChanged(self.information.clone()));
        Ok(())
    }

    /// Switches to another model, or to new revisions of the session's profiles. The tools are the same.
    pub fn replan(&mut self, setup: Setup) {
        let Information { commands, title, guests, .. } = std::mem::take(&mut self.information);
        self.information = Information { commands, title, guests, ..setup.information };
        self.emit(frame::Kind::InformationChanged(self.information.clone()));
        self.replace_placements(setup.tools);
    }

    /// Sets the model that lists show.
    pub fn set_model(&mut self, model: String) {
        self.head.model = model;
        self.forget_context();
    }

    /// Ends what was approved for the session, as when its profile changes.
    pub fn forget_approvals(&mut self) {
        self.head.approved.clear();
        self.head.allowed_commands.clear();
    }

    /// Sets the prefixes of the session's command rules.
    pub fn set_allowed_commands(&mut self, prefixes: Vec<String>) {
        self.head.allowed_commands = prefixes;
    }
}
