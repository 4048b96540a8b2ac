//! The revisions with no sessions, in which each request says all that its server needs.

use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use http::{HeaderMap, StatusCode};
use outrigger_wire::Error;

use super::HttpFront;
use super::reply::{self, METHOD_NOT_FOUND, Refusal};
use super::switchboard::Switchboard;
use crate::message::{INITIALIZE, Members, VERSION};
use crate::mirrors;

const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
const INVALID_PARAMS: i64 = -32602;
const HEADER_MISMATCH: i64 = -32020;
const UNSUPPORTED_VERSION: i64 = -32022;

impl HttpFront {
    pub(super) async fn post_sessionless(
        &self,
        headers: &HeaderMap,
        json: &str,
    ) -> Result<Response, Refusal> {
        let members = Members::of(json);
        let Some(id) = members.asks() else {
            // A notification is not passed on: it could name another client's request.
            let is_notification = members.raw("method").is_some();
            return is_notification
                .then(|| StatusCode::ACCEPTED.into_response())
                .ok_or_else(|| Refusal::bad("Send one JSON-RPC request."));
        };
        // A server takes its era from the first thing that it hears, so it must not hear this.
        let meta = members.inner("params").inner("_meta");
        if meta.text(VERSION).is_none() || meta.raw(CAPABILITIES).is_none() {
            let why = format!("`params._meta` must have `{VERSION}` and `{CAPABILITIES}`.");
            return Err(Refusal::bad(why).coded(INVALID_PARAMS).of(id));
        }
        let board = match self.shared_process().await {
            Ok(board) => board,
            Err(error) => return Ok(reply::not_carried(id, &error)),
        };
        for (name, expected) in board.mirrors(&members) {
            let given: Vec<_> = headers.get_all(&name).iter().map(mirrors::decode).collect();
            if given != Vec::from_iter(expected.map(Some)) {
                let why = format!("The header `{name}` must say what the body does.");
                return Err(Refusal::bad(why).coded(HEADER_MISMATCH).of(id));
            }
        }
        if members.text("method").as_deref() == Some(INITIALIZE) {
            let refusal = Refusal::new(StatusCode::NOT_FOUND, "That revision has no `initialize`.");
            return Err(refusal.coded(METHOD_NOT_FOUND).of(id));
        }
        let status = |error| match error {
            Some(METHOD_NOT_FOUND) => StatusCode::NOT_FOUND,
            Some(UNSUPPORTED_VERSION..=HEADER_MISMATCH) => StatusCode::BAD_REQUEST,
            _ => StatusCode::OK,
        };
        Ok(reply::answer(board.ask(json, &members).await?, status).await)
    }

    /// Starts it again if it has ended, once the old one is wholly gone.
    async fn shared_process(&self) -> Result<Arc<Switchboard>, Error> {
        let mut shared = self.shared.lock().await;
        match &*shared {
            Some(board) if board.is_open() => return Ok(board.clone()),
            Some(ended) => ended.close().await,
            None => {}
        }
        let board = self.process().await?;
        board.share();
        Ok(shared.insert(board).clone())
    }
}
