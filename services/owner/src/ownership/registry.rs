//! The root sessions that have a driver. A session never has two.

use std::collections::HashMap;
use std::sync::Arc;

use futures::future::BoxFuture;
use outrigger_wire::{Code, Error, Operation, SessionId};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use super::requests::{DriverRequest, Envelope, Hold};
use crate::{OwnerState, Reply};

/// The mailbox has room for two waiting calls from every viewer.
const MAILBOX: usize = 2048;

type Serve = dyn Fn(Mailbox) -> BoxFuture<'static, ()> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Registry {
    state: Arc<OwnerState>,
    mailboxes: Arc<Mutex<HashMap<SessionId, mpsc::Sender<Box<Envelope>>>>>,
    serve: Arc<Serve>,
    tasks: TaskTracker,
    closing: CancellationToken,
}

/// The receiving end of one driver's requests.
pub(crate) struct Mailbox {
    pub(crate) root: SessionId,
    pub(crate) envelopes: mpsc::Receiver<Box<Envelope>>,
    pub(crate) closing: CancellationToken,
    registry: Registry,
}

impl Registry {
    /// `serve` makes the driver of a root session, which runs until it retires its mailbox.
    pub(crate) fn new(
        state: Arc<OwnerState>,
        serve: impl Fn(Mailbox) -> BoxFuture<'static, ()> + Send + Sync + 'static,
    ) -> Self {
        Self {
            state,
            mailboxes: Arc::default(),
            serve: Arc::new(serve),
            tasks: TaskTracker::new(),
            closing: CancellationToken::new(),
        }
    }

    /// Hands a request to the session's driver, which is started if there is none.
    pub(crate) async fn request<T>(
        &self,
        session: SessionId,
        operation: Operation,
        request: impl FnOnce(Reply<T>) -> DriverRequest,
    ) -> Result<T, Error> {
        let is_driven_root = self.mailboxes.lock().contains_key(&session);
        let root = if is_driven_root {
            session
        } else {
            self.state.find_held(session, operation).await?.0.root
        };
        let (reply, response) = oneshot::channel();
        self.post(root, operation, Envelope::new(session, request(reply)))?;
        response.await.unwrap_or_else(|_| Err(self.stopping(operation)))
    }

    /// Pauses a root's driver, whoever owns the session and whether or not it exists.
    pub(crate) async fn hold(&self, root: SessionId) -> Result<Hold, Error> {
        let (reply, response) = oneshot::channel();
        self.post(root, Operation::Takeover, Envelope::new(root, DriverRequest::Hold(reply)))?;
        response.await.unwrap_or_else(|_| Err(self.stopping(Operation::Takeover)))
    }

    /// Runs work that must clean up after itself even if its caller goes away.
    pub(crate) async fn run_to_completion<T: Send + 'static>(
        &self,
        operation: Operation,
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        let work = self.closing.clone().run_until_cancelled_owned(work);
        let done = self.tasks.spawn(work.in_current_span()).await;
        done.ok().flatten().unwrap_or_else(|| Err(self.stopping(operation)))
    }

    /// Runs work until it is done, or the owner closes.
    pub(crate) fn spawn_background(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.closing.clone().run_until_cancelled_owned(work));
    }

    fn post(&self, root: SessionId, operation: Operation, envelope: Envelope) -> Result<(), Error> {
        let mut mailboxes = self.mailboxes.lock();
        if self.closing.is_cancelled() {
            return Err(self.stopping(operation));
        }
        if mailboxes.get(&root).is_none_or(mpsc::Sender::is_closed) {
            let (sender, envelopes) = mpsc::channel(MAILBOX);
            mailboxes.insert(root, sender);
            let mailbox =
                Mailbox { root, envelopes, closing: self.closing.clone(), registry: self.clone() };
            let span = tracing::info_span!(parent: None, "session", id = %root);
            self.tasks.spawn((self.serve)(mailbox).instrument(span));
        }
        mailboxes[&root].try_send(envelope.into()).map_err(|_| {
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
            format!("`{}` is stopping. Try again once it is up.", self.state.network.name());
        operation.error(Code::Unavailable, message)
    }
}

impl Mailbox {
    /// Leaves the registry unless a request is waiting, and returns whether it has left.
    pub(crate) fn retire(&self) -> bool {
        let mut mailboxes = self.registry.mailboxes.lock();
        self.envelopes.is_empty() && mailboxes.remove(&self.root).is_some()
    }
}
