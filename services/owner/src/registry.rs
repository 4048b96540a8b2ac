//! The sessions that have a driver. A session never has two.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use outrigger_wire::{Code, Error, Operation};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;
use uuid::Uuid;

use crate::Parts;
use crate::driver::{self, Ask, Reply};

/// Room for every viewer to have two calls waiting.
const MAILBOX: usize = 2048;

#[derive(Clone)]
pub(crate) struct Registry {
    parts: Arc<Parts>,
    mailboxes: Arc<Mutex<HashMap<Uuid, mpsc::Sender<Ask>>>>,
    tasks: TaskTracker,
    closing: CancellationToken,
}

/// A driver's place in the registry.
pub(crate) struct Mailbox {
    pub(crate) session: Uuid,
    pub(crate) asks: mpsc::Receiver<Ask>,
    pub(crate) closing: CancellationToken,
    registry: Registry,
}

impl Registry {
    pub(crate) fn new(parts: Arc<Parts>) -> Self {
        let (mailboxes, tasks, closing) = Default::default();
        Self { parts, mailboxes, tasks, closing }
    }

    /// Hands a request to the session's driver, which is started if there is none.
    pub(crate) async fn ask<T>(
        &self,
        session: Uuid,
        operation: Operation,
        ask: impl FnOnce(Reply<T>) -> Ask,
    ) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        self.post(session, operation, ask(reply))?;
        answer.await.unwrap_or_else(|_| Err(self.stopping(operation)))
    }

    fn post(&self, session: Uuid, operation: Operation, ask: Ask) -> Result<(), Error> {
        let mut mailboxes = self.mailboxes();
        if self.closing.is_cancelled() {
            return Err(self.stopping(operation));
        }
        if mailboxes.get(&session).is_none_or(mpsc::Sender::is_closed) {
            let (sender, asks) = mpsc::channel(MAILBOX);
            mailboxes.insert(session, sender);
            let mailbox =
                Mailbox { session, asks, closing: self.closing.clone(), registry: self.clone() };
            let span = tracing::info_span!(parent: None, "session", id = %session);
            self.tasks.spawn(driver::run(self.parts.clone(), mailbox).instrument(span));
        }
        mailboxes[&session].try_send(ask).map_err(|_| {
            let message = "The session has 2,048 calls waiting. Try again in a moment.";
            operation.error(Code::LimitExceeded, message).retryable(true)
        })
    }

    pub(crate) async fn close(&self) {
        {
            let _no_new_driver = self.mailboxes();
            self.closing.cancel();
        }
        self.tasks.close();
        self.tasks.wait().await;
    }

    fn stopping(&self, operation: Operation) -> Error {
        let message =
            format!("`{}` is stopping. Try again once it is up.", self.parts.network.name());
        operation.error(Code::Unavailable, message)
    }

    fn mailboxes(&self) -> MutexGuard<'_, HashMap<Uuid, mpsc::Sender<Ask>>> {
        self.mailboxes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Mailbox {
    /// Gives the place up, unless a request waits.
    pub(crate) fn retire(&self) -> bool {
        let mut mailboxes = self.registry.mailboxes();
        self.asks.is_empty() && mailboxes.remove(&self.session).is_some()
    }
}
