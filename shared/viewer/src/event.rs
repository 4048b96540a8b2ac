//! Turns a session's frames into the events that a viewer reacts to.

use std::collections::BTreeSet;

use outrigger_wire::v1::frame::Kind as Frame;
use outrigger_wire::v1::{
    ComponentState, Error, HistoryItem, Snapshot, StopReason, TurnCompleted, ViewerToolCall, Wait,
    queue_operation, streaming_updated,
};

use crate::format;
use crate::placement::ToolSummary;

#[derive(Debug, PartialEq)]
pub enum Event {
    /// Another machine has taken the session over.
    Moved,
    /// A snapshot has replaced the state, so events before it may have been missed.
    Resynced,
    Appended(Box<HistoryItem>),
    /// The model has added text to an item that is still streaming.
    Streamed {
        item_id: String,
        text: String,
    },
    ToolReady {
        name: String,
        containment: String,
    },
    /// A sandbox is weaker than usual. Each caveat is reported once.
    Caveat(String),
    Progress {
        call_id: String,
        /// For a command, its last lines.
        text: String,
        /// What a command has printed since the last such event.
        output: String,
    },
    Waiting(Wait),
    ApprovalsChanged,
    /// The input with this id was removed from its queue before a turn took it.
    InputRemoved(String),
    ViewerToolCall(ViewerToolCall),
    TurnCompleted(Box<TurnCompleted>),
    /// The history may record the same error.
    Failed(Error),
    Stopped(StopReason),
}

/// Remembers what has been reported, so that a later snapshot does not report it again.
#[derive(Default)]
pub struct Tracker {
    generation: Option<u64>,
    ready_tools: BTreeSet<String>,
    caveats: BTreeSet<String>,
}

impl Tracker {
    /// `state` must already include the frame. It may include later frames too.
    pub fn apply(&mut self, frame: Frame, state: &Snapshot) -> Vec<Event> {
        let event = match frame {
            Frame::Snapshot(part) if !part.more => return self.resync(state),
            Frame::ToolsChanged(_) => return self.tool_events(state),
            Frame::QueueChanged(changed) => {
                let removed = |operation| match operation {
                    queue_operation::Kind::ItemRemoved(id) => Some(Event::InputRemoved(id)),
                    _ => None,
                };
                let operations = changed.operations.into_iter();
                return operations.filter_map(|operation| removed(operation.kind?)).collect();
            }
            Frame::HistoryAppended(item) => Event::Appended(item.into()),
            Frame::StreamingUpdated(updated) => match updated.kind {
                Some(streaming_updated::Kind::Text(text)) => {
                    Event::Streamed { item_id: updated.item_id, text }
                }
                _ => return Vec::new(),
            },
            Frame::ToolProgress(progress) => Event::Progress {
                text: format::progress(&progress),
                call_id: progress.call_id,
                output: progress.output,
            },
            Frame::WaitChanged(wait) => Event::Waiting(wait),
            Frame::ApprovalsChanged(_) => Event::ApprovalsChanged,
            Frame::ViewerToolCall(call) => Event::ViewerToolCall(call),
            Frame::TurnCompleted(turn) => Event::TurnCompleted(turn.into()),
            Frame::OperationError(error) => Event::Failed(error),
            Frame::SessionTerminal(terminal) => Event::Stopped(terminal.reason()),
            _ => return Vec::new(),
        };
        vec![event]
    }

    /// The events of a whole snapshot, such as the first one of an attachment.
    pub fn resync(&mut self, state: &Snapshot) -> Vec<Event> {
        let mut events = Vec::new();
        if self.generation.replace(state.generation).is_some_and(|old| old != state.generation) {
            events.push(Event::Moved);
        }
        events.push(Event::Resynced);
        events.extend(self.tool_events(state));
        events
    }

    fn tool_events(&mut self, state: &Snapshot) -> Vec<Event> {
        let mut events = Vec::new();
        for tool in state.tools.iter().map(ToolSummary::from) {
            if tool.state != ComponentState::Ready {
                self.ready_tools.remove(&tool.name);
            } else if self.ready_tools.insert(tool.name.clone()) {
                let containment = tool.condition().text;
                events.push(Event::ToolReady { name: tool.name, containment });
            }
            if !tool.caveat.is_empty() && self.caveats.insert(tool.caveat.clone()) {
                events.push(Event::Caveat(tool.caveat));
            }
        }
        events
    }
}
