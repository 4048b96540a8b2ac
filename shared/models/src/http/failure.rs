//! Why a request gave no answer, and the error that the user sees. The provider's own message is
//! only ever the error's cause, which stays in this machine's log.

use std::io;
use std::time::Duration;

use outrigger_wire::{Code, Error, Operation, chain, limits};

use super::Endpoint;
use super::rejection::{Cause, Rejection};

const MAX_CAUSE_BYTES: usize = 2048;

#[derive(Debug)]
pub(super) enum Failure {
    Rejected(Rejection),
    /// No connection could be made.
    Unreachable(String),
    /// The connection was reset.
    Reset(String),
    /// The connection was closed in the middle of the response.
    Closed(String),
    /// The response ended, or stopped making sense, before the answer did.
    Truncated(String),
    /// Nothing but pings came for this long.
    Stalled(Duration),
    TooLarge,
    /// The model declined to answer.
    Refused(String),
    Filtered(String),
    /// The provider broke the answer off, for a reason of its own.
    Aborted(String),
}

impl Failure {
    pub(super) fn from_request_error(error: reqwest::Error) -> Self {
        let error = error.without_url();
        match Self::from_transport_error(&error) {
            Self::Closed(cause) if error.is_connect() || error.is_builder() => {
                Self::Unreachable(cause)
            }
            other => other,
        }
    }

    pub(super) fn from_transport_error(error: &(dyn std::error::Error + 'static)) -> Self {
        let mut causes = std::iter::successors(Some(error), |error| error.source());
        let is_reset = causes.any(|cause| {
            let kind = cause.downcast_ref::<io::Error>().map(io::Error::kind);
            matches!(kind, Some(io::ErrorKind::ConnectionReset | io::ErrorKind::ConnectionAborted))
        });
        if is_reset { Self::Reset(chain(error)) } else { Self::Closed(chain(error)) }
    }

    pub(super) fn into_error(self, endpoint: &Endpoint, machine: &str) -> Error {
        let error = |code, message: String| Operation::Model.error(code, message);
        let (error, cause) = match self {
            Self::Rejected(rejection) => {
                (rejection.error(machine, !endpoint.secrets.is_empty()), rejection.message)
            }
            Self::Unreachable(cause) => (unreachable(machine), cause),
            Self::Reset(cause) => {
                let message = format!(
                    "The connection from `{machine}` to the model's endpoint was reset. Send the \
                     message again."
                );
                (error(Code::Unavailable, message), cause)
            }
            Self::Closed(cause) | Self::Truncated(cause) => {
                let message = format!(
                    "The answer to `{machine}` was cut off before it was whole. Check that the \
                     endpoint is the API's base URL, and send the message again."
                );
                (error(Code::Unavailable, message), cause)
            }
            Self::Stalled(limit) => return stalled(machine, limit),
            Self::TooLarge => {
                let message = "One step of the model is limited to 1 MiB and 128 tool calls.";
                return error(Code::LimitExceeded, message.into());
            }
            Self::Refused(cause) => {
                (error(Code::Refused, format!("The model refused to answer. {REPHRASE}")), cause)
            }
            Self::Filtered(cause) => (filtered(), cause),
            Self::Aborted(cause) => {
                let message = format!(
                    "The provider aborted its answer to `{machine}`. Send the message again."
                );
                (error(Code::Unavailable, message), cause)
            }
        };
        if cause.is_empty() {
            return error;
        }
        error.noting(limits::clipped(&endpoint.secrets.mask(&cause), MAX_CAUSE_BYTES))
    }
}

const REPHRASE: &str = "What led to that is left out from now on, so say it another way.";

fn filtered() -> Error {
    let message = format!("The provider's content filter stopped the answer. {REPHRASE}");
    Operation::Model.error(Code::Refused, message)
}

pub fn unreachable(machine: &str) -> Error {
    let message = format!(
        "`{machine}` got no usable answer from the model's endpoint. Check that its server runs, \
         and send the message again."
    );
    Operation::Model.error(Code::Unavailable, message)
}

pub fn stalled(machine: &str, limit: Duration) -> Error {
    let message = format!(
        "The model's endpoint gave `{machine}` no answer for {} s. Send the message again, or raise \
         `timeoutSeconds` in the model's options.",
        limit.as_secs()
    );
    Operation::Model.error(Code::Unavailable, message)
}

pub(super) const DOES_NOT_FIT: &str = "The request does not fit the model. Send less at once.";

impl Rejection {
    /// Returns the error without its cause. `had_key` says whether the request carried a key.
    pub fn error(&self, machine: &str, had_key: bool) -> Error {
        let (code, advice) = match self.cause() {
            Cause::Filter => return filtered(),
            Cause::NoCredit => (
                Code::NoCredit,
                "The account has no credit or quota left. Add some at the provider.",
            ),
            Cause::Key if had_key => (
                Code::Unauthorized,
                "It refused the API key. Set a valid one there with `outrigger secret set`.",
            ),
            Cause::Key => (
                Code::Unauthorized,
                "No API key was sent. Run `outrigger secret set NAME` there, and give `--key-secret \
                 NAME`, or `apiKey` in the manifest.",
            ),
            Cause::Overflow => (Code::LimitExceeded, DOES_NOT_FIT),
            Cause::UnknownModel => (
                Code::NotFound,
                "It does not know the model. `outrigger models` lists those that it has.",
            ),
            Cause::WrongUrl => (
                Code::NotFound,
                "Check that the endpoint is the API's base URL, and the model's id.",
            ),
            Cause::Busy => {
                (Code::Unavailable, "It is overloaded or failing. Send the message again later.")
            }
            Cause::Other => (Code::Unavailable, "Send the message again."),
            Cause::Invalid => (Code::InvalidRequest, "It did not accept the request."),
        };
        let how = self.status.map_or("an error".into(), |status| format!("HTTP {status}"));
        let message = format!("The model's endpoint answered `{machine}` with {how}. {advice}");
        Operation::Model.error(code, message)
    }
}
