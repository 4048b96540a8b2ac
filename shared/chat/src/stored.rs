//! What a store keeps of a chat. The tags are a file format: add to them, and never reuse one.

use outrigger_wire::v1::{
    Applied, HistoryItem, QueueItem, SessionState, SessionStatus, StopReason, ToolCall,
    TurnCompleted, Usage,
};
use prost::Message;
use prost_types::Timestamp;

/// The small part of a session, which each commit replaces.
#[derive(Clone, PartialEq, Message)]
pub struct Head {
    #[prost(string, tag = 1)]
    pub session_id: String,
    #[prost(string, tag = 2)]
    pub owner_machine_id: String,
    #[prost(uint64, tag = 3)]
    pub generation: u64,
    #[prost(uint64, tag = 4)]
    pub epoch: u64,
    /// Unspecified while a runtime exists.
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
}

/// Input that waits.
#[derive(Clone, PartialEq, Message)]
pub struct Queued {
    /// Orders the items, and is the record's key.
    #[prost(uint64, tag = 1)]
    pub serial: u64,
    #[prost(message, required, tag = 2)]
    pub item: QueueItem,
}

/// A command that was applied.
#[derive(Clone, PartialEq, Message)]
pub struct Remembered {
    #[prost(uint64, tag = 1)]
    pub serial: u64,
    #[prost(string, tag = 2)]
    pub command_id: String,
    /// The SHA-256 of the command.
    #[prost(bytes, tag = 3)]
    pub digest: Vec<u8>,
    #[prost(message, required, tag = 4)]
    pub applied: Applied,
}

/// One write.
#[derive(Clone, Debug)]
pub enum Change {
    Head(Box<Head>),
    Append(HistoryItem),
    Enqueue(Queued),
    Dequeue { serial: u64 },
    Remember(Remembered),
    Forget { serial: u64 },
    Turn { serial: u64, completed: TurnCompleted },
}

/// All that a chat is restored from. The lists are in the order of their serials.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stored {
    pub head: Head,
    pub queued: Vec<Queued>,
    pub commands: Vec<Remembered>,
}

impl Head {
    pub fn is_running(&self) -> bool {
        self.stop_reason() == StopReason::Unspecified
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
            busy: self.turn.is_some(),
            waiting: false,
            continue_in_background: self.continue_in_background,
        }
    }
}
