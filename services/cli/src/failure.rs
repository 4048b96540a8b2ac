//! The ways in which a command fails, and the exit status of each.

use std::process::ExitCode;

use outrigger_wire::{Code, Error, Operation};

use crate::output::Output;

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

impl Failure {
    pub(crate) fn report(self, output: Output, operation: Operation) -> ExitCode {
        match self {
            Self::Error(error) => output.error(&error, true),
            Self::Local(error) => output.error(&error, false),
            Self::Own { code, message, cause } => {
                output.error(
                    &cause.into_iter().fold(operation.error(code, message), Error::noting),
                    false,
                );
            }
            Self::Usage(error) => error.exit(),
            Self::Reported => {}
            Self::Status(status) => return status.into(),
            // What a shell reports for a death by SIGINT, and by SIGPIPE.
            Self::Interrupted => return ExitCode::from(130),
            Self::ClosedPipe => return ExitCode::from(141),
        }
        ExitCode::FAILURE
    }
}
