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

use super::switchboard::{Line, Said};
use crate::message;

pub(super) const PARSE_ERROR: i64 = -32700;
const INVALID_REQUEST: i64 = -32600;
pub(super) const METHOD_NOT_FOUND: i64 = -32601;
/// A silent stream gets a comment this often: clients and proxies give up on silence, and a write
/// is what finds a client that has vanished.
const KEEP_ALIVE: Duration = Duration::from_secs(10);
const COMMENT: Bytes = Bytes::from_static(b":\n\n");

/// An answer that the front gives in the server's place.
pub(super) struct Refusal {
    status: StatusCode,
    code: i64,
    id: Option<String>,
    why: String,
}

impl Refusal {
    pub(super) fn new(status: StatusCode, why: impl Into<String>) -> Self {
        Self { status, code: INVALID_REQUEST, id: None, why: why.into() }
    }

    pub(super) fn bad(why: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, why)
    }

    pub(super) fn coded(self, code: i64) -> Self {
        Self { code, ..self }
    }

    pub(super) fn of(self, id: &str) -> Self {
        Self { id: Some(id.into()), ..self }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let error = json!({"code": self.code, "message": self.why});
        let mut response = single(
            self.status,
            message::response(self.id.as_deref().unwrap_or("null"), "error", &error),
        );
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

pub(super) fn single(status: StatusCode, message: Bytes) -> Response {
    (status, [(CONTENT_TYPE, "application/json")], message).into_response()
}

/// Clients show an error's message only if it comes as the request's answer.
pub(super) fn not_carried(id: &str, error: &Error) -> Response {
    single(StatusCode::OK, message::not_carried(id, error))
}

/// JSON if the answer is the first thing that the server says, and comes soon. `status` is given
/// that answer's error code.
pub(super) async fn answer(
    mut line: Line,
    status: impl FnOnce(Option<i64>) -> StatusCode,
) -> Response {
    match tokio::time::timeout(KEEP_ALIVE, line.next()).await {
        Ok(Some(Said::Answer { message, error })) => single(status(error), message),
        Ok(Some(Said::Aside(message))) => events(vec![message], line),
        Ok(None) | Err(_) => events(Vec::new(), line),
    }
}

/// `first`, and then all that comes down the line.
pub(super) fn events(first: Vec<Bytes>, line: Line) -> Response {
    let event = |message: Bytes| Bytes::from([b"data: ", &message[..], b"\n\n"].concat());
    let rest = stream::unfold(line, move |mut line| async move {
        let next = match tokio::time::timeout(KEEP_ALIVE, line.next()).await {
            Ok(said) => {
                said.map(|(Said::Answer { message, .. } | Said::Aside(message))| event(message))?
            }
            Err(_) => COMMENT,
        };
        Some((next, line))
    });
    let all = stream::iter([COMMENT]).chain(stream::iter(first).map(event)).chain(rest);
    let headers = [(CONTENT_TYPE, "text/event-stream"), (CACHE_CONTROL, "no-cache")];
    (headers, Body::from_stream(all.map(Ok::<_, Infallible>))).into_response()
}
