//! A session at a glance: its header, its approval mode and its subagents.

use outrigger_wire::limits;
use outrigger_wire::v1::{Approvals, Immediacy, SessionState, Snapshot};

use crate::format::{self, Badge, Tone};
use crate::queue;

/// An approval mode as a menu offers it.
pub struct ApprovalChoice {
    pub mode: Approvals,
    pub label: &'static str,
    pub description: &'static str,
}

pub const APPROVAL_CHOICES: [ApprovalChoice; 3] = [
    ApprovalChoice { mode: Approvals::Ask, label: "Ask me", description: "Ask me" },
    ApprovalChoice {
        mode: Approvals::Allow,
        label: "Allow all",
        description: "Allow every call, and public hosts",
    },
    ApprovalChoice {
        mode: Approvals::Refuse,
        label: "Refuse all",
        description: "Refuse every call that needs an approval",
    },
];

pub struct Header<'a> {
    pub title: &'a str,
    pub model: &'a str,
    /// The tokens, the cost and how full the context is. This is empty until the model has reported some.
    pub usage: String,
    /// What holds the turn up, if anything does. It is escaped.
    pub wait: Option<String>,
    /// What the session is doing, provided that it is running.
    pub activity: Badge,
    pub accepts_input: bool,
    /// Who else has the session, if anyone does.
    pub sharing: Option<String>,
    /// The viewer is not the owning user's.
    pub is_guest: bool,
    pub continues_in_background: bool,
    pub viewer_count: u32,
}

impl<'a> Header<'a> {
    pub fn of(state: &'a Snapshot) -> Self {
        let information = state.information.as_ref();
        let retention = state.retention.unwrap_or_default();
        let wait =
            state.wait.as_ref().and_then(format::wait).map(|wait| format::escape(&wait, &[]));
        let activity = match &wait {
            _ if !state.modals.is_empty() => Tone::Warning.badge("waiting"),
            Some(wait) => Tone::Warning.badge(wait),
            None => running(state.busy),
        };
        let usage =
            Some(format::usage(&state.usage.unwrap_or_default())).filter(|text| !text.is_empty());
        let usage =
            Vec::from_iter(usage.into_iter().chain(state.context.and_then(format::context)));
        let title =
            information.map(|it| if it.title.is_empty() { &it.display_name } else { &it.title });
        Self {
            title: title.map_or("", String::as_str),
            model: information.map_or("", |session| session.model_id()),
            usage: usage.join(" · "),
            wait,
            activity,
            accepts_input: information.is_none_or(|session| session.accepts_user_input),
            sharing: information.and_then(|it| format::sharing(&it.shared_by, &it.guests)),
            is_guest: information.is_some_and(|it| !it.shared_by.is_empty()),
            continues_in_background: retention.continue_in_background,
            viewer_count: retention.viewer_count,
        }
    }
}

fn running(is_busy: bool) -> Badge {
    if is_busy { Tone::Good.badge("working") } else { Tone::Plain.badge("idle") }
}

/// The mode of the running turn, or else of the next turn that this viewer starts. `own_turns` is
/// the mode that the viewer sends with its input, which may be unspecified.
pub fn approval_mode(state: &Snapshot, own_turns: Approvals) -> Approvals {
    let mut modes = state.approvals.unwrap_or_default();
    if !state.busy {
        modes.set_turn(own_turns);
    }
    modes.in_effect()
}

/// Whether a turn is running, or input is waiting that will start one.
pub fn has_work(state: &Snapshot) -> bool {
    state.busy || queue::rows(state).iter().any(|row| row.immediacy != Immediacy::Held)
}

#[derive(Debug, PartialEq)]
pub struct SubagentRow<'a> {
    pub session_id: &'a str,
    pub name: &'a str,
    /// A child of the viewed session has depth 1.
    pub depth: usize,
    pub activity: Badge,
    pub is_working: bool,
    pub has_question: bool,
}

/// The session's descendants, each followed by its own.
pub fn subagent_tree(state: &Snapshot) -> Vec<SubagentRow<'_>> {
    let session_id = state.information.as_ref().map_or("", |session| &session.session_id);
    descendants(state, session_id, 1)
}

fn descendants<'a>(state: &'a Snapshot, parent_id: &str, depth: usize) -> Vec<SubagentRow<'a>> {
    let mut rows = Vec::new();
    if depth > limits::SUBAGENT_DEPTH {
        return rows;
    }
    for child in state.subagents.iter().filter(|child| child.parent_session_id == parent_id) {
        let is_running = child.state() == SessionState::Running;
        rows.push(SubagentRow {
            session_id: &child.session_id,
            name: &child.name,
            depth,
            activity: if is_running { running(child.busy) } else { Tone::Plain.badge("stopped") },
            is_working: is_running && child.busy,
            has_question: state.modals.iter().any(|modal| modal.session_id == child.session_id),
        });
        rows.extend(descendants(state, &child.session_id, depth + 1));
    }
    rows
}
