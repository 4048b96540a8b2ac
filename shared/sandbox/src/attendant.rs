//! Whoever hears a running sandbox's notices, and answers its questions.

use outrigger_wire::v1::sandbox_question::Subject;
use outrigger_wire::v1::{SandboxDecision, SandboxNotice};
use tokio::sync::{mpsc, oneshot};

/// More than a sandbox can have open, so that only a flood of notices loses any.
const QUEUED: usize = 128;

pub enum Event {
    Notice(SandboxNotice),
    /// Dropping the sender refuses. It closes when the asker has gone.
    Question(Subject, oneshot::Sender<SandboxDecision>),
}

/// The sandbox's end. The default is nobody, so every question is refused.
#[derive(Clone, Default)]
pub struct Attendant(Option<mpsc::Sender<Event>>);

impl Attendant {
    pub fn new() -> (Self, mpsc::Receiver<Event>) {
        let (sender, events) = mpsc::channel(QUEUED);
        (Self(Some(sender)), events)
    }

    pub fn notify(&self, text: String, important: bool) {
        if important {
            tracing::warn!("{text}");
        }
        let Some(events) = &self.0 else { return };
        // Room is kept for what a person must see.
        if important || events.capacity() > QUEUED / 2 {
            drop(events.try_send(Event::Notice(SandboxNotice { text, important })));
        }
    }

    /// Dropping this withdraws the question.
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
