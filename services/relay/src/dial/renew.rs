//! Replacing a session that the server has lost, without the client's help.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use outrigger_wire::Code;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};

use super::backoff::Backoff;
use super::exchange::Exchange;
use super::failure::Failure;
use super::session::{Phase, Session};
use super::{Connection, MAX_OPEN_REQUESTS};

/// The handshake gets this long, and so does restoring what the client had set up.
const RENEW_TIMEOUT: Duration = Duration::from_secs(30);
/// No changes are announced for this long after a request was refused in a new session too. The
/// client would answer with a request, which would be refused and bring the next session.
const QUIET_PERIOD: Duration = Duration::from_secs(30);

/// A request that waits for a session.
pub(super) type Waiter = oneshot::Sender<Result<Arc<Session>, Failure>>;

impl Connection<'_> {
    /// Returns the session for a request, and waits for a new one if the last has ended.
    pub(super) async fn ready_session(&self) -> Result<Arc<Session>, Failure> {
        let session = self.current_session();
        if !session.has_ended() && !self.state.lock().is_renewing {
            return Ok(session);
        }
        let (waiter, renewed) = oneshot::channel();
        // Sending and receiving fail only once the connection is over.
        self.waiters.send(waiter).await.ok();
        renewed.await.unwrap_or(Err(Failure::SessionRefused))
    }

    /// Makes one attempt for all requests that are waiting. With none waiting it retries with
    /// backoff, so that a client that only listens hears from the server again.
    pub(super) async fn renew_sessions(&self, mut waiting: mpsc::Receiver<Waiter>) {
        let mut backoff = Backoff::new();
        let mut renewed_at = None::<Instant>;
        let mut is_refused = false;
        let mut number = 0;
        loop {
            let mut sessions = self.session.subscribe();
            let session = sessions.borrow_and_update().clone();
            let retry = async {
                session.reached(Phase::Ended).await;
                backoff
                    .reset_if_stable(renewed_at.take().map(|at| at.elapsed()).unwrap_or_default());
                backoff.wait().await;
            };
            let mut waiters = Vec::new();
            tokio::select! {
                biased;
                _ = sessions.changed() => continue,
                count = waiting.recv_many(&mut waiters, MAX_OPEN_REQUESTS) => if count == 0 { return },
                () = retry, if !is_refused => {}
            }
            let mut outcome = Ok(session.clone());
            if session.has_ended() {
                number += 1;
                outcome = self.renew(&session, number).await;
                renewed_at = outcome.is_ok().then(Instant::now);
                is_refused =
                    matches!(outcome, Err(Failure::SessionRefused | Failure::Unauthorized(_)));
            }
            for waiter in waiters {
                // A request that was cancelled no longer waits.
                waiter.send(outcome.clone()).ok();
            }
        }
    }

    async fn renew(&self, lost: &Session, number: u64) -> Result<Arc<Session>, Failure> {
        self.state.lock().is_renewing = true;
        self.announce(lost.server_requests.cancel_all()).await;
        let timed_out = || Failure::Interrupted("the handshake took too long".into());
        let opened = timeout(RENEW_TIMEOUT, self.handshake(lost.is_legacy(), number)).await;
        let opened = opened.unwrap_or_else(|_| Err(timed_out()));
        match &opened {
            Ok(session) => {
                tracing::info!(
                    correlation_id = self.caller.launch_id,
                    "a lost session was replaced"
                );
                if timeout(RENEW_TIMEOUT, self.restore(session)).await.is_err() {
                    tracing::warn!(
                        correlation_id = self.caller.launch_id,
                        "a session was not restored in time"
                    );
                }
                self.announce_possible_changes().await;
            }
            Err(_) => self.current_session().advance(Phase::Ended),
        }
        self.state.lock().is_renewing = false;
        opened.map_err(|failure| self.failure_for_waiters(failure))
    }

    async fn handshake(&self, is_legacy: bool, number: u64) -> Result<Arc<Session>, Failure> {
        let session = if is_legacy {
            self.open_legacy(number).await?
        } else {
            self.session.send_replace(Arc::new(Session::new(number, None)));
            self.current_session()
        };
        let id = json!(format!("{}initialize", self.own_id_prefix)).to_string();
        let initialize = self.state.lock().setup.initialize(&id);
        if let Some(initialize) = initialize {
            let mut exchange = Exchange::new(initialize);
            self.post(&session, &mut exchange).await?;
            if exchange.is_rejected {
                return Err(Failure::SessionRefused);
            }
        }
        let initialized = self.state.lock().setup.initialized.clone();
        if let Some(initialized) = initialized {
            match self.post(&session, &mut Exchange::new(initialized)).await {
                Ok(()) | Err(Failure::Status(_)) => session.advance(Phase::Initialized),
                Err(failure) => return Err(failure),
            }
        }
        Ok(session)
    }

    /// Sets the log level and subscribes again. What the server no longer accepts is left out.
    async fn restore(&self, session: &Session) {
        let requests = self.state.lock().setup.requests();
        for (index, (method, params)) in requests.into_iter().enumerate() {
            let id = format!("{}{index}", self.own_id_prefix);
            let request = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
            let mut exchange = Exchange::new(request.to_string().into());
            if self.post(session, &mut exchange).await.is_err() || exchange.is_rejected {
                tracing::warn!(
                    correlation_id = self.caller.launch_id,
                    method,
                    "a new session did not take what the client had set up"
                );
            }
        }
    }

    /// Whatever became of the handshake, the requests that waited for it were not sent.
    fn failure_for_waiters(&self, failure: Failure) -> Failure {
        match failure {
            Failure::SessionRefused | Failure::Unauthorized(_) => failure,
            Failure::NotSent(ref error) if error.code() == Code::Unavailable => failure,
            other => {
                let cause = other.into_error(self.caller);
                let cause = cause.cause().unwrap_or(&cause.members().message);
                let what = "has lost its session and did not start a new one, so the request did \
                            not run. Try again.";
                Failure::NotSent(self.caller.error(Code::Unavailable, what).noting(cause))
            }
        }
    }

    /// Whether `id`, which is JSON, is that of a request which the relay made itself.
    pub(super) fn is_own_id(&self, id: &str) -> bool {
        id.strip_prefix('"').is_some_and(|id| id.starts_with(&self.own_id_prefix))
    }

    /// Tells the client that its lists and subscribed resources may have changed.
    pub(super) async fn announce_possible_changes(&self) {
        let changes = {
            let state = self.state.lock();
            let is_quiet = state.refused_twice_at.is_some_and(|at| at.elapsed() < QUIET_PERIOD);
            if is_quiet { Vec::new() } else { state.setup.possible_changes() }
        };
        self.announce(changes).await;
    }

    pub(super) async fn announce(&self, notifications: Vec<Bytes>) {
        for notification in notifications {
            self.send_to_client(notification).await;
        }
    }
}
