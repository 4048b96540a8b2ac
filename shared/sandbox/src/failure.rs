//! Why nothing was started.

use std::fmt::Display;

use outrigger_wire::Code;

use crate::Backend;

/// A refused or failed launch.
#[derive(Clone, Debug)]
pub struct Failure {
    pub code: Code,
    /// Fixed text: what is wrong and what to do. It may leave the machine.
    pub advice: String,
    /// For the private log alone.
    pub cause: String,
    /// If one had been chosen.
    pub backend: Option<Backend>,
}

impl Failure {
    pub fn new(code: Code, advice: impl Into<String>, cause: impl Display) -> Self {
        Self { code, advice: advice.into(), cause: cause.to_string(), backend: None }
    }

    pub fn under(self, backend: Option<Backend>) -> Self {
        Self { backend, ..self }
    }

    /// A failure of which the wire can say no more than that.
    pub fn setup(cause: impl Display) -> Self {
        Self::new(Code::LaunchFailed, "Its process could not be set up.", cause)
    }
}
