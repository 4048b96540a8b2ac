//! The ways in which an HTTP request fails, classified by whether the server may have run it.

use http::StatusCode;
use outrigger_wire::{Code, Error};

use crate::caller::Caller;
use crate::message::Members;

/// How SDKs and their examples begin the 400 for a session that they do not know.
const UNKNOWN_SESSION: [&str; 6] = [
    "no valid session id",
    "invalid session id",
    "invalid or missing session id",
    "session not found",
    "unknown session",
    "server not initialized",
];

#[derive(Clone)]
pub(super) enum Failure {
    /// The request did not reach the server.
    NotSent(Error),
    /// The server does not know the session, so it did not act on the request.
    SessionRefused,
    /// The server, or its OAuth provider, refuses our credentials.
    Unauthorized(Error),
    /// The connection or the stream ended before the answer. It holds the cause, for the log.
    Interrupted(String),
    /// The response had this status, and no answer.
    Status(StatusCode),
    /// The server's message is over the limit.
    TooLarge(Error),
}

impl Failure {
    pub(super) fn from_reqwest(error: reqwest::Error, caller: &Caller) -> Self {
        let error = error.without_url();
        if !error.is_connect() {
            return Self::Interrupted(outrigger_wire::chain(&error));
        }
        let problem = "cannot be reached, so the request did not run. Check its `endpoint`, and that \
                    it runs.";
        Self::NotSent(caller.error(Code::Unavailable, problem).because(&error))
    }

    pub(super) fn into_error(self, caller: &Caller) -> Error {
        let unavailable = |problem: &str| caller.error(Code::Unavailable, problem);
        let may_have_run = |problem: &str| {
            let problem = format!("{problem} The request may have acted, and was not sent again.");
            unavailable(&problem).retryable(false)
        };
        match self {
            Self::NotSent(error) | Self::Unauthorized(error) | Self::TooLarge(error) => error,
            Self::SessionRefused => {
                unavailable("refuses a new session too, so the request did not run.")
            }
            Self::Interrupted(cause) => may_have_run("broke off before it answered.").noting(cause),
            Self::Status(status) => {
                let problem = format!("gave no answer, under HTTP status {}.", status.as_u16());
                if status.is_redirection() || status.is_client_error() {
                    unavailable(&problem)
                } else {
                    may_have_run(&problem)
                }
            }
        }
    }
}

/// Whether the response to a request in a session says that the server does not know the session.
///
/// The request is then sent again, so the error of a handler that has run must not be mistaken for
/// this. Such an error has the request's id, so a response with an id must match more strictly.
pub(super) fn refuses_session(status: StatusCode, body: &str) -> bool {
    let members = Members::of(body);
    let text = members.inner("error").text("message").or_else(|| members.text("error"));
    let text = text.as_deref().unwrap_or(body).trim().to_ascii_lowercase();
    let reason = text.trim_start_matches("bad request: ");
    // Older versions of the Python SDK give this id to errors that belong to no request.
    let is_answer = members.answers().is_some_and(|id| id != r#""server-error""#);
    match (status, is_answer) {
        (StatusCode::NOT_FOUND, false) => true,
        (StatusCode::NOT_FOUND, true) => text.contains("session"),
        (StatusCode::BAD_REQUEST, false) => {
            UNKNOWN_SESSION.iter().any(|phrase| reason.starts_with(phrase))
        }
        (StatusCode::BAD_REQUEST, true) => text.starts_with("bad request: no valid session id"),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn error(id: impl Into<Value>, message: &str) -> String {
        json!({"jsonrpc": "2.0", "id": id.into(), "error": {"code": -32000, "message": message}})
            .to_string()
    }

    #[test]
    fn an_unknown_session_is_not_confused_with_the_error_of_a_call_that_ran() {
        for (status, body, expected) in [
            (404, String::new(), true),
            (404, error(Value::Null, "Session not found"), true),
            (404, error("server-error", "Not Found: Invalid or expired session ID"), true),
            (404, error(7, "Session not found"), true),
            (400, "Bad Request: No valid session ID provided".into(), true),
            (400, "Invalid session ID\n".into(), true),
            (400, error(Value::Null, "Bad Request: Server not initialized"), true),
            (400, error(7, "Bad Request: No valid session ID provided"), true),
            (404, error(7, "Resource not found"), false),
            (400, error(7, "invalid session id"), false),
            (400, error(Value::Null, "Parse error"), false),
            (400, String::new(), false),
            (500, error(Value::Null, "Session not found"), false),
            (200, error(7, "Bad Request: No valid session ID provided"), false),
        ] {
            let status = StatusCode::from_u16(status).unwrap();
            assert_eq!(refuses_session(status, &body), expected, "{status} {body}");
        }
    }
}
