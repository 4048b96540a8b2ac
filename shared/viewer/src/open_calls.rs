//! The calls that have no result yet: which of them run, and the order of their approvals.

use outrigger_wire::v1::{HistoryItem, Role, Snapshot};

use crate::call::{RUNNING, ToolCard};
use crate::format::{Badge, Tone};
use crate::question::{self, Question};

#[derive(Clone, Copy, Debug, PartialEq)]
enum CallState {
    Running,
    AwaitsApproval,
    /// An earlier call has no result yet.
    Queued,
}

/// The ids of the latest step's open calls, in the model's order.
///
/// A snapshot does not say which calls overlap, so one that follows another counts as queued until
/// it reports progress.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OpenCalls(Vec<(String, CallState)>);

/// The end of the history from the model's last item on, which is all that [`OpenCalls`] reads.
pub fn latest_step(history: &[HistoryItem]) -> &[HistoryItem] {
    let start = history.iter().rposition(|item| item.role() == Role::Assistant);
    &history[start.unwrap_or(history.len())..]
}

fn session_id(state: &Snapshot) -> &str {
    state.information.as_ref().map_or("", |session| &session.session_id)
}

impl OpenCalls {
    pub fn of(state: &Snapshot) -> Self {
        let step = latest_step(&state.history);
        let mut open = Vec::new();
        for call in step.iter().flat_map(HistoryItem::tool_calls) {
            let id = &call.call_id;
            if step.iter().flat_map(HistoryItem::tool_results).any(|done| done.call_id == *id) {
                continue;
            }
            let own = state.modals.iter().filter(|modal| modal.session_id == session_id(state));
            let mut asked = own.filter_map(|modal| modal.tool_call.as_ref());
            let call_state = if asked.any(|asked| asked.call_id == *id) {
                CallState::AwaitsApproval
            } else if open.is_empty() {
                CallState::Running
            } else {
                CallState::Queued
            };
            open.push((id.clone(), call_state));
        }
        Self(open)
    }

    /// A call that reports progress is running.
    pub fn note_progress(&mut self, call_id: &str) {
        for (id, state) in &mut self.0 {
            if id == call_id && *state == CallState::Queued {
                *state = CallState::Running;
            }
        }
    }

    pub fn contains(&self, call_id: &str) -> bool {
        self.position(call_id).is_some()
    }

    fn position(&self, call_id: &str) -> Option<usize> {
        self.0.iter().position(|(id, _)| id == call_id)
    }

    pub fn status(&self, card: &ToolCard) -> Badge {
        let position = self.position(card.call_id).filter(|_| card.result.is_none());
        match position.map(|at| self.0[at].1) {
            Some(CallState::Running) => Tone::Plain.badge(RUNNING),
            Some(CallState::AwaitsApproval) => Tone::Warning.badge("needs approval"),
            Some(CallState::Queued) => Tone::Plain.badge("queued"),
            None => card.status(),
        }
    }

    /// The open questions: the session's approvals in the order of their calls, and then the rest.
    pub fn questions(&self, state: &Snapshot) -> Vec<Question> {
        let mut questions = Vec::from_iter(question::open(state));
        questions.sort_by_key(|question| {
            let call = question.call.as_ref().filter(|_| question.session_id == session_id(state));
            call.and_then(|call| self.position(&call.call_id)).unwrap_or(usize::MAX)
        });
        questions
    }
}
