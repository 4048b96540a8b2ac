//! Why something that a node or its home was asked to do has failed.

use outrigger_wire::{Code, Error};

pub type Result<T = (), E = NodeError> = std::result::Result<T, E>;

#[derive(Debug)]
pub enum NodeError {
    /// A call failed, so the log of the node that answered may have the cause.
    Remote(Error),
    /// This process found the error, so no log has more about it.
    Local(Error),
    /// A local error that lacks an operation. Only the caller knows what the user was doing.
    Own { code: Code, message: String, cause: Option<String> },
}

impl From<Error> for NodeError {
    fn from(error: Error) -> Self {
        Self::Remote(error)
    }
}

/// Makes an error that has no underlying cause.
pub fn refuse(code: Code, message: impl Into<String>) -> NodeError {
    NodeError::Own { code, message: message.into(), cause: None }
}

/// Returns a function for `map_err` that wraps a system's error as the cause of `message`.
pub fn internal<E: std::error::Error>(message: impl Into<String>) -> impl FnOnce(E) -> NodeError {
    |cause| NodeError::Own {
        code: Code::InternalError,
        message: message.into(),
        cause: Some(outrigger_wire::chain(&cause)),
    }
}

pub(crate) fn unwritable_home(cause: std::io::Error) -> NodeError {
    internal("The home cannot be written.")(cause)
}
