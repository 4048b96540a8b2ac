//! Numbers that must not be mistaken for each other.

/// One step of a model, with the tool calls that it makes. A result of any other is late, and is
/// dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attempt(pub u64);

/// One connection of a viewer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ViewerId(pub(crate) u64);
