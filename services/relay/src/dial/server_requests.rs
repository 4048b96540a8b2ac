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
const OPEN: usize = 1024;
const ID_BYTES: usize = 256;

#[derive(Default)]
pub(super) struct ServerRequests {
    /// Begins each id that the client sees. The first session has none, and its ids are unchanged.
    prefix: Option<String>,
    /// The ids that the client has yet to answer, by their keys.
    open: Mutex<HashMap<String, String>>,
}

impl ServerRequests {
    pub(super) fn new(session_number: u64) -> Self {
        let prefix = (session_number > 0).then(|| format!("session-{session_number}:"));
        Self { prefix, open: Mutex::default() }
    }

    /// The server's message, as the client is to see it.
    pub(super) fn to_client(&self, text: &str) -> String {
        let mut changes = Vec::new();
        for members in message::split(text).into_iter().map(Members::of) {
            let Some(id) = members.asks().or_else(|| members.cancels()) else { continue };
            let shown = match &self.prefix {
                Some(prefix) => json!(format!("{prefix}{id}")).to_string(),
                None => id.to_owned(),
            };
            let mut open = self.open.lock();
            if members.asks().is_none() {
                open.remove(&message::key(&shown));
            } else if open.len() < OPEN && shown.len() <= ID_BYTES {
                open.insert(message::key(&shown), shown.clone());
            }
            changes.push((id, shown));
        }
        message::splice(text, changes.iter().map(|(id, shown)| (*id, shown.as_str())))
    }

    /// The client's message, as the server is to see it. `None` if it answers an earlier session.
    pub(super) fn to_server(&self, message: &Bytes) -> Option<Bytes> {
        let text = String::from_utf8_lossy(message);
        let mut changes = Vec::new();
        for id in message::split(&text).into_iter().filter_map(|it| Members::of(it).answers()) {
            self.open.lock().remove(&message::key(id));
            if let Some(prefix) = &self.prefix {
                let shown: String = serde_json::from_str(id).ok()?;
                let original = shown.strip_prefix(prefix)?;
                // The client's text must not become more than an id.
                serde_json::from_str::<serde::de::IgnoredAny>(original).ok()?;
                changes.push((id, original.to_owned()));
            }
        }
        if changes.is_empty() {
            return Some(message.clone());
        }
        Some(message::splice(&text, changes.iter().map(|(id, it)| (*id, it.as_str()))).into())
    }

    /// The notifications that tell the client to give up on the open requests.
    pub(super) fn withdraw(&self) -> Vec<Bytes> {
        let cancel = |id| {
            let params = format!(r#"{{"requestId":{id},"reason":"The session was lost."}}"#);
            format!(r#"{{"jsonrpc":"2.0","method":"{CANCELLED}","params":{params}}}"#).into()
        };
        self.open.lock().drain().map(|(_, id)| cancel(id)).collect()
    }
}
