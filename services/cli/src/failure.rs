//! The ways in which a command fails.

use outrigger_node::NodeError;
use outrigger_wire::{Code, Error};

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

#[derive(Debug)]
pub(crate) enum Failure {
    /// Most likely from a node, whose log then has the cause.
    Error(Error),
    /// Found by the command itself, so no log has more.
    Local(Error),
    /// The same, and its operation is the command's.
    Own {
        code: Code,
        message: String,
        cause: Option<String>,
    },
    /// A wrong call, or a request for help.
    Usage(clap::Error),
    /// It has been told already.
    Reported,
    /// That of a command which `exec` ran.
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

/// A failure of the command's own.
pub(crate) fn refuse(code: Code, message: impl Into<String>) -> Failure {
    Failure::Own { code, message: message.into(), cause: None }
}

/// A call that the grammar takes, and that is wrong all the same.
pub(crate) fn wrong_call(message: &str) -> Failure {
    let kind = clap::error::ErrorKind::MissingRequiredArgument;
    Failure::Usage(clap::Error::raw(kind, format!("{message}\n")))
}

/// Makes a fault of this machine into a failure that shows it as the cause.
pub(crate) fn local<E: std::error::Error>(message: impl Into<String>) -> impl FnOnce(E) -> Failure {
    |cause| Failure::Own {
        code: Code::InternalError,
        message: message.into(),
        cause: Some(outrigger_wire::chain(&cause)),
    }
}
