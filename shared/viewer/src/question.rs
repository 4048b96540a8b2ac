//! The questions and approvals that wait for a person. The API calls them modals.

use outrigger_wire::v1::{Modal, ModalKind, ModalOption, Snapshot, ToolCall};

use crate::format::revealed;
use crate::intent::Intent;

#[derive(Clone, Debug, PartialEq)]
pub struct Question {
    pub id: String,
    /// The session that is blocked: the one being viewed, or one of its subagents.
    pub session_id: String,
    pub is_approval: bool,
    /// Whether any text is an answer, besides the options.
    pub is_freeform: bool,
    /// An approval's prompt is revealed, because it names a function that a server chose.
    pub prompt: String,
    pub options: Vec<ModalOption>,
    /// The call that an approval is for. All of its arguments must be shown.
    pub call: Option<ToolCall>,
}

/// The open questions of a session and its subagents, oldest first.
pub fn open(state: &Snapshot) -> impl Iterator<Item = Question> {
    state.modals.iter().map(Question::from)
}

impl From<&Modal> for Question {
    fn from(modal: &Modal) -> Self {
        let is_approval = modal.kind() == ModalKind::Approval;
        Self {
            id: modal.id.clone(),
            session_id: modal.session_id.clone(),
            is_approval,
            is_freeform: modal.kind() == ModalKind::Freeform,
            prompt: if is_approval { revealed(&modal.prompt) } else { modal.prompt.clone() },
            options: modal.options.clone(),
            call: modal.tool_call.clone(),
        }
    }
}

impl Question {
    pub fn is_open(&self, state: &Snapshot) -> bool {
        state.modals.iter().any(|modal| modal.id == self.id)
    }

    /// The name of the subagent that asks, if one does.
    pub fn subagent<'a>(&self, state: &'a Snapshot) -> Option<&'a str> {
        let asker = state.subagents.iter().find(|child| child.session_id == self.session_id);
        asker.map(|child| child.name.as_str())
    }

    pub fn choose(&self, index: usize) -> Option<Intent> {
        Some(Intent::Choose { modal: self.id.clone(), option: self.options.get(index)?.id.clone() })
    }

    /// This refuses an approval, with the text as the reason.
    pub fn answer(&self, text: String) -> Intent {
        Intent::Answer { modal: self.id.clone(), text }
    }

    pub fn decline(&self) -> Intent {
        Intent::Decline { modal: self.id.clone() }
    }
}
