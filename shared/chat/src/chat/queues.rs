//! Input on its way into the history.

use outrigger_wire::v1::queue_operation::Kind as Operation;
use outrigger_wire::v1::{
    ContentPart, EnqueueInput, HistoryItem, Immediacy, Queue, QueueChanged, QueueItem,
    QueueOperation, Rejected, RejectionReason, Role, frame,
};
use outrigger_wire::{Code, limits};

use super::commands::Verdict;
use super::{Caller, Chat, Refusal, refuse};
use crate::{Change, Queued};

const DEFAULT: &str = "default";
const MAX_PARTS: usize = 256;
const TITLE_CHARS: usize = 80;

/// The queues that always exist, highest priority first.
pub(super) fn fixed() -> [Queue; 3] {
    let queue = |id: &str, immediacy: Immediacy, priority| Queue {
        id: id.into(),
        name: id.into(),
        immediacy: immediacy.into(),
        priority,
    };
    [
        queue("immediate", Immediacy::Immediate, 100),
        queue(DEFAULT, Immediacy::Immediate, 0),
        queue("next", Immediacy::Queue, -100),
    ]
}

fn size(parts: &[ContentPart]) -> usize {
    parts.iter().filter_map(ContentPart::as_text).map(str::len).sum()
}

impl Chat {
    pub(super) fn enqueue(
        &mut self,
        caller: &Caller,
        input: EnqueueInput,
    ) -> Result<Verdict, Refusal> {
        let reject = |reason: RejectionReason, message: &str| {
            Ok(Err(Rejected { reason: reason.into(), message: message.into() }))
        };
        let EnqueueInput { queue_id, parts } = input;
        let queue_id = if queue_id.is_empty() { DEFAULT.into() } else { queue_id };
        if fixed().iter().all(|queue| queue.id != queue_id) {
            let message = "The queues are `immediate`, `default` and `next`.";
            return reject(RejectionReason::UnknownQueue, message);
        }
        if parts.iter().any(|part| part.as_text().is_none()) {
            return refuse(Code::Unsupported, "This version takes only `text` parts as input.");
        }
        let text: String = parts.iter().filter_map(ContentPart::as_text).collect();
        if text.trim().is_empty() {
            return reject(RejectionReason::InvalidRequest, "The input is blank.");
        }
        if text.len() > limits::ITEM_BYTES || parts.len() > MAX_PARTS {
            return refuse(Code::LimitExceeded, "One input is limited to 1 MiB and 256 parts.");
        }
        let waiting: usize = self.queued.iter().map(|queued| size(&queued.item.parts)).sum();
        if self.queued.len() >= limits::QUEUED_ITEMS || waiting + text.len() > limits::QUEUED_BYTES
        {
            let message = "A session's queues are limited to 1,024 items and 16 MiB. Let it run.";
            return refuse(Code::LimitExceeded, message);
        }

        // Only input advances the revision.
        if self.head.queue_revision == 0 {
            let first_line = text.trim().lines().take(1);
            self.head.title = first_line.flat_map(str::chars).take(TITLE_CHARS).collect();
        }
        let id = self.next_id("input");
        let time = Some(self.now.wall.into());
        let item = QueueItem { id: id.clone(), queue_id, parts, author: caller.user.clone(), time };
        self.head.activity_time = time;
        self.queues_changed(vec![Operation::ItemAdded(item.clone())]);
        let queued = Queued { serial: self.head.serial, item };
        self.output.changes.push(Change::Enqueue(queued.clone()));
        self.queued.push(queued);
        Ok(Ok(id))
    }

    /// Moves the items of the queues with these immediacies into the open turn. Each keeps its id.
    pub(super) fn consume(&mut self, immediacies: &[Immediacy]) {
        let mut taken = Vec::new();
        for queue in fixed().iter().filter(|queue| immediacies.contains(&queue.immediacy())) {
            taken.extend(self.queued.extract_if(.., |queued| queued.item.queue_id == queue.id));
        }
        if taken.is_empty() {
            return;
        }
        let ids = taken.iter().map(|queued| queued.item.id.clone());
        self.head.turn.iter_mut().for_each(|turn| turn.consumed_item_ids.extend(ids.clone()));
        self.queues_changed(ids.map(Operation::ItemConsumed).collect());
        for Queued { serial, item } in taken {
            self.output.changes.push(Change::Dequeue { serial });
            self.append(HistoryItem {
                id: item.id,
                role: Role::User.into(),
                author: item.author,
                parts: item.parts,
                machine_id: self.head.owner_machine_id.clone(),
                ..Default::default()
            });
        }
    }

    fn queues_changed(&mut self, operations: Vec<Operation>) {
        self.head.queue_revision += 1;
        let operations = operations.into_iter().map(|kind| QueueOperation { kind: Some(kind) });
        let revision = self.head.queue_revision;
        self.emit(frame::Kind::QueueChanged(QueueChanged {
            revision,
            operations: operations.collect(),
        }));
    }
}
