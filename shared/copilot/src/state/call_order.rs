//! Keeping a step's calls in their order.
//!
//! The CLI passes every call of a step through its hook, and only then starts them all together. So a
//! call cannot wait at its hook for an earlier one of the CLI's. One that asks for a permission waits
//! there instead. A file tool reads its file before it asks, and so is refused if it would read too early.

use super::agent::Agent;
use super::calls::{Call, Permit, Verdict};

const READERS: [&str; 4] = ["view", "grep", "rg", "glob"];
/// The CLI keeps these in order among themselves.
const EDITORS: [&str; 4] = ["edit", "create", "apply_patch", "str_replace_editor"];
const COMMANDS: [&str; 3] = ["bash", "write_bash", "task"];
const TOO_EARLY: &str = "The call did not run, since one before it in the same step may change the \
    files. Make it again now that those have their results.";

impl Call {
    fn is_one_of(&self, names: &[&str]) -> bool {
        !self.is_caller_tool && names.contains(&self.announced.name.as_str())
    }
}

impl Agent {
    fn open_before(&self, index: usize) -> impl Iterator<Item = &Call> + Clone {
        let is_open =
            |call: &&Call| call.outcome.is_none() && !matches!(call.verdict, Verdict::Resolved(_));
        self.calls[..index].iter().filter(is_open)
    }

    /// Whether the call may be given its permission.
    pub(super) fn is_next(&self, index: usize) -> bool {
        self.open_before(index).next().is_none()
    }

    /// Decides whether the call may pass its hook. Returns `None` until that is known.
    pub(super) fn permit_in_order(&self, index: usize) -> Option<Permit> {
        let call = &self.calls[index];
        if !call.is_one_of(&READERS) && !call.is_one_of(&EDITORS) {
            return Some(Ok(()));
        }
        let earlier = self.open_before(index);
        let is_pending = |other: &Call| matches!(other.verdict, Verdict::Pending);
        if earlier.clone().any(|other| !other.is_caller_tool && is_pending(other)) {
            return None;
        }
        let interferes = |other: &Call| {
            other.is_one_of(&COMMANDS) || (other.is_one_of(&EDITORS) && call.is_one_of(&READERS))
        };
        // One of the caller's calls starts only after the CLI's that come before it.
        let mut from_first_builtin = earlier.clone().skip_while(|other| other.is_caller_tool);
        if from_first_builtin.any(|other| other.is_caller_tool || interferes(other)) {
            return Some(Err(TOO_EARLY.into()));
        }
        (!earlier.into_iter().any(|other| other.is_caller_tool)).then_some(Ok(()))
    }
}
