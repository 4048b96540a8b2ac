//! Posting one message in a session of either transport, and reading what comes back.

use bytes::{Bytes, BytesMut};
use futures::FutureExt;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, Method};
use outrigger_wire::{limits, mcp};
use reqwest::Response;
use tokio::sync::oneshot;

use super::Connection;
use super::events::Events;
use super::failure::{Failure, refuses_session};
use super::session::{LegacySession, Phase, Session};
use super::setup::SessionSetup;
use super::subscription::replace_repeated_acknowledgement;
use crate::headers::{self, SESSION_HEADER, VERSION_HEADER};
use crate::lines::is_json_rpc;
use crate::message::{self, INITIALIZE, Members, VERSION};

/// A message for the server, and the state of its responses.
pub(super) struct Exchange {
    pub(super) message: Bytes,
    /// The requests in it that have had no answer.
    pub(super) pending: Vec<PendingRequest>,
    /// The server has answered a request in it with an error.
    pub(super) is_rejected: bool,
    /// It is a `subscriptions/listen` that the server has acknowledged.
    pub(super) is_acknowledged: bool,
}

pub(super) struct PendingRequest {
    pub(super) id: String,
    pub(super) method: String,
    /// The whole request, if it sets up something that a new session would lack.
    setup: Option<String>,
}

impl Exchange {
    pub(super) fn new(message: Bytes) -> Self {
        let parse = |text: &str| {
            let members = Members::of(text);
            let id = members.asks()?.into();
            let method = members.text("method").unwrap_or_default();
            let setup = SessionSetup::is_changed_by(&method).then(|| text.into());
            Some(PendingRequest { id, method, setup })
        };
        let text = String::from_utf8_lossy(&message);
        let pending = message::split(&text).into_iter().filter_map(parse).collect();
        Self { message, pending, is_rejected: false, is_acknowledged: false }
    }

    fn is_answered_by(&self, text: &str) -> bool {
        let key = Members::of(text).answers().map(message::key);
        key.is_some_and(|key| self.pending.iter().any(|request| message::key(&request.id) == key))
    }
}

impl Connection<'_> {
    /// Sends the message once. It succeeds if the server accepted it and answered every request in
    /// it.
    pub(super) async fn post(
        &self,
        session: &Session,
        exchange: &mut Exchange,
    ) -> Result<(), Failure> {
        match &session.legacy {
            Some(legacy) => self.post_legacy(session, legacy, exchange).await,
            None => self.post_message(session, exchange).await,
        }
    }

    /// Answers come on the session's stream, where the listener passes them on.
    async fn post_legacy(
        &self,
        session: &Session,
        legacy: &LegacySession,
        exchange: &mut Exchange,
    ) -> Result<(), Failure> {
        if exchange.pending.is_empty() {
            return self.post_message(session, exchange).await;
        }
        let mut answers = Vec::new();
        for request in &exchange.pending {
            let (sender, answer) = oneshot::channel();
            let mut waiting = legacy.waiting.lock();
            waiting.retain(|_, sender| !sender.is_closed());
            waiting.insert(message::key(&request.id), sender);
            answers.push(answer);
        }
        let posted = self.post_message(session, exchange).await;
        let is_accepted = posted.is_ok() && !exchange.pending.is_empty();
        for answer in answers {
            let answer = if is_accepted {
                tokio::select! {
                    biased;
                    answer = answer => Some(answer),
                    () = session.reached(Phase::Ended) => None,
                }
            } else {
                answer.now_or_never()
            };
            if let Some(Ok(text)) = answer {
                self.record_response(session, exchange, &text);
            }
        }
        if exchange.pending.is_empty() { Ok(()) } else { posted.and(Err(stream_ended())) }
    }

    async fn post_message(
        &self,
        session: &Session,
        exchange: &mut Exchange,
    ) -> Result<(), Failure> {
        let headers = self.headers(session, &String::from_utf8_lossy(&exchange.message));
        let is_in_session = session.is_legacy() || headers.contains_key(SESSION_HEADER);
        let post_url = session.legacy.as_ref().map(|legacy| &legacy.post_url);
        let request = self.endpoint.request(Method::POST, post_url).headers(headers);
        let request = request.header(CONTENT_TYPE, "application/json");
        let request = request.header(ACCEPT, "application/json, text/event-stream");
        let response =
            self.endpoint.send(request.body(exchange.message.clone()), self.caller).await?;

        let status = response.status();
        if session.is_legacy() && status.is_success() {
            return Ok(());
        }
        if let Some(id) = response.headers().get(SESSION_HEADER)
            && status.is_success()
            && exchange.pending.iter().any(|request| request.method == INITIALIZE)
        {
            session.set_header(SESSION_HEADER, id.clone());
        }
        if Events::is_event_stream(&response) {
            return self.await_answers(session, Events::new(response, None), exchange).await;
        }
        let body = self.read_body(response).await?;
        if is_in_session && refuses_session(status, &body) {
            return Err(Failure::SessionRefused);
        }
        // An error without our request's id would leave that request unanswered.
        if !status.is_success() && !exchange.is_answered_by(&body) {
            return Err(Failure::Status(status));
        }
        self.deliver(session, exchange, &body).await?;
        if exchange.pending.is_empty() { Ok(()) } else { Err(Failure::Status(status)) }
    }

    /// The session's headers, or those that a request with no session repeats from its body.
    fn headers(&self, session: &Session, message: &str) -> HeaderMap {
        let mut all = message::split(message).into_iter().map(Members::of);
        let is_sessionless =
            |members: &Members<'_>| members.inner("params").inner("_meta").raw(VERSION).is_some();
        let Some(members) = all.rfind(is_sessionless) else { return session.headers() };
        let mirrored = self.state.lock().mirrors.of(&members).into_iter();
        mirrored
            .filter_map(|(name, value)| Some((name, headers::encode(&value?).parse().ok()?)))
            .collect()
    }

    pub(super) async fn read_body(&self, mut response: Response) -> Result<String, Failure> {
        let mut body = BytesMut::new();
        // A truncated body is not valid JSON, so its request later gets an error.
        while let Ok(Some(chunk)) = response.chunk().await {
            if body.len() + chunk.len() > limits::MCP_MESSAGE_BYTES {
                return Err(Failure::TooLarge(mcp::too_large()));
            }
            body.extend(chunk);
        }
        Ok(String::from_utf8_lossy(&body).into())
    }

    /// A server may close the stream, and expect to be asked for the rest.
    async fn await_answers(
        &self,
        session: &Session,
        mut events: Events,
        exchange: &mut Exchange,
    ) -> Result<(), Failure> {
        while !exchange.pending.is_empty() {
            if let Some((_, data)) = events.next().await? {
                self.deliver(session, exchange, &data).await?;
                continue;
            }
            let last_id = events.last_id.take().ok_or_else(stream_ended)?;
            tokio::time::sleep(events.retry_delay).await;
            // The server has taken the request, so no refusal here says that it did not run.
            events = self.open_stream(session, Some(last_id)).await.map_err(|failure| {
                self.log(failure, "a stream could not be resumed");
                stream_ended()
            })?;
        }
        Ok(())
    }

    async fn deliver(
        &self,
        session: &Session,
        exchange: &mut Exchange,
        text: &str,
    ) -> Result<(), Failure> {
        if !is_message(text)? {
            return Ok(());
        }
        if let Some(notifications) = replace_repeated_acknowledgement(exchange, text) {
            self.announce(notifications).await;
            return Ok(());
        }
        for part in message::split(text) {
            self.record_response(session, exchange, part);
        }
        self.forward(session, text).await;
        Ok(())
    }

    /// If `text` answers a pending request, removes that request and records what it set up.
    fn record_response(&self, session: &Session, exchange: &mut Exchange, text: &str) {
        let members = Members::of(text);
        let Some(key) = members.answers().map(message::key) else { return };
        for request in exchange.pending.extract_if(.., |request| message::key(&request.id) == key) {
            let Some(result) = members.raw("result") else {
                exchange.is_rejected = true;
                continue;
            };
            if request.method == INITIALIZE
                && let Some(Ok(revision)) =
                    Members::of(result).text("protocolVersion").map(|text| text.parse())
            {
                session.set_header(VERSION_HEADER, revision);
            } else if request.method == "tools/list" {
                self.state.lock().mirrors.learn(result);
            }
            if let Some(setup) = request.setup.filter(|_| !self.is_own_id(&request.id)) {
                self.state.lock().setup.record(&setup, &Members::of(result));
            }
        }
    }

    /// Passes a message of the server's on to the client, unless it answers the relay itself.
    pub(super) async fn forward(&self, session: &Session, text: &str) {
        if !Members::of(text).answers().is_some_and(|id| self.is_own_id(id)) {
            let text = session.server_requests.to_client(&message::on_one_line(text));
            self.send_to_client(text.into()).await;
        }
    }
}

/// Whether the server sent JSON-RPC. Anything else is ignored.
pub(super) fn is_message(text: &str) -> Result<bool, Failure> {
    if text.len() > limits::MCP_MESSAGE_BYTES {
        return Err(Failure::TooLarge(mcp::too_large()));
    }
    Ok(is_json_rpc(text.as_bytes()))
}

fn stream_ended() -> Failure {
    Failure::Interrupted("the stream ended before the answer".into())
}
