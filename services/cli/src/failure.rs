//! The ways in which a command fails.

use outrigger_node::NodeError;
use outrigger_wire::{Code, Error};

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

#[derive(Debug)]
pub(crate) enum Failure {
    /// The error most likely came from a node, whose log then has the cause.
    Error(Error),
    /// The command found the error itself, so no log has more about it.
    Local(Error),
    /// A local error, which is reported under the command's own operation.
    Own {
        code: Code,
        message: String,
        cause: Option<String>,
    },
    /// The arguments were wrong, or asked for help.
    Usage(clap::Error),
    /// The error has been printed already.
    Reported,
    /// Exit with this status, such as that of a program which `exec` ran.
    Status(u8),
    Interrupted,
    ClosedPipe,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<NodeError> for Failure {
    fn from(error: NodeError) -> Self {
        match error {
            NodeError::Remote(error) => Self::Error(error),
            NodeError::Local(error) => Self::Local(error),
            NodeError::Own { code, message, cause } => Self::Own { code, message, cause },
        }
    }
}

/// Makes a failure that has no underlying cause.
pub(crate) fn refuse(code: Code, message: impl Into<String>) -> Failure {
    outrigger_node::error::refuse(code, message).into()
}

/// Makes a usage error for arguments that parse but cannot be used.
pub(crate) fn usage_error(message: &str) -> Failure {
    let kind = clap::error::ErrorKind::MissingRequiredArgument;
    Failure::Usage(clap::Error::raw(kind, format!("{message}\n")))
}

/// Returns a function for `map_err` that wraps a system's error as the cause of `message`.
pub(crate) fn internal<E: std::error::Error>(
    message: impl Into<String>,
) -> impl FnOnce(E) -> Failure {
    |cause| outrigger_node::error::internal(message)(cause).into()
}
