//! The MCP revisions without sessions, in which each request carries all that its server needs.

use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use http::{HeaderMap, StatusCode};
use outrigger_wire::Error;

use super::HttpFront;
use super::process::ServerProcess;
use super::reply::{self, METHOD_NOT_FOUND, Refusal};
use crate::headers;
use crate::message::{INITIALIZE, Members, VERSION};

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
            if members.raw("method").is_some() {
                return Ok(StatusCode::ACCEPTED.into_response());
            }
            return Err(Refusal::bad_request("Send one JSON-RPC request."));
        };
        // A server picks its revision from the first message, so it must not get a malformed one.
        let meta = members.inner("params").inner("_meta");
        if meta.text(VERSION).is_none() || meta.raw(CAPABILITIES).is_none() {
            let message = format!("`params._meta` must have `{VERSION}` and `{CAPABILITIES}`.");
            return Err(Refusal::bad_request(message).with_code(INVALID_PARAMS).with_id(id));
        }
        let process = match self.shared_process().await {
            Ok(process) => process,
            Err(error) => return Ok(reply::error_response(id, &error)),
        };
        for (name, expected) in process.expected_headers(&members) {
            let given: Vec<_> = headers.get_all(&name).iter().map(headers::decode).collect();
            if given != expected.map(Some).as_slice() {
                let message = format!("The header `{name}` must match the request's body.");
                return Err(Refusal::bad_request(message).with_code(HEADER_MISMATCH).with_id(id));
            }
        }
        if members.text("method").as_deref() == Some(INITIALIZE) {
            let refusal = Refusal::new(StatusCode::NOT_FOUND, "That revision has no `initialize`.");
            return Err(refusal.with_code(METHOD_NOT_FOUND).with_id(id));
        }
        let status = |error| match error {
            Some(METHOD_NOT_FOUND) => StatusCode::NOT_FOUND,
            Some(UNSUPPORTED_VERSION..=HEADER_MISMATCH) => StatusCode::BAD_REQUEST,
            _ => StatusCode::OK,
        };
        Ok(reply::answer(process.send_request(json, &members).await?, status).await)
    }

    /// Returns the shared process. One that has ended is replaced once it has fully exited.
    async fn shared_process(&self) -> Result<Arc<ServerProcess>, Error> {
        let mut shared = self.shared.lock().await;
        match &*shared {
            Some(process) if process.is_open() => return Ok(process.clone()),
            Some(ended) => ended.close().await,
            None => {}
        }
        let process = self.unused_process().await?;
        process.share();
        Ok(shared.insert(process).clone())
    }
}
