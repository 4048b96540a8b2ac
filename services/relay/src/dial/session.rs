//! One session with the server. A server that keeps no sessions has one too, with no id.

use std::collections::HashMap;

use http::{HeaderMap, HeaderName, HeaderValue};
use parking_lot::Mutex;
use reqwest::Url;
use tokio::sync::{oneshot, watch};

use super::events::Events;
use super::server_requests::ServerRequests;
use crate::headers::SESSION_HEADER;

/// A session goes through these in order, and may skip one.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(super) enum Phase {
    #[default]
    Opening,
    /// `notifications/initialized` has been sent.
    Initialized,
    Ended,
}

#[derive(Default)]
pub(super) struct Session {
    /// The session's id and revision, once `initialize` has settled them.
    headers: Mutex<HeaderMap>,
    phase: watch::Sender<Phase>,
    pub(super) legacy: Option<LegacySession>,
    pub(super) server_requests: ServerRequests,
}

/// A session of the HTTP+SSE transport of 2024-11-05, which lasts as long as its one stream.
pub(super) struct LegacySession {
    /// Where messages are posted.
    pub(super) post_url: Url,
    /// The stream, until the listener takes it.
    pub(super) events: Mutex<Option<Events>>,
    /// The waiter for each answer on the stream, by the [`key`](crate::message::key) of its id.
    pub(super) waiting: Mutex<HashMap<String, oneshot::Sender<String>>>,
}

impl Session {
    /// `number` counts the sessions that came before it.
    pub(super) fn new(number: u64, legacy: Option<LegacySession>) -> Self {
        Self { legacy, server_requests: ServerRequests::new(number), ..Default::default() }
    }

    pub(super) fn is_legacy(&self) -> bool {
        self.legacy.is_some()
    }

    pub(super) fn has_id(&self) -> bool {
        self.headers.lock().contains_key(SESSION_HEADER)
    }

    pub(super) fn headers(&self) -> HeaderMap {
        self.headers.lock().clone()
    }

    pub(super) fn set_header(&self, name: HeaderName, value: HeaderValue) {
        self.headers.lock().insert(name, value);
    }

    pub(super) fn phase(&self) -> Phase {
        *self.phase.borrow()
    }

    pub(super) fn has_ended(&self) -> bool {
        self.phase() == Phase::Ended
    }

    pub(super) fn advance(&self, to: Phase) {
        if self.phase() < to {
            self.phase.send_replace(to);
        }
    }

    /// Waits for this phase or a later one.
    pub(super) async fn reached(&self, phase: Phase) {
        // This cannot fail while `self` holds the sender.
        self.phase.subscribe().wait_for(|now| *now >= phase).await.ok();
    }
}
