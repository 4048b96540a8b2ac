//! The GET stream of each session, on which the server sends messages that answer no POST.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::header::ACCEPT;
use http::{Method, StatusCode};
use outrigger_wire::Code;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Connection;
use super::backoff::Backoff;
use super::events::Events;
use super::exchange::is_message;
use super::failure::{Failure, refuses_session};
use super::session::{LegacySession, Phase, Session};
use crate::message::{self, Members};

/// How long a server of the legacy transport has to name the URL for messages.
const POST_URL_TIMEOUT: Duration = Duration::from_secs(30);

impl Connection<'_> {
    /// Follows each session in turn.
    pub(super) async fn listen(&self) -> Infallible {
        let mut sessions = self.session.subscribe();
        loop {
            let session = sessions.borrow_and_update().clone();
            let follow = async {
                tokio::select! {
                    biased;
                    () = session.reached(Phase::Ended) => {}
                    () = self.follow(&session) => {}
                }
                std::future::pending().await
            };
            tokio::select! {
                biased;
                _ = sessions.changed() => {}
                () = follow => {}
            }
        }
    }

    async fn follow(&self, session: &Session) {
        let Some(legacy) = &session.legacy else {
            session.reached(Phase::Initialized).await;
            return self.keep_stream_open(session).await;
        };
        if let Err(failure) = self.read_legacy(session, legacy).await {
            self.log(failure, "a session's stream was closed");
        }
        session.advance(Phase::Ended);
    }

    /// Returns if the server offers no stream, or has lost the session.
    async fn keep_stream_open(&self, session: &Session) {
        let mut backoff = Backoff::new();
        let mut last_id = None;
        let mut was_down = false;
        let mut opened = self.open_stream(session, None).await;
        // A server with no route for GET answers the first one with a 404, too.
        if opened.as_ref().is_err_and(|failure| !is_transient(failure)) {
            return;
        }
        loop {
            match opened {
                Ok(mut events) => {
                    if std::mem::take(&mut was_down) {
                        self.announce_possible_changes().await;
                    }
                    let started = Instant::now();
                    if let Err(failure) = self.forward_events(session, &mut events).await {
                        self.log(failure, "a session's stream was closed");
                        // Resuming would bring the same message again.
                        events.last_id = None;
                    }
                    backoff.reset_if_stable(started.elapsed());
                    tokio::time::sleep(events.retry_delay).await;
                    last_id = events.last_id;
                }
                Err(Failure::Status(StatusCode::METHOD_NOT_ALLOWED)) => return,
                Err(Failure::SessionRefused | Failure::Unauthorized(_)) => {
                    return session.advance(Phase::Ended);
                }
                Err(failure) => {
                    if !is_transient(&failure) {
                        // The server may no longer know that event.
                        last_id = None;
                    }
                    if !std::mem::replace(&mut was_down, true) {
                        self.log(failure, "a session's stream will be opened again");
                    }
                    backoff.wait().await;
                }
            }
            opened = self.open_stream(session, last_id.clone()).await;
        }
    }

    async fn forward_events(&self, session: &Session, events: &mut Events) -> Result<(), Failure> {
        while let Some((_, data)) = events.next().await? {
            if is_message(&data)? {
                self.forward(session, &data).await;
            }
        }
        Ok(())
    }

    async fn read_legacy(&self, session: &Session, legacy: &LegacySession) -> Result<(), Failure> {
        let Some(mut events) = legacy.events.lock().take() else { return Ok(()) };
        while let Some((_, data)) = events.next().await? {
            if !is_message(&data)? {
                continue;
            }
            let answer = |text| Some((message::key(Members::of(text).answers()?), text));
            let answers: Vec<_> = message::split(&data).into_iter().filter_map(answer).collect();
            let is_awaited =
                |key| legacy.waiting.lock().get(key).is_some_and(|waiter| !waiter.is_closed());
            // A request that has been answered with an error must not get a second answer.
            if answers.is_empty() || answers.iter().any(|(key, _)| is_awaited(key)) {
                self.forward(session, &data).await;
            }
            for (key, text) in answers {
                if let Some(waiter) = legacy.waiting.lock().remove(&key) {
                    // A request that was cancelled no longer waits.
                    waiter.send(text.into()).ok();
                }
            }
        }
        Ok(())
    }

    pub(super) async fn open_stream(
        &self,
        session: &Session,
        last_id: Option<String>,
    ) -> Result<Events, Failure> {
        let mut request = self.endpoint.request(Method::GET, None).headers(session.headers());
        if let Some(id) = &last_id {
            request = request.header("last-event-id", id);
        }
        let request = request.header(ACCEPT, "text/event-stream");
        let response = self.endpoint.send(request, self.caller).await?;
        if Events::is_event_stream(&response) {
            return Ok(Events::new(response, last_id));
        }
        let status = response.status();
        let may_be_refusal = session.has_id() && status.is_client_error();
        if may_be_refusal && refuses_session(status, &self.read_body(response).await?) {
            return Err(Failure::SessionRefused);
        }
        Err(Failure::Status(status))
    }

    /// Begins a session of the legacy transport, whose first event says where messages go.
    pub(super) async fn open_legacy(&self, number: u64) -> Result<Arc<Session>, Failure> {
        let unusable = || {
            let what = "does not answer as an MCP server. Check its `endpoint`.";
            Failure::NotSent(self.caller.error(Code::LaunchFailed, what))
        };
        let open = async {
            let mut events = match self.open_stream(&Session::default(), None).await {
                Err(Failure::Status(_)) => return Err(unusable()),
                opened => opened?,
            };
            let (_, post_url) =
                events.next().await?.filter(|(kind, _)| kind == "endpoint").ok_or_else(unusable)?;
            let post_url = self.endpoint.same_origin_url(&post_url).ok_or_else(unusable)?;
            Ok(LegacySession { post_url, events: Some(events).into(), waiting: Mutex::default() })
        };
        let legacy =
            tokio::time::timeout(POST_URL_TIMEOUT, open).await.map_err(|_| unusable())??;
        let session = Arc::new(Session::new(number, Some(legacy)));
        self.session.send_replace(session.clone());
        Ok(session)
    }
}

/// Whether the same GET may succeed later. A 409 says that the server still holds the old stream.
fn is_transient(failure: &Failure) -> bool {
    match failure {
        Failure::NotSent(_) | Failure::Interrupted(_) => true,
        Failure::Status(status) => matches!(status.as_u16(), 408 | 409 | 429 | 500 | 502..=504),
        Failure::SessionRefused | Failure::Unauthorized(_) | Failure::TooLarge(_) => false,
    }
}
