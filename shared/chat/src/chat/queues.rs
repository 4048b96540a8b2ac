//! The queues themselves, and the order in which they are taken.

use outrigger_wire::v1::queue_operation::Kind as Operation;
use outrigger_wire::v1::{
    Approvals, ConfigureQueue, CreateQueue, HistoryItem, Immediacy, Queue, QueueChanged,
    QueueOperation, RejectionReason, Role, Sender, frame,
};
use outrigger_wire::{Code, limits};

use super::Chat;
use super::commands::{Denial, invalid};
use crate::{Change, Queued};

pub(super) const IMMEDIATE: &str = "immediate";
pub(super) const DEFAULT: &str = "default";

/// The queues that always exist, as they start out.
pub fn fixed_queues() -> [Queue; 3] {
    let queue = |id: &str, immediacy: Immediacy, priority| Queue {
        id: id.into(),
        name: id.into(),
        immediacy: immediacy.into(),
        priority,
    };
    [
        queue(IMMEDIATE, Immediacy::Immediate, 100),
        queue(DEFAULT, Immediacy::Immediate, 0),
        queue("next", Immediacy::Queue, -100),
    ]
}

fn is_fixed(id: &str) -> bool {
    fixed_queues().iter().any(|queue| queue.id == id)
}

impl Chat {
    /// Returns how many items are waiting in all queues.
    pub fn queue_depth(&self) -> usize {
        self.queued.len()
    }

    /// Returns the queues in the order in which they were created.
    pub(super) fn queues(&self) -> Vec<Queue> {
        if self.head.queues.is_empty() { fixed_queues().into() } else { self.head.queues.clone() }
    }

    pub(super) fn queue(&self, id: &str) -> Result<Queue, Denial> {
        let unknown =
            Denial::Rejected(RejectionReason::UnknownQueue, "There is no queue with that id.");
        self.queues().into_iter().find(|queue| queue.id == id).ok_or(unknown)
    }

    pub(super) fn create_queue(&mut self, create: CreateQueue) -> Result<String, Denial> {
        self.check_queue_name(&create.name)?;
        if self.queues().len() >= limits::QUEUES {
            return Err(Denial::Refused(Code::LimitExceeded, "A session is limited to 64 queues."));
        }
        let id = self.next_id("queue");
        let immediacy = Immediacy::Queue.into();
        self.set_queue(Queue {
            id: id.clone(),
            name: create.name,
            immediacy,
            priority: create.priority,
        });
        Ok(id)
    }

    pub(super) fn configure_queue(&mut self, settings: ConfigureQueue) -> Result<(), Denial> {
        let old = self.queue(&settings.queue_id)?;
        let name = settings.name.filter(|name| *name != old.name);
        if old.id == IMMEDIATE || (is_fixed(&old.id) && name.is_some()) {
            let message =
                "`immediate` cannot be changed, and `default` and `next` cannot be renamed.";
            return Err(Denial::Rejected(RejectionReason::ProtectedQueue, message));
        }
        if let Some(name) = &name {
            self.check_queue_name(name)?;
        }
        if settings.immediacy == Some(Immediacy::Unspecified.into()) {
            return invalid("Give an immediacy, or leave it out.");
        }
        self.set_queue(Queue {
            id: old.id,
            name: name.unwrap_or(old.name),
            immediacy: settings.immediacy.unwrap_or(old.immediacy),
            priority: settings.priority.unwrap_or(old.priority),
        });
        Ok(())
    }

    pub(super) fn delete_queue(&mut self, id: String) -> Result<(), Denial> {
        if is_fixed(&self.queue(&id)?.id) {
            return Err(Denial::Rejected(
                RejectionReason::ProtectedQueue,
                "That queue always exists.",
            ));
        }
        if self.queued.iter().any(|queued| queued.item.queue_id == id) {
            return Err(Denial::Rejected(
                RejectionReason::QueueNotEmpty,
                "Move or remove its items first.",
            ));
        }
        self.head.queues.retain(|queue| queue.id != id);
        self.queues_changed(vec![Operation::QueueDeleted(id)]);
        Ok(())
    }

    fn check_queue_name(&self, name: &str) -> Result<(), Denial> {
        if name.trim().is_empty() || name.len() > limits::NAME_BYTES {
            return invalid("A queue's name has 1 to 128 bytes.");
        }
        if self.queues().iter().any(|queue| queue.name == name) {
            return Err(Denial::Rejected(
                RejectionReason::DuplicateName,
                "A queue already has that name.",
            ));
        }
        Ok(())
    }

    fn set_queue(&mut self, queue: Queue) {
        self.head.queues = self.queues();
        crate::mirror::put(&mut self.head.queues, &queue, |queue| &queue.id);
        self.queues_changed(vec![Operation::QueueSet(queue)]);
    }

    pub(super) fn has_eligible_input(&self) -> bool {
        let is_held = |id: &String| {
            self.head.queues.iter().any(|q| q.id == *id && q.immediacy() == Immediacy::Held)
        };
        self.queued.iter().any(|queued| !is_held(&queued.item.queue_id))
    }

    /// Moves the items of the queues with these immediacies into the open turn. Each keeps its id.
    /// A turn has the approvals of its first input, and takes none that came with others. But input
    /// that came with none may steer any turn. A guest's input is only ever taken alone, as a turn's first.
    pub(super) fn consume(&mut self, immediacies: &[Immediacy]) {
        let mut queues = self.queues();
        let mut taken = Vec::new();
        let Some(turn) = &mut self.head.turn else { return };
        let is_steering = !turn.consumed_item_ids.is_empty();
        let mut is_first = !is_steering;
        let mut is_blocked = false;
        queues.sort_by_key(|queue| std::cmp::Reverse(queue.priority));
        for queue in queues.iter().filter(|queue| immediacies.contains(&queue.immediacy())) {
            taken.extend(self.queued.extract_if(.., |queued| {
                if queued.item.queue_id != queue.id {
                    return false;
                }
                let is_guests = queued.item.sender() == Sender::Guest;
                if std::mem::take(&mut is_first) {
                    turn.approvals = queued.approvals;
                    turn.guest = is_guests.then(|| queued.item.author.clone());
                    is_blocked = is_guests;
                    return true;
                }
                if is_guests {
                    is_blocked |= !is_steering;
                    return false;
                }
                let is_plain = is_steering && queued.approvals() == Approvals::Unspecified;
                is_blocked |= queued.approvals != turn.approvals && !is_plain;
                !is_blocked
            }));
        }
        self.show_approvals();
        if taken.is_empty() {
            return;
        }
        let ids = taken.iter().map(|queued| queued.item.id.clone());
        if let Some(turn) = &mut self.head.turn {
            turn.consumed_item_ids.extend(ids.clone());
        }
        self.queues_changed(ids.map(Operation::ItemConsumed).collect());
        for Queued { serial, item, .. } in taken {
            self.output.changes.push(Change::Dequeue { serial });
            self.append(HistoryItem {
                id: item.id,
                role: Role::User.into(),
                author: item.author,
                sender: item.sender,
                parts: item.parts,
                machine_id: self.head.owner_machine_id.clone(),
                ..Default::default()
            });
        }
    }

    pub(super) fn queues_changed(&mut self, operations: Vec<Operation>) {
        if self.queued.is_empty() {
            self.head.queue_order.clear();
        }
        self.head.queue_revision += 1;
        let operations = operations.into_iter().map(|kind| QueueOperation { kind: Some(kind) });
        let revision = self.head.queue_revision;
        self.emit(frame::Kind::QueueChanged(QueueChanged {
            revision,
            operations: operations.collect(),
        }));
    }
}
