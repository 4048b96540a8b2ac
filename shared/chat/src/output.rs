//! What a chat asks of its driver.

use outrigger_wire::SessionId;
use outrigger_wire::v1::{ModalResponse, RuleScope, ToolCall, frame};

use crate::{Attempt, Change, ViewerId};

/// The driver must handle these fields in the order in which they are declared.
#[derive(Debug, Default)]
pub struct Output {
    /// These changes must be committed atomically.
    pub changes: Vec<Change>,
    pub frames: Vec<frame::Kind>,
    pub effects: Vec<Effect>,
}

impl Output {
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.frames.is_empty() && self.effects.is_empty()
    }
}

/// Work for the driver, once the changes are on disk.
#[derive(Debug, PartialEq)]
pub enum Effect {
    /// Start the tool at this index of the definition.
    Launch(usize),
    /// Ask the model for a step that follows the first `history_length` items.
    Generate {
        attempt: Attempt,
        history_length: u64,
    },
    Call {
        attempt: Attempt,
        call: ToolCall,
    },
    /// Give up the step or the calls in flight.
    Cancel,
    /// Give this answer to whoever raised the modal.
    Answer(ModalResponse),
    /// Keep command rules for these prefixes.
    Allow {
        scope: RuleScope,
        prefixes: Vec<String>,
    },
    /// Give this answer to the descendant whose modal it is.
    Forward {
        session_id: SessionId,
        response: ModalResponse,
    },
    /// Start this child if it is stopped.
    Open(SessionId),
    /// Close this viewer's stream.
    Release(ViewerId),
    /// End every component, then call [`crate::Chat::disposed`] before any other input.
    Dispose,
}
