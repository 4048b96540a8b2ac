//! What a store keeps of a chat. The tags are a file format: add to them, and never reuse one.

use outrigger_wire::v1::{
    Applied, Approvals, ContextUse, Guest, HistoryItem, Queue, QueueItem, SessionState,
    SessionStatus, StopReason, ToolCall, TurnCompleted, Usage,
};
use outrigger_wire::{MachineId, SessionId};
use prost::Message;
use prost::bytes::Bytes;
use prost_types::Timestamp;

/// The small part of a session, which each commit replaces.
#[derive(Clone, PartialEq, Message)]
pub struct Head {
    #[prost(string, tag = 1)]
    pub session_id: String,
    /// A store fills this in, and the generation, when the head is read.
    #[prost(string, tag = 2)]
    pub owner_machine_id: String,
    #[prost(uint64, tag = 3)]
    pub generation: u64,
    #[prost(uint64, tag = 4)]
    pub epoch: u64,
    /// This is unspecified while the session is running.
    #[prost(enumeration = "StopReason", tag = 5)]
    pub stop_reason: i32,
    #[prost(bool, tag = 6)]
    pub continue_in_background: bool,
    #[prost(string, tag = 7)]
    pub title: String,
    #[prost(string, tag = 8)]
    pub working_directory: String,
    #[prost(message, tag = 9)]
    pub create_time: Option<Timestamp>,
    #[prost(message, tag = 10)]
    pub activity_time: Option<Timestamp>,
    #[prost(uint64, tag = 11)]
    pub history_length: u64,
    #[prost(uint64, tag = 12)]
    pub queue_revision: u64,
    #[prost(message, tag = 13)]
    pub usage: Option<Usage>,
    /// The last number that an id, an attempt or a record was given.
    #[prost(uint64, tag = 14)]
    pub serial: u64,
    #[prost(message, tag = 15)]
    pub turn: Option<OpenTurn>,
    /// This is empty until a queue has been created or configured.
    #[prost(message, repeated, tag = 16)]
    pub queues: Vec<Queue>,
    /// The serials of the queued items as a move left them. Any others come after, by serial.
    #[prost(uint64, repeated, tag = 17)]
    pub queue_order: Vec<u64>,
    #[prost(uint64, tag = 18)]
    pub command_count: u64,
    /// No input will change the title any more.
    #[prost(bool, tag = 19)]
    pub is_titled: bool,
    /// A modal is open, here or in a descendant.
    #[prost(bool, tag = 20)]
    pub waiting: bool,
    /// The calls that were approved for the whole session.
    #[prost(string, repeated, tag = 21)]
    pub approved: Vec<String>,
    #[prost(string, repeated, tag = 22)]
    pub disabled_tools: Vec<String>,
    /// How many calls the model has made.
    #[prost(uint64, tag = 23)]
    pub tool_calls: u64,
    /// The ids of the sessions above this one, from the root to the parent.
    #[prost(string, repeated, tag = 24)]
    pub ancestors: Vec<String>,
    /// The children's ids. A child is listed before it is stored, so after a crash one may not
    /// exist.
    #[prost(string, repeated, tag = 25)]
    pub children: Vec<String>,
    #[prost(enumeration = "Approvals", tag = 26)]
    pub approvals: i32,
    /// The store sets this to the fingerprint of the damage that it had mended when the head was
    /// read.
    #[prost(uint32, tag = 27)]
    pub reported_damage: u32,
    /// How many turns have begun, which is the number of the latest.
    #[prost(uint32, tag = 28)]
    pub turn_count: u32,
    /// The title is one that a person chose.
    #[prost(bool, tag = 29)]
    pub is_renamed: bool,
    /// The definition's name and model, for lists. A head from a store of format 1 has neither.
    #[prost(string, tag = 30)]
    pub agent: String,
    #[prost(string, tag = 31)]
    pub model: String,
    /// The prefixes of the session's command rules.
    #[prost(string, repeated, tag = 32)]
    pub allowed_commands: Vec<String>,
    #[prost(message, tag = 33)]
    pub context: Option<ContextUse>,
    #[prost(bool, tag = 34)]
    pub has_failed_tool: bool,
    /// Only a root session has any.
    #[prost(message, repeated, tag = 35)]
    pub guests: Vec<Guest>,
}

/// Enough of a running turn to close it after a crash.
#[derive(Clone, PartialEq, Message)]
pub struct OpenTurn {
    #[prost(string, tag = 1)]
    pub id: String,
    #[prost(string, repeated, tag = 2)]
    pub consumed_item_ids: Vec<String>,
    /// The calls that have no result yet, without their arguments.
    #[prost(message, repeated, tag = 3)]
    pub pending: Vec<ToolCall>,
    #[prost(message, tag = 4)]
    pub usage: Option<Usage>,
    /// The ids of the pending calls that are known not to have been sent to their tools.
    #[prost(string, repeated, tag = 5)]
    pub held: Vec<String>,
    /// The turn's approval mode. If it is unspecified, the session's applies.
    #[prost(enumeration = "Approvals", tag = 6)]
    pub approvals: i32,
    /// The author of its first input, if that was a guest's.
    #[prost(string, optional, tag = 7)]
    pub guest: Option<String>,
}

/// An input that is waiting in a queue.
#[derive(Clone, PartialEq, Message)]
pub struct Queued {
    /// The key under which the input is stored.
    #[prost(uint64, tag = 1)]
    pub serial: u64,
    #[prost(message, required, tag = 2)]
    pub item: QueueItem,
    /// The approval mode of the turn that consumes it. If it is unspecified, the session's applies.
    #[prost(enumeration = "Approvals", tag = 3)]
    pub approvals: i32,
}

/// A command that was applied.
#[derive(Clone, PartialEq, Message)]
pub struct Remembered {
    #[prost(string, tag = 1)]
    pub command_id: String,
    /// The queue item that it removed, if any.
    #[prost(string, tag = 2)]
    pub removed_item_id: String,
    /// The SHA-256 of the command.
    #[prost(bytes, tag = 3)]
    pub digest: Vec<u8>,
    /// The command is stored under this outcome's `command_count`.
    #[prost(message, required, tag = 4)]
    pub applied: Applied,
}

/// What the model is told in place of the oldest history.
#[derive(Clone, PartialEq, Message)]
pub struct Summary {
    #[prost(string, tag = 1)]
    pub text: String,
    /// The index of the first item that it does not cover.
    #[prost(uint64, tag = 2)]
    pub end: u64,
}

/// Returns the number in an id that a chat gave out, such as `input-7`.
pub fn serial_of(id: &str) -> Option<u64> {
    id.rsplit_once('-')?.1.parse::<u32>().ok().map(Into::into)
}

/// One write to the store.
#[derive(Clone, Debug)]
pub enum Change {
    Head(Box<Head>),
    Append(HistoryItem),
    Enqueue(Queued),
    Dequeue { serial: u64 },
    Remember(Remembered),
    Forget { command_count: u64 },
    Summary(Summary),
    Content { serial: u64, page: u8, data: Bytes },
    Turn { serial: u64, completed: TurnCompleted },
}

/// All that a chat is restored from. The lists are in the order of their serials.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stored {
    pub head: Head,
    pub queued: Vec<Queued>,
    pub commands: Vec<Remembered>,
    pub summary: Summary,
}

impl Head {
    pub fn owner(&self) -> MachineId {
        MachineId(self.owner_machine_id.clone())
    }

    pub fn guest(&self, user: &str) -> Option<&Guest> {
        self.guests.iter().find(|guest| guest.user == user)
    }

    pub fn child_ids(&self) -> impl DoubleEndedIterator<Item = SessionId> {
        self.children.iter().filter_map(|id| id.parse().ok())
    }

    pub fn is_running(&self) -> bool {
        self.stop_reason() == StopReason::Unspecified
    }

    /// Puts items that are in the order of their serials into the order of their queues.
    pub fn sort(&self, queued: &mut [Queued]) {
        let place =
            |queued: &Queued| self.queue_order.iter().position(|serial| *serial == queued.serial);
        queued.sort_by_cached_key(|queued| place(queued).unwrap_or(usize::MAX));
    }

    pub fn status(&self) -> SessionStatus {
        let state = if self.is_running() { SessionState::Running } else { SessionState::Stopped };
        SessionStatus {
            session_id: self.session_id.clone(),
            owner_machine_id: self.owner_machine_id.clone(),
            generation: self.generation,
            epoch: self.epoch,
            state: state.into(),
            stop_reason: self.stop_reason,
            title: self.title.clone(),
            working_directory: self.working_directory.clone(),
            create_time: self.create_time,
            activity_time: self.activity_time,
            busy: self.turn.is_some() && self.is_running(),
            waiting: self.waiting && self.is_running(),
            parent_session_id: self.ancestors.last().cloned().unwrap_or_default(),
            command_count: self.command_count,
            queue_revision: self.queue_revision,
            approvals: self.approvals,
            continue_in_background: self.continue_in_background,
            agent: self.agent.clone(),
            model: self.model.clone(),
            excerpt: String::new(),
            has_failed_tool: self.has_failed_tool && self.is_running(),
            guests: self.guests.clone(),
        }
    }
}

impl Stored {
    /// Returns whether this input is still in a queue, or in the running turn.
    pub fn is_pending(&self, item_id: &str) -> bool {
        let taken = self.head.turn.iter().flat_map(|turn| &turn.consumed_item_ids);
        taken.chain(self.queued.iter().map(|queued| &queued.item.id)).any(|id| id == item_id)
    }
}
