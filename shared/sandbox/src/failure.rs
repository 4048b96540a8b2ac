//! The error of a launch.

use std::fmt::Display;

use outrigger_wire::Code;

use crate::Backend;

/// A refused or failed launch.
#[derive(Clone, Debug)]
pub struct Failure {
    pub code: Code,
    /// What is wrong and what to do. It may leave the machine, so it is fixed text.
    pub advice: String,
    /// The details, which go only to the private log.
    pub cause: String,
    /// The back end, if one had been chosen.
    pub backend: Option<Backend>,
}

impl Failure {
    pub fn new(code: Code, advice: impl Into<String>, cause: impl Display) -> Self {
        Self { code, advice: advice.into(), cause: cause.to_string(), backend: None }
    }

    pub fn under(self, backend: Option<Backend>) -> Self {
        Self { backend, ..self }
    }

    /// Makes a failure whose only public advice is that the process could not be set up.
    pub fn setup(cause: impl Display) -> Self {
        Self::new(Code::LaunchFailed, "Its process could not be set up.", cause)
    }
}
