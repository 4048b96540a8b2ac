//! The requests that a server makes of the client in one session.
//!
//! A restarted server counts its ids from the start again, so a late response to the old process
//! would pass for the answer to another question. After the first session, the client therefore
//! sees ids that name their session.

use std::collections::HashMap;

use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::json;

use crate::message::{self, CANCELLED, Members};

/// Further requests, and those with longer ids, are not withdrawn when their session is lost.
const MAX_OPEN_REQUESTS: usize = 1024;
const MAX_ID_BYTES: usize = 256;

#[derive(Default)]
pub(super) struct ServerRequests {
    /// The prefix of each id that the client sees. The first session's ids have none.
    prefix: Option<String>,
    /// The ids that the client has yet to answer, by their keys.
    open: Mutex<HashMap<String, String>>,
}

impl ServerRequests {
    pub(super) fn new(session_number: u64) -> Self {
        let prefix = (session_number > 0).then(|| format!("session-{session_number}:"));
        Self { prefix, open: Mutex::default() }
    }

    /// Rewrites the ids in a server's message for the client.
    pub(super) fn to_client(&self, text: &str) -> String {
        let mut changes = Vec::new();
        for members in message::split(text).into_iter().map(Members::of) {
            let Some(id) = members.asks().or_else(|| members.cancels()) else { continue };
            let client_id = match &self.prefix {
                Some(prefix) => json!(format!("{prefix}{id}")).to_string(),
                None => id.to_owned(),
            };
            let mut open = self.open.lock();
            if members.asks().is_none() {
                open.remove(&message::key(&client_id));
            } else if open.len() < MAX_OPEN_REQUESTS && client_id.len() <= MAX_ID_BYTES {
                open.insert(message::key(&client_id), client_id.clone());
            }
            changes.push((id, client_id));
        }
        message::splice(text, changes.iter().map(|(id, client_id)| (*id, client_id.as_str())))
    }

    /// Restores the ids in a client's message. Returns `None` if it answers an earlier session.
    pub(super) fn to_server(&self, message: &Bytes) -> Option<Bytes> {
        let text = String::from_utf8_lossy(message);
        let mut changes = Vec::new();
        for id in message::split(&text).into_iter().filter_map(|json| Members::of(json).answers()) {
            self.open.lock().remove(&message::key(id));
            if let Some(prefix) = &self.prefix {
                let client_id: String = serde_json::from_str(id).ok()?;
                let original = client_id.strip_prefix(prefix)?;
                // The client's text is spliced into JSON, so it must be exactly one value.
                serde_json::from_str::<serde::de::IgnoredAny>(original).ok()?;
                changes.push((id, original.to_owned()));
            }
        }
        if changes.is_empty() {
            return Some(message.clone());
        }
        let changes = changes.iter().map(|(id, original)| (*id, original.as_str()));
        Some(message::splice(&text, changes).into())
    }

    /// Returns the notifications that cancel the open requests at the client.
    pub(super) fn cancel_all(&self) -> Vec<Bytes> {
        let cancel = |id| {
            let params = format!(r#"{{"requestId":{id},"reason":"The session was lost."}}"#);
            format!(r#"{{"jsonrpc":"2.0","method":"{CANCELLED}","params":{params}}}"#).into()
        };
        self.open.lock().drain().map(|(_, id)| cancel(id)).collect()
    }
}
