//! The client for an HTTP MCP server. Its stream of messages outlasts the server's connections,
//! sessions and restarts, and no request that may have run is sent twice.

mod backoff;
mod endpoint;
mod events;
mod exchange;
mod failure;
mod listen;
mod renew;
mod server_requests;
mod session;
mod setup;
mod subscription;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use http::Method;
use outrigger_wire::v1::HttpTransport;
use outrigger_wire::{Code, Error};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub(crate) use self::endpoint::Endpoint;
use self::exchange::Exchange;
use self::failure::Failure;
use self::renew::Waiter;
use self::session::{Phase, Session};
use self::setup::{INITIALIZED, SessionSetup};
use crate::caller::{Caller, Inbound};
use crate::headers::HeaderMappings;
use crate::message::{self, INITIALIZE, Members};

const MAX_OPEN_REQUESTS: usize = 1024;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// The connection of one caller to the server, across all of its sessions.
struct Connection<'a> {
    endpoint: Endpoint,
    caller: &'a Caller,
    /// Messages for the caller. One future writes them all, so a cancelled job truncates none.
    outbox: mpsc::Sender<Bytes>,
    /// The latest session, which may have ended.
    session: watch::Sender<Arc<Session>>,
    /// Requests that wait for a new session.
    waiters: mpsc::Sender<Waiter>,
    /// The prefix of the id of each request that the relay makes itself.
    own_id_prefix: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Cancels each open request. The key is the [`message::key`] of its id.
    open: HashMap<String, CancellationToken>,
    mirrors: HeaderMappings,
    setup: SessionSetup,
    /// The latest session is not yet ready for the client's requests.
    is_renewing: bool,
    /// When a request was last refused in a new session too.
    refused_twice_at: Option<Instant>,
}

/// A message that waits for its answers while later messages are sent.
struct InFlight {
    exchange: Exchange,
    key: String,
    cancel: CancellationToken,
}

/// Returns when the caller's requests end, when the first `initialize` cannot be delivered, or when
/// the server refuses our credentials or sends too much.
pub(crate) async fn relay_messages(
    endpoint: Endpoint,
    caller: &Caller,
    inbound: Inbound,
) -> Result<(), Error> {
    let (outbox, mut queued) = mpsc::channel(1);
    let (waiters, waiting) = mpsc::channel(MAX_OPEN_REQUESTS);
    let connection = Connection {
        endpoint,
        caller,
        outbox,
        session: watch::Sender::default(),
        waiters,
        own_id_prefix: format!("outrigger-{}-", uuid::Uuid::new_v4().simple()),
        state: Mutex::default(),
    };
    let work = async move {
        let result = tokio::select! {
            result = connection.serve(inbound) => result,
            never = connection.listen().boxed() => match never {},
            () = connection.renew_sessions(waiting).boxed() => Ok(()),
            () = connection.outbox.closed() => Ok(()),
        };
        if let Err(failure) = connection.close_session().await {
            connection.log(failure, "a session could not be closed");
        }
        result
    };
    let write = async move {
        while let Some(message) = queued.recv().await {
            caller.send(message).await?;
        }
        Ok(())
    };
    let (result, written) = tokio::join!(work.boxed(), write);
    caller.first_error([result, written])
}

impl Connection<'_> {
    async fn serve(&self, inbound: Inbound) -> Result<(), Error> {
        let caller_closed = CancellationToken::new();
        let at_end = stream::once(async { caller_closed.cancel() }).filter_map(|()| async { None });
        let messages = self.caller.messages(inbound);
        let requests =
            messages.try_filter_map(|message| self.accept(message)).chain(at_end).boxed();
        let served = requests.try_for_each_concurrent(None, |request| self.run(request)).boxed();
        caller_closed.run_until_cancelled(served).await.unwrap_or(Ok(()))
    }

    /// Sends at once whatever must arrive before the next message. Returns any other request.
    async fn accept(&self, message: Bytes) -> Result<Option<InFlight>, Error> {
        if self.endpoint.transport == HttpTransport::Sse && !self.current_session().is_legacy() {
            self.open_legacy(0).await.map_err(|failure| failure.into_error(self.caller))?;
        }
        let exchange = Exchange::new(message);
        let Some(first) = exchange.pending.first() else {
            self.notify(&exchange.message).await;
            return Ok(None);
        };
        if first.method == INITIALIZE && !self.state.lock().setup.has_handshake() {
            return self.initialize(exchange).await.map(|()| None);
        }
        if self.state.lock().open.len() >= MAX_OPEN_REQUESTS {
            let message = "has 1,024 open requests. Wait for an answer.";
            self.answer_with_error(exchange, &self.caller.error(Code::LimitExceeded, message))
                .await;
            return Ok(None);
        }
        let key = message::key(&first.id);
        let cancel = CancellationToken::new();
        self.state.lock().open.insert(key.clone(), cancel.clone());
        Ok(Some(InFlight { exchange, key, cancel }))
    }

    /// Sends the client's first `initialize`, which also settles the transport.
    async fn initialize(&self, mut exchange: Exchange) -> Result<(), Error> {
        let session = self.current_session();
        let mut posted = self.post(&session, &mut exchange).await;
        if self.endpoint.transport == HttpTransport::Unspecified
            && !session.is_legacy()
            && matches!(&posted, Err(Failure::Status(status)) if matches!(status.as_u16(), 400 | 404 | 405))
        {
            let session =
                self.open_legacy(0).await.map_err(|failure| failure.into_error(self.caller))?;
            posted = self.post(&session, &mut exchange).await;
        }
        match posted {
            Ok(()) => Ok(()),
            Err(failure @ Failure::Status(_)) => self.fail(exchange, failure).await,
            Err(failure) => Err(failure.into_error(self.caller)),
        }
    }

    /// Sends a notification or a response. It is never resent, since a later session cannot use it.
    async fn notify(&self, message: &Bytes) {
        let text = String::from_utf8_lossy(message);
        let members = Members::of(&text);
        let session = self.current_session();
        let is_initialized = members.text("method").is_some_and(|method| method == INITIALIZED);
        {
            let mut state = self.state.lock();
            if is_initialized {
                state.setup.initialized = Some(message.clone());
            }
            if let Some(id) = members.cancels() {
                if let Some(cancel) = state.open.remove(&message::key(id)) {
                    cancel.cancel();
                }
                // With no `initialize`, closing the response is what cancels.
                if !session.is_legacy() && !state.setup.has_handshake() {
                    return;
                }
            }
            let is_early = state.is_renewing && session.phase() == Phase::Opening;
            if session.has_ended() || (is_early && members.answers().is_none()) {
                return tracing::debug!("a message for a lost session was dropped");
            }
        }
        let Some(message) = session.server_requests.to_server(message) else {
            return tracing::debug!("a response for a lost session was dropped");
        };
        match self.post(&session, &mut Exchange::new(message)).await {
            Ok(()) | Err(Failure::Status(_)) if is_initialized => {
                session.advance(Phase::Initialized);
            }
            Ok(()) => {}
            Err(failure) => {
                if is_initialized || matches!(failure, Failure::SessionRefused) {
                    session.advance(Phase::Ended);
                }
                self.log(failure, "a notification or a response was not delivered");
            }
        }
    }

    async fn run(&self, request: InFlight) -> Result<(), Error> {
        let InFlight { mut exchange, key, cancel } = request;
        let sent = async {
            let sent = self.request(&mut exchange).await;
            self.keep_subscribed(&mut exchange, sent).await
        };
        let sent = cancel.run_until_cancelled(sent).await;
        self.state.lock().open.remove(&key);
        match sent {
            Some(Err(failure)) => self.fail(exchange, failure).await,
            Some(Ok(())) | None => Ok(()),
        }
    }

    /// Sends a request, and once more in a new session if the server refused the old one.
    async fn request(&self, exchange: &mut Exchange) -> Result<(), Failure> {
        let session = self.ready_session().await?;
        match self.post(&session, exchange).await {
            Err(Failure::SessionRefused) => {}
            // Older servers on the Rust SDK answer 401 for a session that they do not know.
            Err(Failure::Unauthorized(_)) if session.has_id() => {}
            outcome => return outcome,
        }
        session.advance(Phase::Ended);
        let outcome = self.post(&*self.ready_session().await?, exchange).await;
        if matches!(outcome, Err(Failure::SessionRefused)) {
            self.state.lock().refused_twice_at = Some(Instant::now());
        }
        outcome
    }

    /// Answers the request with an error, unless the failure ends the whole connection.
    async fn fail(&self, exchange: Exchange, failure: Failure) -> Result<(), Error> {
        // A new launch reads the machine's keys and logins again.
        if let Failure::Unauthorized(error) | Failure::TooLarge(error) = failure {
            return Err(error);
        }
        let error = failure.into_error(self.caller);
        error.log();
        self.answer_with_error(exchange, &error).await;
        Ok(())
    }

    async fn answer_with_error(&self, exchange: Exchange, error: &Error) {
        for request in exchange.pending {
            self.send_to_client(message::error_response(&request.id, error)).await;
        }
    }

    async fn send_to_client(&self, message: Bytes) {
        if self.outbox.send(message).await.is_err() {
            // The caller has gone, which `relay_messages` is about to see.
            std::future::pending().await
        }
    }

    fn current_session(&self) -> Arc<Session> {
        self.session.borrow().clone()
    }

    fn log(&self, failure: Failure, message: &str) {
        let error = failure.into_error(self.caller);
        let reason = error.cause().unwrap_or(&error.members().message);
        tracing::info!(correlation_id = self.caller.launch_id, reason, "{message}");
    }

    async fn close_session(&self) -> Result<(), Failure> {
        let session = self.current_session();
        if !session.has_id() || session.has_ended() {
            return Ok(());
        }
        let request = self.endpoint.request(Method::DELETE, None).headers(session.headers());
        self.endpoint.send(request.timeout(CLOSE_TIMEOUT), self.caller).await.map(drop)
    }
}
