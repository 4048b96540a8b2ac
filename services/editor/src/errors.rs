//! Outrigger's errors as an editor gets them.

use outrigger_wire::{Code, Error};

use crate::acp;

/// An editor may show only the message, so that holds all there is to say.
pub(crate) fn describe(error: &Error) -> String {
    match error.cause() {
        Some(cause) => format!("{error} Cause: {cause}"),
        None => error.to_string(),
    }
}

pub(crate) fn to_acp(error: &Error) -> acp::Error {
    let code = match error.code() {
        Code::NotFound => acp::ErrorCode::ResourceNotFound,
        Code::InvalidRequest | Code::LimitExceeded => acp::ErrorCode::InvalidParams,
        _ => acp::ErrorCode::InternalError,
    };
    refusal(code, describe(error)).data(error.to_json())
}

pub(crate) fn refusal(code: acp::ErrorCode, message: impl Into<String>) -> acp::Error {
    acp::Error::new(code.into(), message)
}

pub(crate) fn invalid(message: impl Into<String>) -> acp::Error {
    refusal(acp::ErrorCode::InvalidParams, message)
}

pub(crate) fn failure(message: impl Into<String>) -> acp::Error {
    refusal(acp::ErrorCode::InternalError, message)
}

pub(crate) fn not_open() -> acp::Error {
    let message = "That session is not open in this editor. Load it, or start a new one.";
    refusal(acp::ErrorCode::ResourceNotFound, message)
}
