//! One epoch's frames, for any number of viewers to read at their own pace.

use std::collections::VecDeque;
use std::time::Duration;

use outrigger_wire::v1::{Cursor, Frame, SessionTerminal, Snapshot, frame};
use outrigger_wire::{Epoch, limits};
use prost::Message;

use crate::{Head, Mirror};

/// How many frames one read gives at most. Each viewer that is behind holds so many, decoded.
const READ_FRAMES: usize = 16;
/// What a frame takes in the replay buffer beside its encoding.
const ENTRY_BYTES: usize = 64;

/// Numbers frames, keeps the recent ones for replay, and makes a snapshot for whoever is too far
/// behind.
pub struct Feed {
    mirror: Mirror,
    at: Cursor,
    /// The recent frames, each with its time. They are kept encoded, since a delta of a few bytes
    /// would take a hundred times that as a `Frame`.
    replay: VecDeque<(Duration, Box<[u8]>)>,
    replay_bytes: usize,
    byte_limit: usize,
    terminal: Option<Frame>,
}

impl Feed {
    pub fn new(epoch: Epoch, state: Snapshot) -> Self {
        Self::from(Cursor { epoch: epoch.0, sequence: 0 }, state)
    }

    /// Makes a feed for one viewer of a stopped session, which must read it with no cursor.
    /// Sequence numbers continue from `seen`, the last frame that the viewer has.
    pub fn stopped(head: &Head, state: Snapshot, seen: Option<Cursor>) -> Self {
        let seen = seen.filter(|seen| seen.epoch == head.epoch && seen.sequence < u64::MAX);
        let mut feed = Self::from(seen.unwrap_or(Cursor { epoch: head.epoch, sequence: 0 }), state);
        let terminal = SessionTerminal { reason: head.stop_reason };
        feed.publish(frame::Kind::SessionTerminal(terminal), Duration::ZERO);
        feed
    }

    fn from(at: Cursor, state: Snapshot) -> Self {
        let mirror = Mirror::default();
        let mut feed = Self {
            mirror,
            at,
            replay: VecDeque::new(),
            replay_bytes: 0,
            byte_limit: limits::REPLAY_BYTES,
            terminal: None,
        };
        feed.reflect(&framed(at, frame::Kind::Snapshot(state)));
        feed
    }

    /// Adds the next frame. Nothing follows a terminal one.
    pub fn publish(&mut self, kind: frame::Kind, elapsed: Duration) {
        if self.terminal.is_some() {
            return;
        }
        let next = Cursor { sequence: self.at.sequence + 1, ..self.at };
        let frame = framed(next, kind);
        if matches!(frame.kind, Some(frame::Kind::SessionTerminal(_))) {
            self.terminal = Some(frame);
            return;
        }
        self.at = next;
        self.reflect(&frame);
        let encoded = frame.encode_to_vec().into_boxed_slice();
        self.replay_bytes += ENTRY_BYTES + encoded.len();
        self.replay.push_back((elapsed, encoded));
        self.evict(elapsed);
    }

    /// Holds the replay buffer to its share of the node's memory.
    pub fn set_share(&mut self, bytes: usize) {
        self.byte_limit = bytes.min(limits::REPLAY_BYTES);
        self.evict(Duration::ZERO);
    }

    fn evict(&mut self, elapsed: Duration) {
        while let Some((time, oldest)) = self.replay.front()
            && (self.replay.len() > limits::REPLAY_FRAMES
                || self.replay_bytes > self.byte_limit
                || *time + limits::REPLAY_AGE < elapsed)
        {
            self.replay_bytes -= ENTRY_BYTES + oldest.len();
            self.replay.pop_front();
        }
    }

    /// Returns the frames after `cursor`, and advances it. The list is empty if the viewer is up to
    /// date.
    pub fn read(&self, cursor: &mut Option<Cursor>) -> Vec<Frame> {
        let behind = cursor
            .filter(|cursor| cursor.epoch == self.at.epoch)
            .and_then(|cursor| self.at.sequence.checked_sub(cursor.sequence));
        let first = behind.and_then(|behind| self.replay.len().checked_sub(behind as usize));
        let frames = match first {
            Some(first) if first == self.replay.len() => self.terminal.iter().cloned().collect(),
            Some(first) => {
                let mut bytes = 0;
                let has_room = |encoded: &&[u8]| {
                    let before = bytes;
                    bytes += encoded.len();
                    before < limits::PAGE_BYTES
                };
                let missed = self.replay.range(first..).map(|(_, encoded)| &encoded[..]);
                let frames = missed.take(READ_FRAMES).take_while(has_room).map(Frame::decode);
                frames.collect::<Result<_, _>>().unwrap_or_else(|_| self.snapshot())
            }
            None => self.snapshot(),
        };
        if let Some(last) = frames.last() {
            *cursor = Some(Cursor { epoch: last.epoch, sequence: last.sequence });
        }
        frames
    }

    fn reflect(&mut self, frame: &Frame) {
        let applied = self.mirror.apply(frame);
        debug_assert_eq!(
            applied,
            Ok(()),
            "the feed numbers its own frames, and its owner validates their values"
        );
    }

    /// Returns the state as snapshot frames that each fit in a message.
    fn snapshot(&self) -> Vec<Frame> {
        let mut first = self.mirror.state().clone();
        let history = std::mem::take(&mut first.history);
        let running = std::mem::take(&mut first.running);
        let queue_items = std::mem::take(&mut first.queue_items);
        let modals = std::mem::take(&mut first.modals);
        let mut parts = SnapshotPages { bytes: first.encoded_len(), open: first, full: Vec::new() };
        history.into_iter().for_each(|item| parts.room_for(&item).history.push(item));
        running.into_iter().for_each(|item| parts.room_for(&item).running.push(item));
        queue_items.into_iter().for_each(|item| parts.room_for(&item).queue_items.push(item));
        modals.into_iter().for_each(|modal| parts.room_for(&modal).modals.push(modal));
        let parts = parts.full.into_iter().chain([parts.open]);
        parts.map(|part| framed(self.at, frame::Kind::Snapshot(part))).collect()
    }
}

struct SnapshotPages {
    full: Vec<Snapshot>,
    open: Snapshot,
    bytes: usize,
}

impl SnapshotPages {
    fn room_for(&mut self, item: &impl Message) -> &mut Snapshot {
        if self.bytes + item.encoded_len() > limits::PAGE_BYTES {
            self.full.push(Snapshot { more: true, ..std::mem::take(&mut self.open) });
            self.bytes = 0;
        }
        self.bytes += item.encoded_len();
        &mut self.open
    }
}

fn framed(at: Cursor, kind: frame::Kind) -> Frame {
    Frame { epoch: at.epoch, sequence: at.sequence, kind: Some(kind) }
}

#[cfg(test)]
mod tests;
