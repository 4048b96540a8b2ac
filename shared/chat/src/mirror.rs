//! A session's state, rebuilt from its frames. The owner's snapshots come from one of these too,
//! so a snapshot with the frames after it equals any later snapshot.

use outrigger_wire::limits;
use outrigger_wire::v1::content_part::Kind as Part;
use outrigger_wire::v1::frame::Kind;
use outrigger_wire::v1::queue_operation::Kind as Operation;
use outrigger_wire::v1::{Cursor, Frame, HistoryItem, Information, Snapshot, streaming_updated};
use prost::Message;

/// A snapshot holds at most this many items of history, and past the newest at most 1 MiB of them.
pub const WINDOW_ITEMS: usize = 200;

/// A frame that breaks the protocol. The mirror stays as it was.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadFrame {
    #[error("frame {got:?} cannot follow {after:?}")]
    OutOfOrder { after: Option<Cursor>, got: Cursor },
    #[error("a frame has negative usage or blank information")]
    InvalidValue,
}

/// What a viewer knows of a session.
#[derive(Debug, Default)]
pub struct Mirror {
    state: Snapshot,
    cursor: Option<Cursor>,
    /// The parts of a snapshot that is still arriving.
    arriving: Option<Snapshot>,
}

impl Mirror {
    pub fn state(&self) -> &Snapshot {
        &self.state
    }

    /// The last frame that is part of the state.
    pub fn cursor(&self) -> Option<Cursor> {
        self.cursor
    }

    /// Forgets a snapshot that a lost connection cut short.
    pub fn drop_partial(&mut self) {
        self.arriving = None;
    }

    pub fn apply(&mut self, frame: &Frame) -> Result<(), BadFrame> {
        if !frame.kind.as_ref().is_none_or(is_valid) {
            return Err(BadFrame::InvalidValue);
        }
        let got = Cursor { epoch: frame.epoch, sequence: frame.sequence };
        if let Some(Kind::Snapshot(part)) = &frame.kind {
            self.add_part(part.clone(), got);
            return Ok(());
        }
        let next = self.cursor.map(|at| Cursor { sequence: at.sequence + 1, ..at });
        if next != Some(got) || self.arriving.is_some() {
            return Err(BadFrame::OutOfOrder { after: self.cursor, got });
        }
        self.cursor = next;
        if let Some(kind) = &frame.kind {
            change(&mut self.state, kind);
        }
        Ok(())
    }

    fn add_part(&mut self, part: Snapshot, at: Cursor) {
        let more = part.more;
        let whole = match self.arriving.take() {
            None => part,
            Some(mut whole) => {
                whole.history.extend(part.history);
                whole.running.extend(part.running);
                whole.modals.extend(part.modals);
                whole.queue_items.extend(part.queue_items);
                whole
            }
        };
        if more {
            self.arriving = Some(whole);
        } else {
            self.state = Snapshot { more, ..whole };
            self.cursor = Some(at);
            trim(&mut self.state);
        }
    }
}

fn is_valid(kind: &Kind) -> bool {
    let (information, usage) = match kind {
        Kind::Snapshot(state) => (state.information.as_ref(), state.usage),
        Kind::InformationChanged(information) => (Some(information), None),
        Kind::UsageChanged(usage) => (None, Some(*usage)),
        Kind::TurnCompleted(turn) => (None, turn.usage),
        _ => (None, None),
    };
    information.is_none_or(Information::is_valid) && usage.is_none_or(|usage| usage.is_valid())
}

fn change(state: &mut Snapshot, kind: &Kind) {
    match kind {
        Kind::InformationChanged(information) => state.information = Some(information.clone()),
        Kind::UsageChanged(usage) => state.usage = Some(*usage),
        Kind::HistoryAppended(item) => {
            state.history.push(item.clone());
            trim(state);
        }
        Kind::StreamingStarted(item) => state.running.push(item.clone()),
        Kind::StreamingUpdated(updated) => {
            let item = state.running.iter_mut().find(|item| item.id == updated.item_id);
            if let Some((item, delta)) = item.zip(updated.kind.as_ref()) {
                extend(item, delta);
            }
        }
        Kind::StreamingCompleted(done) => state.running.retain(|item| item.id != done.item_id),
        Kind::QueueChanged(changed) => {
            state.queue_revision = changed.revision;
            let operations =
                changed.operations.iter().filter_map(|operation| operation.kind.as_ref());
            operations.for_each(|operation| change_queues(state, operation));
        }
        Kind::BusyChanged(changed) => state.busy = changed.busy,
        Kind::ToolsChanged(changed) => state.tools.clone_from(&changed.tools),
        Kind::SubagentsChanged(changed) => state.subagents.clone_from(&changed.subagents),
        Kind::ModalRaised(modal) | Kind::ModalUpdated(modal) => {
            put(&mut state.modals, modal, |m| &m.id);
            state.modals.sort_by(|a, b| a.id.cmp(&b.id));
        }
        Kind::ModalDismissed(gone) => state.modals.retain(|modal| modal.id != gone.modal_id),
        Kind::RetentionChanged(retention) => state.retention = Some(*retention),
        Kind::ApprovalsChanged(modes) => state.approvals = Some(*modes),
        Kind::ContextChanged(context) => state.context = Some(*context),
        Kind::WaitChanged(wait) => state.wait = Some(wait.clone()).filter(|wait| wait.kind != 0),
        Kind::Snapshot(_)
        | Kind::TurnCompleted(_)
        | Kind::ViewerToolCall(_)
        | Kind::ToolProgress(_)
        | Kind::OperationError(_)
        | Kind::SessionTerminal(_) => {}
    }
}

fn change_queues(state: &mut Snapshot, operation: &Operation) {
    let items = &mut state.queue_items;
    match operation {
        Operation::ItemAdded(item) | Operation::ItemEdited(item) => {
            put(items, item, |item| &item.id)
        }
        Operation::ItemConsumed(id) | Operation::ItemRemoved(id) => {
            items.retain(|item| item.id != *id)
        }
        Operation::ItemMoved(moved) => {
            let Some(from) = items.iter().position(|item| item.id == moved.item_id) else { return };
            let mut item = items.remove(from);
            item.queue_id.clone_from(&moved.queue_id);
            let to = items.iter().position(|item| item.id == moved.before_item_id);
            items.insert(to.unwrap_or(items.len()), item);
        }
        Operation::QueueSet(queue) => put(&mut state.queues, queue, |queue| &queue.id),
        Operation::QueueDeleted(id) => state.queues.retain(|queue| queue.id != *id),
    }
}

/// Replaces the entry with the same id, or adds one at the end.
pub(crate) fn put<T: Clone>(list: &mut Vec<T>, new: &T, id: impl Fn(&T) -> &String) {
    match list.iter_mut().find(|old| id(old) == id(new)) {
        Some(old) => old.clone_from(new),
        None => list.push(new.clone()),
    }
}

fn trim(state: &mut Snapshot) {
    let mut bytes = 0;
    let fits = |item: &&HistoryItem| {
        bytes += item.encoded_len();
        bytes <= limits::PAGE_BYTES
    };
    let kept = state.history.iter().rev().take(WINDOW_ITEMS).take_while(fits).count().max(1);
    state.history.drain(..state.history.len().saturating_sub(kept));
    state.history_start = state.history.first().map_or(state.history_start, |item| item.index);
}

/// Adds streamed text to an item.
pub(crate) fn extend(item: &mut HistoryItem, delta: &streaming_updated::Kind) {
    use streaming_updated::Kind::{Reasoning, Text};
    match (item.parts.last_mut().and_then(|part| part.kind.as_mut()), delta) {
        (Some(Part::Text(text)), Text(more)) | (Some(Part::Reasoning(text)), Reasoning(more)) => {
            text.push_str(more);
        }
        (_, Text(text)) => item.parts.push(Part::Text(text.clone()).into()),
        (_, Reasoning(text)) => item.parts.push(Part::Reasoning(text.clone()).into()),
    }
}
