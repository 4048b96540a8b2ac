//! Turns a sandbox's notices and questions into messages for its caller, and routes answers back.

use std::collections::BTreeMap;
use std::task::{Context, Poll};

use outrigger_sandbox::{Event, EventSender};
use outrigger_wire::v1::sandbox_event::Kind;
use outrigger_wire::v1::{
    LaunchContext, SandboxAnswer, SandboxDecision, SandboxEvent, SandboxQuestion,
};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

/// The default has no events.
#[derive(Default)]
pub(crate) struct SandboxEvents(Mutex<State>);

#[derive(Default)]
struct State {
    events: Option<mpsc::Receiver<Event>>,
    open: BTreeMap<u64, oneshot::Sender<SandboxDecision>>,
    last_id: u64,
}

impl SandboxEvents {
    /// Also returns the sandbox's end of the channel.
    pub(crate) fn new(context: &LaunchContext) -> (Self, EventSender) {
        if !context.attended {
            return (Self::default(), EventSender::default());
        }
        let (attendant, events) = EventSender::new();
        (Self(State { events: Some(events), ..Default::default() }.into()), attendant)
    }

    /// Safe to cancel.
    pub(crate) async fn next(&self) -> SandboxEvent {
        std::future::poll_fn(|context| self.0.lock().poll(context)).await
    }

    /// Returns the next event, if one is queued.
    pub(crate) fn ready(&self) -> Option<SandboxEvent> {
        let mut state = self.0.lock();
        let event = state.events.as_mut()?.try_recv().ok()?;
        Some(SandboxEvent { kind: Some(state.admit(event)) })
    }

    /// An answer to a question that has been withdrawn is ignored.
    pub(crate) fn answer(&self, answer: SandboxAnswer) {
        if let Some(reply) = self.0.lock().open.remove(&answer.id) {
            reply.send(answer.decision()).ok();
        }
    }
}

impl State {
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<SandboxEvent> {
        let abandoned =
            self.open.extract_if(.., |_, reply| reply.poll_closed(context).is_ready()).next();
        let kind = match abandoned {
            Some((id, _)) => Kind::WithdrawnId(id),
            None => match self.events.as_mut().map(|events| events.poll_recv(context)) {
                Some(Poll::Ready(Some(event))) => self.admit(event),
                _ => return Poll::Pending,
            },
        };
        Poll::Ready(SandboxEvent { kind: Some(kind) })
    }

    fn admit(&mut self, event: Event) -> Kind {
        match event {
            Event::Notice(notice) => Kind::Notice(notice),
            Event::Question(subject, reply) => {
                self.last_id += 1;
                self.open.insert(self.last_id, reply);
                Kind::Question(SandboxQuestion { id: self.last_id, subject: Some(subject) })
            }
        }
    }
}
