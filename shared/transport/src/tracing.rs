//! Carrying a trace from a caller to the node that it calls, in W3C Trace Context's headers.

use http::{HeaderMap, HeaderName};
use outrigger_telemetry::trace::{Context, TRACEPARENT};

/// Every outgoing request passes here, in its caller's span. One that names a trace keeps it.
pub(crate) fn outgoing(headers: &mut HeaderMap) {
    if headers.contains_key(TRACEPARENT) {
        return;
    }
    let header = |(name, value): (String, String)| {
        Some((HeaderName::try_from(name).ok()?, value.try_into().ok()?))
    };
    headers.extend(Context::current().fields().into_iter().filter_map(header));
}

pub(crate) fn incoming(headers: &HeaderMap) -> Context {
    Context::read(|name| headers.get(name)?.to_str().ok())
}
