//! What a session shows of its descendants.

use outrigger_wire::SessionId;
use outrigger_wire::v1::{Modal, Subagent, SubagentsChanged, frame};

use super::{Chat, Now};

/// A session's descendants, taken together.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Family {
    pub subagents: Vec<Subagent>,
    pub modals: Vec<Modal>,
    /// The descendants' viewers, which count as the session's own.
    pub viewers: u32,
}

impl Family {
    /// Adds one descendant.
    pub fn add(&mut self, chat: &Chat) {
        let status = chat.head.status();
        self.subagents.push(Subagent {
            session_id: status.session_id,
            parent_session_id: status.parent_session_id,
            name: chat.information.name.clone(),
            state: status.state,
            busy: status.busy,
        });
        self.modals.extend(chat.modals().cloned());
        self.viewers += chat.viewer_count();
    }
}

impl Chat {
    /// Records a new child. This is committed before the child itself is stored.
    pub fn adopt(&mut self, child: SessionId) {
        self.head.children.push(child.to_string());
    }

    pub fn set_family(&mut self, family: Family, now: Now) {
        self.now = now;
        let old = std::mem::replace(&mut self.family, family.clone());
        if old.subagents != family.subagents {
            self.emit(frame::Kind::SubagentsChanged(SubagentsChanged {
                subagents: family.subagents,
            }));
        }
        let lacks =
            |modals: &[Modal], modal: &Modal| modals.iter().all(|other| other.id != modal.id);
        for gone in old.modals.iter().filter(|modal| lacks(&family.modals, modal)) {
            self.dismissed(gone.id.clone());
        }
        for new in family.modals.into_iter().filter(|modal| lacks(&old.modals, modal)) {
            self.head.waiting = true;
            self.emit(frame::Kind::ModalRaised(new));
        }
        if old.viewers != family.viewers {
            self.retention_changed();
        }
    }
}
