//! The web console. Internal.
