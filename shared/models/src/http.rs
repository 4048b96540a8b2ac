//! Providers with an HTTP API.
//!
//! A step turns the history into a `transcript` that any API takes, has a `wire` adapter encode it
//! and decode the `answer`, and on a `rejection` either adapts the request, retries or fails.

mod adapt;
mod answer;
mod body;
mod client;
mod endpoint;
mod exchange;
mod failure;
mod learned;
mod listing;
mod message;
mod rejection;
mod replay;
mod retry;
mod schema;
mod secrets;
mod step;
mod transcript;
mod wire;

use std::sync::Arc;

use futures::channel::mpsc;
use futures::{FutureExt, SinkExt, StreamExt, stream};
use outrigger_manifest::Model;
use outrigger_wire::Error;
use parking_lot::Mutex;

use self::adapt::Repairs;
pub use self::client::client;
pub use self::endpoint::Endpoint;
pub use self::failure::{stalled, unreachable};
pub use self::listing::{ModelInfo, list};
pub use self::rejection::Rejection;
pub use self::secrets::SecretMask;
pub use self::transcript::images;
use crate::{Event, Host, Prompt, Provider, Step};

/// How many events a step may produce before its caller reads them.
const EVENT_BUFFER: usize = 16;

pub(crate) struct HttpProvider(Arc<Conversation>);

struct Conversation {
    model: Model,
    host: Host,
    state: Mutex<ConversationState>,
}

/// What a conversation keeps from one step to the next.
#[derive(Default)]
struct ConversationState {
    repairs: Repairs,
    /// The context window that the caller was last told of.
    reported_window: Option<u32>,
    /// The endpoint has answered before, so one that cannot be reached now may soon be back.
    has_connected: bool,
    /// The tries that a broken answer has used, if the caller is about to ask for it again.
    used_tries: u32,
}

/// Sends a step's events to its caller.
struct Outbox {
    sender: mpsc::Sender<Result<Event, Error>>,
    /// The caller has been sent text or reasoning, which cannot be taken back.
    has_sent_output: bool,
}

impl Outbox {
    async fn send(&mut self, event: Event) {
        // A caller that has gone needs no more events.
        drop(self.sender.send(Ok(event)).await);
    }

    async fn end(mut self, last: Result<Event, Error>) {
        drop(self.sender.send(last).await);
    }
}

impl HttpProvider {
    pub(crate) fn new(model: Model, host: Host) -> Result<Self, Error> {
        Endpoint::new(&model, &host)?;
        Ok(Self(Arc::new(Conversation { model, host, state: Mutex::default() })))
    }
}

impl Provider for HttpProvider {
    fn step(&self, prompt: Arc<Prompt>) -> Step {
        let (sender, events) = mpsc::channel(EVENT_BUFFER);
        let work = step::run(self.0.clone(), prompt, Outbox { sender, has_sent_output: false })
            .into_stream();
        stream::select(events, work.filter_map(|()| async { None })).boxed()
    }
}
