//! The errors of an agent. Its own words may name paths or keys, so they go only to the log.

use outrigger_wire::{Code, Error, Operation, limits};

/// The most of an agent's own words that one line of the log gets.
const CAUSE_BYTES: usize = 4096;

/// One launch of an agent, as errors name it.
#[derive(Clone)]
pub struct Agent {
    pub name: Option<String>,
    pub machine: String,
    pub launch_id: String,
}

impl Agent {
    /// `what` continues a sentence about the agent.
    pub fn error(&self, code: Code, what: &str) -> Error {
        let name = self.name.as_ref().map_or("The agent".into(), |name| format!("`{name:.64}`"));
        let message = format!("{name} on `{}` {what}", self.machine);
        Operation::Model.error(code, message).under(&self.launch_id)
    }

    pub(crate) fn error_with(&self, code: Code, what: &str, cause: &str) -> Error {
        self.error(code, what).noting(limits::clipped(cause, CAUSE_BYTES))
    }

    pub(crate) fn login_command(&self) -> String {
        let name = self.name.as_deref().unwrap_or("AGENT");
        format!("`outrigger login {name:.64} --on {}`", self.machine)
    }

    pub fn ended(&self) -> Error {
        let what = "has ended. The log there has its last words. The next message starts it again.";
        self.error(Code::Unavailable, what)
    }

    pub(crate) fn flooded(&self, cause: &str) -> Error {
        let what = "sent more than can be kept, so it was ended. The next message starts it again.";
        self.error_with(Code::LimitExceeded, what, cause)
    }

    pub(crate) fn nonsense(&self, cause: &str) -> Error {
        let what = "does not keep to the Agent Client Protocol, so it was ended. The log there has what it sent.";
        self.error_with(Code::Unsupported, what, cause)
    }

    pub(crate) fn silent(&self, seconds: u64) -> Error {
        let what = format!(
            "gave no answer for {seconds} s, so it was ended. The next message starts it again."
        );
        self.error(Code::Unavailable, &what)
    }

    pub(crate) fn ran_unasked(&self) -> Error {
        let what = "did not ask before a call that the session does not allow, so it was ended. The call may have acted.";
        self.error(Code::Unauthorized, what)
    }
}
