//! Events from a component's sandbox. Its questions go to a person, and its notices into a result.

use std::collections::HashMap;
use std::sync::Arc;

use futures::future::BoxFuture;
use outrigger_chat::{APPROVE_ONCE, Purpose, SandboxReport, approval};
use outrigger_wire::v1::modal_response::Answer;
use outrigger_wire::v1::sandbox_event::Kind;
use outrigger_wire::v1::sandbox_question::Subject;
use outrigger_wire::v1::{
    Modal, ModalOption, SandboxAnswer, SandboxDecision, SandboxEvent, SandboxNotice,
    SandboxQuestion, ToolCall,
};
use outrigger_wire::{MachineId, limits};
use parking_lot::Mutex;
use prost::Message;
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use super::{Event, Events, Report};
use crate::plan::Site;

const FOR_PROJECT: &str = "project";
/// A host is not trusted to keep to its own limits. Past these, a question is refused and a notice dropped.
const OPEN_QUESTIONS: usize = 64;
const QUESTION_BYTES: usize = 32 << 10;
const NOTICES: usize = 16;
const NOTICE_BYTES: usize = 2 << 10;

/// Sends an answer to the sandbox's host.
pub(super) type SendAnswer = Arc<dyn Fn(SandboxAnswer) -> BoxFuture<'static, ()> + Send + Sync>;

/// What a component's calls need to know of its sandbox.
#[derive(Default)]
pub(super) struct SandboxState {
    notices: Mutex<Vec<String>>,
    /// The call that a change would be made by, if nothing else runs in that sandbox.
    pub(super) changing: Mutex<Option<ToolCall>>,
    /// Each open question holds a clone of this.
    asking: Arc<()>,
}

/// Where a [`SandboxListener`] sends what it receives.
pub(super) struct SandboxHooks {
    pub(super) events: Events,
    pub(super) reply: SendAnswer,
    pub(super) state: Option<Arc<SandboxState>>,
}

/// Handles one sandbox's events. Dropping it withdraws its open questions.
pub(super) struct SandboxListener {
    component: String,
    machine_id: MachineId,
    /// Names the component and its machine.
    asker: String,
    events: Events,
    reply: SendAnswer,
    questions: HashMap<u64, AbortOnDropHandle<()>>,
    /// This is `None` if notices cannot be added to a result. Each is then shown to the user.
    state: Option<Arc<SandboxState>>,
}

impl SandboxState {
    pub(super) fn is_asking(&self) -> bool {
        Arc::strong_count(&self.asking) > 1
    }

    /// Takes the pending notices, as lines to append to a result.
    pub(super) fn take_notices(&self) -> String {
        self.notices.lock().drain(..).map(|text| format!("\n[{text}]")).collect()
    }
}

impl SandboxListener {
    pub(super) fn new(component: &str, site: &Site, hooks: SandboxHooks) -> Self {
        let SandboxHooks { events, reply, state } = hooks;
        Self {
            asker: format!("`{component}` on `{}`", site.placement.machine_name),
            component: component.into(),
            machine_id: MachineId(site.placement.machine_id.clone()),
            questions: HashMap::new(),
            events,
            reply,
            state,
        }
    }

    pub(super) fn handle_event(&mut self, event: SandboxEvent) {
        match event.kind {
            Some(Kind::Notice(notice)) => self.note(notice),
            Some(Kind::Question(question)) => self.ask(question),
            Some(Kind::WithdrawnId(id)) => drop(self.questions.remove(&id)),
            None => {}
        }
    }

    fn note(&self, SandboxNotice { text, important }: SandboxNotice) {
        let text = limits::clipped(&text, NOTICE_BYTES).to_owned();
        if let Some(mut notices) = self
            .state
            .as_ref()
            .map(|state| state.notices.lock())
            .filter(|notices| notices.len() < NOTICES)
        {
            notices.push(text.clone());
        }
        if important || self.state.is_none() {
            let component = self.component.clone();
            let machine_id = self.machine_id.clone();
            let report = Report::Sandbox(SandboxReport { text, component, machine_id });
            if self.events.0.try_send(Event::Report(report.into())).is_err() {
                tracing::warn!("a sandbox's notice could not be recorded");
            }
        }
    }

    fn ask(&mut self, question: SandboxQuestion) {
        self.questions.retain(|_, task| !task.is_finished());
        let is_within_limits =
            self.questions.len() < OPEN_QUESTIONS && question.encoded_len() <= QUESTION_BYTES;
        let asked =
            question.subject.filter(|_| is_within_limits).map(|subject| self.modal(subject));
        let id = question.id;
        let events = self.events.clone();
        let reply = self.reply.clone();
        let asking = self.state.as_ref().map(|state| state.asking.clone());
        let task = tokio::spawn(async move {
            let answer = match asked {
                Some((modal, purpose)) => events.ask(modal, purpose).await,
                None => Answer::Declined(true),
            };
            let decision = match answer {
                Answer::OptionId(id) if id == APPROVE_ONCE => SandboxDecision::Once,
                Answer::OptionId(id) if id == FOR_PROJECT => SandboxDecision::Project,
                _ => SandboxDecision::Unspecified,
            };
            reply(SandboxAnswer { id, decision: decision.into() }).await;
            drop(asking);
        });
        self.questions.insert(id, AbortOnDropHandle::new(task));
    }

    fn modal(&self, mut subject: Subject) -> (Modal, Purpose) {
        let mut call = None;
        if let Subject::Change(change) = &mut subject {
            call = self.state.as_ref().and_then(|state| state.changing.lock().clone());
            change.program =
                call.as_ref().map_or_else(|| change.program.clone(), |call| call.name.clone());
        }
        let mut modal = approval(subject.prompt(&self.asker), call);
        if subject.can_be_kept() {
            let option = ModalOption {
                id: FOR_PROJECT.into(),
                label: "Always allow for this project".into(),
            };
            modal.options.insert(modal.options.len() - 1, option);
        }
        let scope = json!([self.machine_id, subject.scope()]).to_string();
        let purpose = if subject.needs_person() {
            Purpose::PersonalApproval { subject: scope }
        } else {
            Purpose::Approval { subject: scope }
        };
        (modal, purpose)
    }
}
