//! Other users with whom a session is shared, and what they may do in it.

use outrigger_wire::Code;
use outrigger_wire::v1::command::Kind;
use outrigger_wire::v1::{Guest, QueueItem, Sender, frame};

use super::commands::Denial;
use super::{Caller, Chat};

fn is_from(item: &QueueItem, guest: &str) -> bool {
    item.sender() == Sender::Guest && item.author == guest
}

impl Chat {
    pub fn set_guests(&mut self, guests: Vec<Guest>) {
        self.head.guests.clone_from(&guests);
        self.information.guests = guests;
        self.emit(frame::Kind::InformationChanged(self.information.clone()));
    }

    /// Removes the waiting input of a guest who may no longer steer.
    pub fn drop_input_of(&mut self, guest: &str) {
        let items = self.queued.iter().map(|queued| &queued.item);
        let ids = items.filter(|item| is_from(item, guest)).map(|item| item.id.clone());
        for id in Vec::from_iter(ids) {
            // It was found just now.
            drop(self.remove_item(&id));
        }
    }

    /// The author of the open turn's first input, if that was a guest's.
    pub fn turn_guest(&self) -> Option<&str> {
        self.head.turn.as_ref()?.guest.as_deref()
    }

    pub(super) fn sender(&self, caller: &Caller) -> Sender {
        match (caller.is_guest, self.head.guests.is_empty()) {
            (true, _) => Sender::Guest,
            (false, false) => Sender::OwningUser,
            (false, true) => Sender::Unspecified,
        }
    }

    /// Refuses all but a guest's own messages and turns. The driver has checked that they may steer.
    pub(super) fn check_guest(&self, user: &str, command: &Kind) -> Result<(), Denial> {
        let is_own = |id: &str| {
            self.queued.iter().all(|queued| queued.item.id != id || is_from(&queued.item, user))
        };
        let is_allowed = match command {
            Kind::EnqueueInput(_) | Kind::Detach(_) | Kind::OpenSubagent(_) => true,
            Kind::EditQueueItem(edit) => is_own(&edit.item_id),
            Kind::RemoveQueueItem(remove) => is_own(&remove.item_id),
            Kind::Interrupt(_) => self.head.turn.is_none() || self.turn_guest() == Some(user),
            _ => false,
        };
        let message = "Only the session's own user may do that. A guest who steers can send \
                       messages, take them back, and interrupt their own turns.";
        is_allowed.then_some(()).ok_or(Denial::Refused(Code::Unauthorized, message))
    }
}
