//! What can go wrong. A message may cross machines, so paths go only into the cause.

use std::io::{self, ErrorKind};

use outrigger_wire::{Code, Error, Operation};

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug)]
pub struct Failure(Error);

impl Failure {
    pub(crate) fn new(code: Code, message: impl Into<String>) -> Self {
        Self(Operation::Mutate.error(code, message))
    }

    pub(crate) fn noting(self, cause: impl Into<String>) -> Self {
        Self(self.0.noting(cause))
    }

    pub(crate) fn disk_full() -> Self {
        Self::new(Code::LimitExceeded, "The disk is full. Make room, and try again.")
    }

    pub(crate) fn over_quota() -> Self {
        let message = "That is more than your `disk-quota` allows. Delete a session there first.";
        Self::new(Code::LimitExceeded, message)
    }

    /// What another machine has sent is not what this version would send.
    pub(crate) fn malformed(what: &str) -> Self {
        Self::new(Code::InvalidRequest, format!("What was sent has {what}, so it is refused."))
    }

    /// Returns the error, with the name of the machine on which it arose.
    pub fn on(self, machine: &str) -> Error {
        let message = format!("On `{machine}`: {}", self.0.members().message);
        Operation::Mutate.error(self.0.code(), message).noting(self.0.cause().unwrap_or_default())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.0
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        let failure = match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Self::disk_full(),
            _ => Self::new(Code::InternalError, "A file could not be read or written."),
        };
        Self(failure.0.because(&error))
    }
}

impl From<rustix::io::Errno> for Failure {
    fn from(error: rustix::io::Errno) -> Self {
        io::Error::from(error).into()
    }
}
