//! The channel that carries a running sandbox's notices and questions to a person.

use outrigger_wire::v1::sandbox_question::Subject;
use outrigger_wire::v1::{SandboxDecision, SandboxNotice};
use tokio::sync::{mpsc, oneshot};

/// This exceeds the number of questions that can be open, so only a flood of notices loses any.
const QUEUE_CAPACITY: usize = 128;

pub enum Event {
    Notice(SandboxNotice),
    /// Dropping the sender refuses the request. The channel closes if the question is withdrawn.
    Question(Subject, oneshot::Sender<SandboxDecision>),
}

/// The sandbox's end of the channel. The default has no receiver, so it refuses every question.
#[derive(Clone, Default)]
pub struct EventSender(Option<mpsc::Sender<Event>>);

impl EventSender {
    pub fn new() -> (Self, mpsc::Receiver<Event>) {
        let (sender, events) = mpsc::channel(QUEUE_CAPACITY);
        (Self(Some(sender)), events)
    }

    pub fn notify(&self, text: String, important: bool) {
        if important {
            tracing::warn!("{text}");
        }
        let Some(events) = &self.0 else { return };
        // Room is kept for what a person must see.
        if important || events.capacity() > QUEUE_CAPACITY / 2 {
            drop(events.try_send(Event::Notice(SandboxNotice { text, important })));
        }
    }

    /// Dropping the future withdraws the question.
    pub async fn ask(&self, subject: Subject) -> SandboxDecision {
        let (reply, decision) = oneshot::channel();
        match &self.0 {
            // If nobody listens any more, the sender is dropped.
            Some(events) => drop(events.send(Event::Question(subject, reply)).await),
            None => drop(reply),
        }
        decision.await.unwrap_or_default()
    }
}
