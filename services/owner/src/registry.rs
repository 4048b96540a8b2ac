//! The root sessions that have a driver. A session never has two.

use std::collections::HashMap;
use std::sync::Arc;

use outrigger_telemetry::trace::Context;
use outrigger_wire::{Code, Error, Operation};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;
use uuid::Uuid;

use crate::Parts;
use crate::driver::{self, Ask, Hold, Letter, Reply};
use crate::replay::Replay;

/// Room for every viewer to have two calls waiting.
const MAILBOX: usize = 2048;

#[derive(Clone)]
pub(crate) struct Registry {
    parts: Arc<Parts>,
    mailboxes: Arc<Mutex<HashMap<Uuid, mpsc::Sender<Box<Letter>>>>>,
    replay: Replay,
    tasks: TaskTracker,
    closing: CancellationToken,
}

/// A driver's place in the registry.
pub(crate) struct Mailbox {
    pub(crate) root: Uuid,
    pub(crate) letters: mpsc::Receiver<Box<Letter>>,
    pub(crate) closing: CancellationToken,
    registry: Registry,
}

impl Registry {
    pub(crate) fn new(parts: Arc<Parts>) -> Self {
        let (mailboxes, replay, tasks, closing) = Default::default();
        Self { parts, mailboxes, replay, tasks, closing }
    }

    /// Hands a request to the session's driver, which is started if there is none.
    pub(crate) async fn ask<T>(
        &self,
        session: Uuid,
        operation: Operation,
        ask: impl FnOnce(Reply<T>) -> Ask,
    ) -> Result<T, Error> {
        let is_driven_root = self.mailboxes.lock().contains_key(&session);
        let root = match is_driven_root {
            true => session,
            false => self.parts.held(session, operation).await?.0.root,
        };
        self.send(root, session, operation, ask).await
    }

    /// Holds the driver of a root still, whoever owns it and whether or not it exists.
    pub(crate) async fn hold(&self, root: Uuid) -> Result<Hold, Error> {
        self.send(root, root, Operation::Takeover, Ask::Hold).await
    }

    async fn send<T>(
        &self,
        root: Uuid,
        session: Uuid,
        operation: Operation,
        ask: impl FnOnce(Reply<T>) -> Ask,
    ) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        self.post(root, operation, Letter { session, ask: ask(reply), trace: Context::current() })?;
        answer.await.unwrap_or_else(|_| Err(self.stopping(operation)))
    }

    /// Runs work that must clean up after itself even if its caller goes away.
    pub(crate) async fn see_through<T: Send + 'static>(
        &self,
        operation: Operation,
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        let work = self.closing.clone().run_until_cancelled_owned(work);
        let done = self.tasks.spawn(work.in_current_span()).await;
        done.ok().flatten().unwrap_or_else(|| Err(self.stopping(operation)))
    }

    /// Runs work until it is done, or the owner closes.
    pub(crate) fn in_background(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.closing.clone().run_until_cancelled_owned(work));
    }

    fn post(&self, root: Uuid, operation: Operation, letter: Letter) -> Result<(), Error> {
        let mut mailboxes = self.mailboxes.lock();
        if self.closing.is_cancelled() {
            return Err(self.stopping(operation));
        }
        if mailboxes.get(&root).is_none_or(mpsc::Sender::is_closed) {
            let (sender, letters) = mpsc::channel(MAILBOX);
            mailboxes.insert(root, sender);
            let mailbox =
                Mailbox { root, letters, closing: self.closing.clone(), registry: self.clone() };
            let span = tracing::info_span!(parent: None, "session", id = %root);
            self.tasks.spawn(
                driver::run(self.parts.clone(), self.replay.clone(), mailbox).instrument(span),
            );
        }
        mailboxes[&root].try_send(letter.into()).map_err(|_| {
            let message = "The session has 2,048 calls waiting. Try again in a moment.";
            operation.error(Code::LimitExceeded, message).retryable(true)
        })
    }

    pub(crate) async fn close(&self) {
        {
            let _no_new_driver = self.mailboxes.lock();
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
}

impl Mailbox {
    /// Gives the place up, unless a request waits.
    pub(crate) fn retire(&self) -> bool {
        let mut mailboxes = self.registry.mailboxes.lock();
        self.letters.is_empty() && mailboxes.remove(&self.root).is_some()
    }
}
