//! The private log and the audit log: one JSON object a line, in rotated files that only their user
//! can read.

#[cfg(feature = "log-files")]
mod files;
#[cfg(feature = "log-files")]
mod format;

#[cfg(feature = "log-files")]
pub use self::{
    files::{Entry, capture, read, start, start_with_copy},
    format::Format,
};

/// The target of the events that are for the audit log. Each one's message is a fixed word.
pub const AUDIT: &str = "audit";
