//! The one error type.

use std::fmt;

use prost::{Message, Name};
use tonic::Status;

use crate::v1;

/// Declares an enum whose variants travel as fixed strings.
macro_rules! wire_names {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $name {
            $(#[doc = concat!("`", $text, "`")] $variant,)*
        }

        impl $name {
            /// Every value that this version knows.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The name on the wire.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }
    };
}

wire_names! {
    /// What kind of failure an [`Error`] is.
    Code {
        InvalidRequest = "invalid-request",
        Unauthorized = "unauthorized",
        NotFound = "not-found",
        OwnerMismatch = "owner-mismatch",
        GenerationMismatch = "generation-mismatch",
        RuntimeChanged = "runtime-changed",
        Conflict = "conflict",
        Cancelled = "cancelled",
        Unsupported = "unsupported",
        UnsupportedPolicy = "unsupported-policy",
        TrustProfileMissing = "trust-profile-missing",
        TrustProfileStale = "trust-profile-stale",
        ContainmentRequired = "containment-required",
        LaunchFailed = "launch-failed",
        TakeoverBlocked = "takeover-blocked",
        Unavailable = "unavailable",
        LimitExceeded = "limit-exceeded",
        NoCredit = "no-credit",
        Refused = "refused",
        NoAnswer = "no-answer",
        DataLoss = "data-loss",
        InternalError = "internal-error",
    }
}

wire_names! {
    /// What was being done when an [`Error`] happened.
    Operation {
        Attach = "attach",
        Mutate = "mutate",
        Model = "model",
        Tool = "tool",
        Launch = "launch",
        Takeover = "takeover",
        Catalog = "catalog",
        Mesh = "mesh",
    }
}

impl Code {
    /// The gRPC status code that the error travels under.
    pub fn grpc(self) -> tonic::Code {
        match self {
            Self::InvalidRequest => tonic::Code::InvalidArgument,
            Self::Unauthorized => tonic::Code::PermissionDenied,
            Self::NotFound => tonic::Code::NotFound,
            Self::Conflict => tonic::Code::Aborted,
            Self::Cancelled => tonic::Code::Cancelled,
            Self::Unsupported => tonic::Code::Unimplemented,
            Self::Unavailable => tonic::Code::Unavailable,
            Self::LimitExceeded | Self::NoCredit => tonic::Code::ResourceExhausted,
            Self::DataLoss => tonic::Code::DataLoss,
            Self::InternalError => tonic::Code::Internal,
            Self::OwnerMismatch
            | Self::GenerationMismatch
            | Self::RuntimeChanged
            | Self::UnsupportedPolicy
            | Self::TrustProfileMissing
            | Self::TrustProfileStale
            | Self::ContainmentRequired
            | Self::LaunchFailed
            | Self::Refused
            | Self::NoAnswer
            | Self::TakeoverBlocked => tonic::Code::FailedPrecondition,
        }
    }
}

impl Operation {
    /// A new error of this operation. `message` will cross machines: build it from fixed text and
    /// names, and give everything else to [`Error::because`].
    #[doc(hidden)]
    pub fn error(self, code: Code, message: impl Into<String>) -> Error {
        Error::from(v1::Error {
            code: code.as_str().into(),
            operation: self.as_str().into(),
            retryable: code == Code::Unavailable,
            message: message.into(),
            correlation_id: uuid::Uuid::new_v4().to_string(),
        })
    }
}

/// A failure: the five members that may cross a machine boundary, and a cause that never does.
#[derive(Clone, Debug)]
pub struct Error {
    wire: Box<v1::Error>,
    cause: Option<String>,
    redirect: Option<Box<v1::OwnerRedirect>>,
}

impl Error {
    /// Returns the code. One that is newer than this version reads as [`Code::InternalError`];
    /// [`Error::members`] has it as it was sent.
    pub fn code(&self) -> Code {
        let known = Code::ALL.iter().find(|code| code.as_str() == self.wire.code);
        known.copied().unwrap_or(Code::InternalError)
    }

    /// Returns the members that may cross a machine boundary.
    pub fn members(&self) -> &v1::Error {
        &self.wire
    }

    /// The underlying failure, if the error arose in this process.
    pub fn cause(&self) -> Option<&str> {
        self.cause.as_deref()
    }

    /// Returns where the session has gone, for an `owner-mismatch` error.
    pub fn redirect(&self) -> Option<&v1::OwnerRedirect> {
        self.redirect.as_deref()
    }
}

/// These methods are for the services, and are not part of the client's public API.
#[doc(hidden)]
impl Error {
    /// Keeps `cause`, with its sources, for the private log.
    pub fn because(self, cause: &dyn std::error::Error) -> Self {
        self.noting(chain(cause))
    }

    /// Keeps a cause that is only text.
    pub fn noting(mut self, cause: impl Into<String>) -> Self {
        self.cause = Some(cause.into());
        self
    }

    /// Files the error under an id that the log already uses.
    pub fn under(mut self, correlation_id: &str) -> Self {
        self.wire.correlation_id = correlation_id.into();
        self
    }

    pub fn redirecting(self, to: v1::OwnerRedirect) -> Self {
        Self { redirect: Some(to.into()), ..self }
    }

    pub fn retryable(mut self, retryable: bool) -> Self {
        self.wire.retryable = retryable;
        self
    }

    /// Returns the five members as JSON, including those that are false.
    pub fn to_json(&self) -> serde_json::Value {
        let v1::Error { code, operation, retryable, message, correlation_id } = &*self.wire;
        serde_json::json!({
            "code": code,
            "operation": operation,
            "retryable": retryable,
            "message": message,
            "correlationId": correlation_id,
        })
    }

    /// Writes the error and its cause to the private log.
    pub fn log(&self) {
        let v1::Error { code, operation, message, correlation_id, .. } = &*self.wire;
        tracing::warn!(correlation_id, code, operation, cause = self.cause, "{message}");
    }

    /// Logs the error, and returns the members that may leave this machine.
    pub fn publish(self) -> v1::Error {
        self.log();
        *self.wire
    }

    /// The error in a status's details, if one of our nodes put it there.
    pub fn in_status(status: &Status) -> Option<Self> {
        let details = tonic_types::Status::decode(status.details()).ok()?.details;
        let error = details.iter().find_map(|detail| detail.to_msg::<v1::Error>().ok())?;
        let redirect = details.iter().find_map(|detail| detail.to_msg().ok()).map(Box::new);
        Some(Self { redirect, ..error.into() })
    }

    /// Adds whom to upgrade, if a version has refused a call or a field that it does not know. A machine
    /// that only passed the error on is not named.
    fn naming_outdated(mut self, machine: &str) -> Self {
        let message = &mut self.wire.message;
        let is_unknown = ["does not serve this call", " is unknown", " is not a value of "]
            .iter()
            .any(|words| message.contains(words));
        if message.starts_with("Version ") && is_unknown && !message.contains("Upgrade `") {
            *message += &format!(" Upgrade `{machine}`.");
        }
        self
    }

    /// What a failed call to `machine` means: its own error, or else that the link failed.
    pub fn from_call(status: &Status, operation: Operation, machine: &str) -> Self {
        Self::in_status(status).map(|error| error.naming_outdated(machine)).unwrap_or_else(|| {
            let message = format!(
                "Machine `{machine}` cannot be reached. Check that `outrigger up` runs there."
            );
            let root = std::iter::successors(std::error::Error::source(status), |e| e.source());
            let cause = root.last().map_or_else(|| status.message().into(), ToString::to_string);
            operation.error(Code::Unavailable, message).noting(cause)
        })
    }

    /// Logs the error, and returns it as a status with the given gRPC code.
    pub fn into_status(mut self, code: tonic::Code) -> Status {
        fn detail<M: Name>(message: &M) -> prost_types::Any {
            prost_types::Any { type_url: M::type_url(), value: message.encode_to_vec() }
        }
        let redirect = self.redirect.take();
        let wire = self.publish();
        let details = tonic_types::Status {
            code: code.into(),
            message: wire.message.clone(),
            details: [detail(&wire)].into_iter().chain(redirect.as_deref().map(detail)).collect(),
        };
        Status::with_details(code, wire.message, details.encode_to_vec().into())
    }
}

/// An error's text, followed by that of each of its sources.
pub fn chain(error: &dyn std::error::Error) -> String {
    let errors = std::iter::successors(Some(error), |error| error.source());
    errors.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

impl From<v1::Error> for Error {
    fn from(wire: v1::Error) -> Self {
        Self { wire: Box::new(wire), cause: None, redirect: None }
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = error.code().grpc();
        error.into_status(code)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.wire.code, self.wire.message)
    }
}

impl std::error::Error for Error {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_carries_the_five_members_and_not_the_cause() {
        let error = Operation::Launch
            .error(Code::LaunchFailed, "It did not start.")
            .because(&std::io::Error::other("/srv/private: no such file"));
        let sent = error.members().clone();

        let status = Status::from(error);

        assert_eq!(status.code(), tonic::Code::FailedPrecondition);
        assert_eq!(Error::in_status(&status).unwrap().members(), &sent);
        assert!(!String::from_utf8_lossy(status.details()).contains("private"));
        assert!(!status.message().contains("private"));
    }

    #[test]
    fn a_broken_link_is_retryable_and_keeps_its_text_out_of_the_message() {
        let error = Error::from_call(&Status::unknown("os error 111"), Operation::Tool, "worker");
        assert_eq!(error.code(), Code::Unavailable);
        assert!(error.members().retryable);
        assert!(!error.members().message.contains("111"));
        assert_eq!(error.cause(), Some("os error 111"));
    }

    #[test]
    fn a_newer_code_is_kept_as_sent() {
        let error = Error::from(v1::Error { code: "newer".into(), ..Default::default() });
        assert_eq!(error.code(), Code::InternalError);
        assert_eq!(error.publish().code, "newer");
    }

    #[test]
    fn the_docs_explain_exactly_the_codes_that_exist() {
        let documented: Vec<_> = include_str!("../../../docs/reference/errors.md")
            .lines()
            .filter_map(|line| line.strip_prefix("| `")?.split('`').next())
            .filter(|name| !["code", "operation", "retryable", "message"].contains(name))
            .filter(|name| *name != "correlationId")
            .collect();
        assert_eq!(documented, Code::ALL.iter().map(|code| code.as_str()).collect::<Vec<_>>());
    }
}
