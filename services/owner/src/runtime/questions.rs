//! How a task asks a person, and waits.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Poll;

use outrigger_chat::Purpose;
use outrigger_wire::v1::modal_response::Answer;
use outrigger_wire::v1::{Modal, ModalKind, ModalResponse};
use tokio::sync::oneshot;

use super::{Event, Events, Report};

/// Ids sort by age, and no two sessions share one, since a root shows its subagents' modals.
static MODALS: AtomicU64 = AtomicU64::new(1);

pub(super) struct Question {
    modal: Modal,
    purpose: Purpose,
    reply: oneshot::Sender<Answer>,
}

impl Events {
    /// Dropping this withdraws the modal.
    pub(super) async fn ask(&self, modal: Modal, purpose: Purpose) -> Answer {
        let (reply, answer) = oneshot::channel();
        self.send(Event::Question(Question { modal, purpose, reply }.into())).await;
        answer.await.unwrap_or(Answer::Declined(true))
    }

    /// A model's question can never pass for one of the owner's approvals.
    pub(super) async fn ask_for_model(&self, question: Modal) -> ModalResponse {
        let is_choice = question.kind() != ModalKind::Freeform && !question.options.is_empty();
        let kind = if is_choice { ModalKind::MultipleChoice } else { ModalKind::Freeform };
        let modal = Modal {
            kind: kind.into(),
            prompt: question.prompt,
            options: question.options,
            ..Default::default()
        };
        ModalResponse {
            modal_id: question.id,
            answer: Some(self.ask(modal, Purpose::Question).await),
        }
    }
}

/// The tasks that are waiting for an answer, by modal id.
#[derive(Default)]
pub(super) struct Questions(HashMap<String, oneshot::Sender<Answer>>);

impl Questions {
    pub(super) fn open(&mut self, question: Question) -> Report {
        let id = format!("modal-{:012}", MODALS.fetch_add(1, Ordering::Relaxed));
        self.0.insert(id.clone(), question.reply);
        Report::Raised { modal: Modal { id, ..question.modal }, purpose: question.purpose }
    }

    pub(super) fn answer(&mut self, response: ModalResponse) {
        if let Some((reply, answer)) = self.0.remove(&response.modal_id).zip(response.answer) {
            // An asker that has gone needs no answer.
            drop(reply.send(answer));
        }
    }

    /// Returns the id of the next modal whose asker has gone. This is cancel-safe.
    pub(super) async fn abandoned(&mut self) -> String {
        std::future::poll_fn(|context| {
            let mut gone = self.0.extract_if(|_, reply| reply.poll_closed(context).is_ready());
            gone.next().map_or(Poll::Pending, |(id, _)| Poll::Ready(id))
        })
        .await
    }
}
