//! Carrying a trace from a caller to the node that it calls.

/// Every outgoing request passes here, in its caller's span.
pub(crate) fn outgoing(_: &mut http::HeaderMap) {}
