//! HTTP responses: one message as JSON, several as events, or a refusal.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::header::{CACHE_CONTROL, CONTENT_TYPE, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
use outrigger_wire::Error;
use serde_json::json;

use super::process::{ResponseReceiver, ServerMessage};
use crate::message;

pub(super) const PARSE_ERROR: i64 = -32700;
const INVALID_REQUEST: i64 = -32600;
pub(super) const METHOD_NOT_FOUND: i64 = -32601;
/// A silent stream gets a comment this often: clients and proxies give up on silence, and a write
/// is what finds a client that has vanished.
const KEEP_ALIVE: Duration = Duration::from_secs(10);
const COMMENT: Bytes = Bytes::from_static(b":\n\n");

/// An error response that the front sends without asking the server.
pub(super) struct Refusal {
    status: StatusCode,
    code: i64,
    id: Option<String>,
    message: String,
}

impl Refusal {
    pub(super) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, code: INVALID_REQUEST, id: None, message: message.into() }
    }

    pub(super) fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(super) fn with_code(self, code: i64) -> Self {
        Self { code, ..self }
    }

    pub(super) fn with_id(self, id: &str) -> Self {
        Self { id: Some(id.into()), ..self }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let error = json!({"code": self.code, "message": self.message});
        let mut response = json_response(
            self.status,
            message::response(self.id.as_deref().unwrap_or("null"), "error", &error),
        );
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

pub(super) fn json_response(status: StatusCode, message: Bytes) -> Response {
    (status, [(CONTENT_TYPE, "application/json")], message).into_response()
}

/// Clients show an error's message only if it comes as the request's answer.
pub(super) fn error_response(id: &str, error: &Error) -> Response {
    json_response(StatusCode::OK, message::error_response(id, error))
}

/// Responds with JSON if the answer is the server's first message and comes soon, and otherwise
/// with an event stream. `status` maps the answer's error code to an HTTP status.
pub(super) async fn answer(
    mut receiver: ResponseReceiver,
    status: impl FnOnce(Option<i64>) -> StatusCode,
) -> Response {
    match tokio::time::timeout(KEEP_ALIVE, receiver.next()).await {
        Ok(Some(ServerMessage::Answer { message, error })) => json_response(status(error), message),
        Ok(Some(ServerMessage::Interim(message))) => events(vec![message], receiver),
        Ok(None) | Err(_) => events(Vec::new(), receiver),
    }
}

/// Streams `first` as events, and then everything that `receiver` gets.
pub(super) fn events(first: Vec<Bytes>, receiver: ResponseReceiver) -> Response {
    let event = |message: Bytes| Bytes::from([b"data: ", &message[..], b"\n\n"].concat());
    let rest = stream::unfold(receiver, move |mut receiver| async move {
        let next = match tokio::time::timeout(KEEP_ALIVE, receiver.next()).await {
            Ok(received) => received.map(
                |(ServerMessage::Answer { message, .. } | ServerMessage::Interim(message))| {
                    event(message)
                },
            )?,
            Err(_) => COMMENT,
        };
        Some((next, receiver))
    });
    let all = stream::iter([COMMENT]).chain(stream::iter(first).map(event)).chain(rest);
    let headers = [(CONTENT_TYPE, "text/event-stream"), (CACHE_CONTROL, "no-cache")];
    (headers, Body::from_stream(all.map(Ok::<_, Infallible>))).into_response()
}
