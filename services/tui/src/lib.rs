//! The terminal UI. Internal.
