//! Input that waits in a queue.

use outrigger_wire::v1::queue_operation::Kind as Operation;
use outrigger_wire::v1::{
    Approvals, ContentPart, EditQueueItem, EnqueueInput, MoveQueueItem, QueueItem, QueueItemMoved,
    RejectionReason, Sender,
};
use outrigger_wire::{Code, limits};

use super::commands::{Denial, invalid};
use super::queues::DEFAULT;
use super::{Chat, Now};
use crate::{Change, Queued};

const MAX_PARTS: usize = 256;

const QUEUES_FULL: Denial = Denial::Refused(
    Code::LimitExceeded,
    "A session's queues are limited to 1,024 items and 16 MiB. Let it run.",
);

fn size(parts: &[ContentPart]) -> usize {
    parts.iter().filter_map(ContentPart::input_bytes).sum()
}

impl Chat {
    /// Queues text from the agent above this one. The error is for that agent to read.
    pub fn instruct(
        &mut self,
        author: (&str, Sender),
        text: &str,
        now: Now,
    ) -> Result<(), &'static str> {
        self.now = now;
        let input = EnqueueInput { parts: vec![ContentPart::text(text)], ..Default::default() };
        self.enqueue(author, input, Approvals::Unspecified)
            .map_err(|(Denial::Rejected(_, why) | Denial::Refused(_, why))| why)?;
        self.advance();
        Ok(())
    }

    pub(super) fn enqueue(
        &mut self,
        (author, sender): (&str, Sender),
        input: EnqueueInput,
        approvals: Approvals,
    ) -> Result<String, Denial> {
        let EnqueueInput { queue_id, parts } = input;
        let queue_id = self.queue(if queue_id.is_empty() { DEFAULT } else { &queue_id })?.id;
        self.check_content(&parts, 0)?;
        if self.queued.len() >= limits::QUEUED_ITEMS {
            return Err(QUEUES_FULL);
        }
        let texts = || parts.iter().filter_map(ContentPart::as_text);
        if !self.head.is_titled && texts().any(|text| !text.trim().is_empty()) {
            self.head.is_titled = true;
            let text: String = texts().collect();
            self.head.title = text
                .trim()
                .lines()
                .take(1)
                .flat_map(str::chars)
                .take(limits::TITLE_CHARS)
                .collect();
        }
        let id = self.next_id("input");
        let time = Some(self.now.wall.into());
        let item = QueueItem {
            id: id.clone(),
            queue_id,
            parts,
            author: author.into(),
            time,
            sender: sender.into(),
        };
        self.head.activity_time = time;
        self.queued.push(Queued {
            serial: self.head.serial,
            item: item.clone(),
            approvals: approvals.into(),
        });
        self.store_item(self.queued.len() - 1, Operation::ItemAdded(item));
        Ok(id)
    }

    pub(super) fn edit_item(&mut self, edit: EditQueueItem) -> Result<(), Denial> {
        let index = self.find_item(&edit.item_id)?;
        self.check_content(&edit.parts, size(&self.queued[index].item.parts))?;
        self.queued[index].item.parts = edit.parts;
        self.store_item(index, Operation::ItemEdited(self.queued[index].item.clone()));
        Ok(())
    }

    pub(super) fn remove_item(&mut self, item_id: &str) -> Result<(), Denial> {
        let Queued { serial, item, .. } = self.queued.remove(self.find_item(item_id)?);
        self.output.changes.push(Change::Dequeue { serial });
        self.queues_changed(vec![Operation::ItemRemoved(item.id)]);
        Ok(())
    }

    pub(super) fn move_item(&mut self, moving: MoveQueueItem) -> Result<(), Denial> {
        let MoveQueueItem { item_id, queue_id, before_item_id } = moving;
        let from = self.find_item(&item_id)?;
        let queue_id = self.queue(&queue_id)?.id;
        let mut to = self.queued.len();
        if !before_item_id.is_empty() {
            to = self.find_item(&before_item_id)?;
            if to == from || self.queued[to].item.queue_id != queue_id {
                return invalid(
                    "`before_item_id` must be another item of the queue that it moves to.",
                );
            }
        }
        let mut queued = self.queued.remove(from);
        queued.item.queue_id.clone_from(&queue_id);
        let to = to - usize::from(from < to);
        self.queued.insert(to, queued);
        self.head.queue_order = self.queued.iter().map(|queued| queued.serial).collect();
        self.store_item(
            to,
            Operation::ItemMoved(QueueItemMoved { item_id, queue_id, before_item_id }),
        );
        Ok(())
    }

    fn store_item(&mut self, index: usize, operation: Operation) {
        self.output.changes.push(Change::Enqueue(self.queued[index].clone()));
        self.queues_changed(vec![operation]);
    }

    /// An item is known to be consumed for as long as the command that made it is remembered.
    fn find_item(&self, id: &str) -> Result<usize, Denial> {
        self.queued.iter().position(|queued| queued.item.id == id).ok_or_else(|| {
            let was_made =
                id.starts_with("input") && self.commands.iter().any(|c| c.applied.created_id == id);
            if was_made && self.commands.iter().all(|command| command.removed_item_id != id) {
                Denial::Rejected(
                    RejectionReason::ItemAlreadyConsumed,
                    "A turn has taken that item.",
                )
            } else {
                Denial::Rejected(RejectionReason::UnknownItem, "No queue has an item with that id.")
            }
        })
    }

    /// `replacing` is the size of the content that this takes the place of.
    fn check_content(&self, parts: &[ContentPart], replacing: usize) -> Result<(), Denial> {
        if parts.iter().any(|part| part.input_bytes().is_none()) {
            return Err(Denial::Refused(
                Code::Unsupported,
                "An input takes only text, UTF-8 as `text/plain`, and PNG, JPEG, GIF or WebP pictures under their own media types.",
            ));
        }
        if parts.iter().all(|part| part.as_text().is_some_and(|text| text.trim().is_empty())) {
            return invalid("The input is blank.");
        }
        if size(parts) > limits::ITEM_BYTES || parts.len() > MAX_PARTS {
            return Err(Denial::Refused(
                Code::LimitExceeded,
                "One input is limited to 1 MiB and 256 parts.",
            ));
        }
        let waiting: usize = self.queued.iter().map(|queued| size(&queued.item.parts)).sum();
        if waiting - replacing + size(parts) > limits::QUEUED_BYTES {
            Err(QUEUES_FULL)
        } else {
            Ok(())
        }
    }
}
