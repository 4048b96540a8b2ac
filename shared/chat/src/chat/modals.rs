//! Questions that wait for a person. The first answer wins.

use outrigger_wire::v1::modal_response::Answer;
use outrigger_wire::v1::{
    Approvals, ContentPart, EnqueueInput, Modal, ModalDismissed, ModalKind, ModalOption,
    ModalResponse, RuleScope, Sender, ToolCall, frame,
};
use outrigger_wire::{Code, limits};

use super::Chat;
use super::commands::{Denial, invalid};
use super::queues::IMMEDIATE;
use crate::Effect;

/// The answer with which an approval is granted, whichever option granted it.
pub const APPROVE_ONCE: &str = "once";
pub const APPROVE_FOR_SESSION: &str = "session";
/// The options that also make command rules of an approval's prefixes.
pub const ALLOW_IN_SESSION: &str = "rule-session";
pub const ALLOW_IN_PROJECT: &str = "rule-project";
/// This is twice what one step can ask for. Any further modals are declined.
const MAX_MODALS: usize = 256;

/// Why a modal is raised, which decides whether a person sees it.
#[derive(Clone, Debug, PartialEq)]
pub enum Purpose {
    /// `subject` is what "for this session" covers.
    Approval {
        subject: String,
    },
    /// The approval of a shell command, which a person can turn into rules for `prefixes`.
    CommandApproval {
        subject: String,
        prefixes: Vec<String>,
    },
    /// An approval that only a person can give, and `--yes` cannot.
    PersonalApproval {
        subject: String,
    },
    Question,
    /// Whether a turn that seems stuck may go on. No setting answers this in a person's place.
    StuckCheck,
}

impl Purpose {
    fn subject(&self) -> Option<&String> {
        match self {
            Self::Approval { subject }
            | Self::CommandApproval { subject, .. }
            | Self::PersonalApproval { subject } => Some(subject),
            Self::Question | Self::StuckCheck => None,
        }
    }
}

pub(super) struct OpenModal {
    modal: Modal,
    purpose: Purpose,
}

/// Makes a modal that asks for an approval, with the call that needs it.
pub fn approval(prompt: String, tool_call: Option<ToolCall>) -> Modal {
    let options = [
        (APPROVE_ONCE, "Allow once"),
        (APPROVE_FOR_SESSION, "Allow for this session"),
        ("refuse", "Refuse"),
    ];
    Modal {
        kind: ModalKind::Approval.into(),
        prompt,
        options: options
            .map(|(id, label)| ModalOption { id: id.into(), label: label.into() })
            .into(),
        tool_call,
        ..Default::default()
    }
}

impl Chat {
    /// Returns whether a person is at one of its viewers, or at one of a session above it.
    pub fn is_attended(&self) -> bool {
        self.is_attended_above || self.viewers.iter().any(|viewer| viewer.is_interactive)
    }

    pub fn set_attended_above(&mut self, is_attended: bool) {
        self.is_attended_above = is_attended;
    }

    /// Opens a modal whose id is new, if a person is needed. It ends in an [`Effect::Answer`],
    /// unless it is withdrawn.
    pub fn raise(&mut self, mut modal: Modal, purpose: Purpose) {
        let approvals = self.approvals();
        let is_personal = matches!(purpose, Purpose::PersonalApproval { .. });
        let guest = self.turn_guest();
        if let Some(guest) = guest.filter(|_| purpose.subject().is_some()) {
            modal.prompt = format!("For a message from {guest}: {}", modal.prompt);
            modal.options.retain(|option| option.id != APPROVE_FOR_SESSION);
        }
        let is_approved = |subject: &String| match approvals {
            _ if guest.is_some() => false,
            Approvals::Allow if !is_personal => true,
            Approvals::Refuse => false,
            _ => self.head.approved.contains(subject),
        };
        if purpose.subject().is_some_and(is_approved) {
            return self.answer(modal.id, Answer::OptionId(APPROVE_ONCE.into()));
        }
        // A sandbox asks about a call that is running already.
        if let Some(call) = modal.tool_call.as_ref().filter(|_| !is_personal) {
            self.set_held(&call.call_id, true);
        }
        let needs_person =
            purpose == Purpose::StuckCheck || (is_personal && approvals == Approvals::Allow);
        let may_wait = matches!(approvals, Approvals::Ask | Approvals::Unspecified)
            || (needs_person && self.is_attended());
        if !may_wait || self.modals.len() >= MAX_MODALS {
            return self.answer(modal.id, Answer::Declined(true));
        }
        modal.session_id.clone_from(&self.head.session_id);
        self.emit(frame::Kind::ModalRaised(modal.clone()));
        self.modals.push(OpenModal { modal, purpose });
        self.head.waiting = true;
    }

    /// Closes a modal whose asker has gone.
    pub fn withdraw(&mut self, modal_id: &str) {
        if self.modals.extract_if(.., |open| open.modal.id == modal_id).count() > 0 {
            self.dismissed(modal_id.into());
        }
    }

    /// Returns the session's own open modals, without those of its descendants.
    pub fn modals(&self) -> impl Iterator<Item = &Modal> {
        self.modals.iter().map(|open| &open.modal)
    }

    /// Settles one of its own modals with an answer that has been checked.
    pub fn settle_modal(&mut self, response: ModalResponse) {
        let Some(open) = self.modals.iter().find(|open| open.modal.id == response.modal_id) else {
            return;
        };
        let answer = response.answer.unwrap_or(Answer::Declined(true));
        let for_session = answer == Answer::OptionId(APPROVE_FOR_SESSION.into());
        let purpose = open.purpose.clone();
        // A call's result has the reason, but an agent or a sandbox is told only of the refusal.
        let has_result = !self.is_agent
            && open.modal.tool_call.is_some()
            && !matches!(purpose, Purpose::PersonalApproval { .. });
        if let Answer::Text(reason) = &answer
            && purpose.subject().is_some()
            && !has_result
        {
            self.steer(format!("[The user refused an approval, and says: {reason}]"));
        }
        if let (Purpose::CommandApproval { prefixes, .. }, Answer::OptionId(id)) =
            (&purpose, &answer)
            && [ALLOW_IN_SESSION, ALLOW_IN_PROJECT].contains(&id.as_str())
        {
            let scope =
                if id == ALLOW_IN_PROJECT { RuleScope::Project } else { RuleScope::Session };
            self.output.effects.push(Effect::Allow { scope, prefixes: prefixes.clone() });
            return self.answer(response.modal_id, Answer::OptionId(APPROVE_ONCE.into()));
        }
        let Some(subject) = purpose.subject().filter(|_| for_session).cloned() else {
            return self.answer(response.modal_id, answer);
        };
        let covered = self.modals.iter().filter(|open| open.purpose.subject() == Some(&subject));
        for id in covered.map(|open| open.modal.id.clone()).collect::<Vec<_>>() {
            self.answer(id, Answer::OptionId(APPROVE_ONCE.into()));
        }
        self.head.approved.push(subject);
    }

    fn steer(&mut self, text: String) {
        let input =
            EnqueueInput { queue_id: IMMEDIATE.into(), parts: vec![ContentPart::text(text)] };
        if self.information.accepts_user_input {
            // If the queues are full, the refusal still holds.
            drop(self.enqueue(("outrigger", Sender::Unspecified), input, Approvals::Unspecified));
        }
    }

    pub(super) fn respond(&mut self, response: ModalResponse) -> Result<(), Denial> {
        let Some(modal) = self.open_modals().find(|modal| modal.id == response.modal_id) else {
            return invalid("That modal is not open. It may have been answered already.");
        };
        match &response.answer {
            Some(Answer::Text(text)) if text.len() > limits::ITEM_BYTES => {
                return Err(Denial::Refused(Code::LimitExceeded, "An answer is limited to 1 MiB."));
            }
            Some(Answer::Text(_)) if modal.kind() != ModalKind::MultipleChoice => {}
            Some(Answer::OptionId(id)) if modal.options.iter().any(|option| option.id == *id) => {}
            Some(Answer::Declined(true)) => {}
            _ => {
                return invalid(
                    "Answer with one of its options, with text unless it is a multiple choice, or decline.",
                );
            }
        }
        let session_id = modal.session_id.clone();
        if session_id == self.head.session_id {
            self.settle_modal(response);
        } else {
            self.family.modals.retain(|modal| modal.id != response.modal_id);
            self.dismissed(response.modal_id.clone());
            if let Ok(session_id) = session_id.parse() {
                self.output.effects.push(Effect::Forward { session_id, response });
            }
        }
        Ok(())
    }

    /// Returns the open modals of the session and of its descendants, ordered by id.
    pub(super) fn open_modals(&self) -> impl Iterator<Item = &Modal> {
        let mut modals: Vec<_> = self.modals().chain(&self.family.modals).collect();
        modals.sort_by_key(|modal| &modal.id);
        modals.into_iter()
    }

    pub(super) fn decline_modals(&mut self) {
        while let Some(open) = self.modals.last() {
            self.answer(open.modal.id.clone(), Answer::Declined(true));
        }
    }

    fn answer(&mut self, modal_id: String, answer: Answer) {
        let call = self
            .modals()
            .find(|modal| modal.id == modal_id)
            .and_then(|modal| modal.tool_call.as_ref());
        if let Some(call) = call
            && answer == Answer::OptionId(APPROVE_ONCE.into())
        {
            self.set_held(&call.call_id.clone(), false);
        }
        self.withdraw(&modal_id);
        self.output.effects.push(Effect::Answer(ModalResponse { modal_id, answer: Some(answer) }));
    }

    pub(super) fn dismissed(&mut self, modal_id: String) {
        let is_waiting = self.open_modals().next().is_some();
        self.head.waiting = is_waiting;
        self.emit(frame::Kind::ModalDismissed(ModalDismissed { modal_id }));
    }
}
