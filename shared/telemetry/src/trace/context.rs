//! A place in a trace, and how it travels: between tasks in a `tracing` span, and between processes
//! in the two values of W3C Trace Context.

use std::collections::HashMap;
use std::sync::OnceLock;

use opentelemetry::trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId, TraceState};
use tracing_subscriber::Registry;
use tracing_subscriber::registry::{LookupSpan, Scope};

pub const TRACEPARENT: &str = "traceparent";
pub const TRACESTATE: &str = "tracestate";
/// The standard asks everyone to pass on this much. A longer `tracestate` is dropped.
const STATE_BYTES: usize = 512;

/// A command's span, which is the ancestor of all the work in its process.
static PROCESS_CONTEXT: OnceLock<Context> = OnceLock::new();

/// The span that new ones are to be children of. The default is none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Context(pub(super) Option<SpanContext>);

impl Context {
    /// Returns the running task's context.
    pub fn current() -> Self {
        let carried = tracing::Span::current().with_subscriber(|(id, dispatch)| {
            Self::nearest(dispatch.downcast_ref::<Registry>()?.span(id)?.scope())
        });
        carried.flatten().or_else(|| PROCESS_CONTEXT.get().cloned()).unwrap_or_default()
    }

    pub(crate) fn nearest<'a, R: LookupSpan<'a>>(mut scope: Scope<'a, R>) -> Option<Self> {
        scope.find_map(|span| span.extensions().get::<Self>().cloned())
    }

    /// Returns a span to instrument a future with, which makes this context current in it and its
    /// log.
    pub fn carrier(&self) -> tracing::Span {
        if *self == Self::current() {
            return tracing::Span::current();
        }
        let id = self.ids().map(|(trace, _)| tracing::field::display(trace));
        let carrier = tracing::info_span!("trace", id);
        carrier.with_subscriber(|(id, dispatch)| {
            dispatch.downcast_ref::<Registry>()?.span(id)?.extensions_mut().replace(self.clone())
        });
        carrier
    }

    /// Makes this current wherever no other is, for the rest of the process's life.
    pub fn adopt(self) {
        PROCESS_CONTEXT.get_or_init(|| self);
    }

    /// Reads a context from the values that `get` gives for [`TRACEPARENT`] and [`TRACESTATE`].
    /// A malformed `traceparent` gives no context, and a malformed `tracestate` is dropped.
    pub fn read<T: Into<String>>(get: impl Fn(&'static str) -> Option<T>) -> Self {
        let Some(parent) = get(TRACEPARENT) else { return Self::default() };
        let state = get(TRACESTATE).map(Into::into).filter(|state| state.len() <= STATE_BYTES);
        let state = state.and_then(|state| state.parse().ok()).unwrap_or_default();
        Self(parse_traceparent(&parent.into(), state))
    }

    /// Returns the names and values that [`Context::read`] takes.
    pub fn fields(&self) -> HashMap<String, String> {
        let Some(span) = &self.0 else { return HashMap::new() };
        let flags = span.trace_flags() & TraceFlags::SAMPLED;
        let parent = format!("00-{}-{}-{flags:02x}", span.trace_id(), span.span_id());
        let mut fields = HashMap::from([
            (TRACEPARENT.into(), parent),
            (TRACESTATE.into(), span.trace_state().header()),
        ]);
        fields.retain(|_, value| !value.is_empty());
        fields
    }

    pub fn is_some(&self) -> bool {
        self.0.is_some()
    }

    pub fn or(self, other: impl FnOnce() -> Self) -> Self {
        if self.is_some() { self } else { other() }
    }

    pub(crate) fn ids(&self) -> Option<(TraceId, SpanId)> {
        self.0.as_ref().map(|span| (span.trace_id(), span.span_id()))
    }

    pub(super) fn as_parent(&self) -> opentelemetry::Context {
        let empty = opentelemetry::Context::new();
        self.0.clone().map(|span| empty.with_remote_span_context(span)).unwrap_or(empty)
    }
}

/// Parses `VERSION-TRACE-SPAN-FLAGS`. OpenTelemetry's own parser is in its SDK, which a client
/// should not have to link.
fn parse_traceparent(header: &str, state: TraceState) -> Option<SpanContext> {
    let fields: Vec<_> = header.trim().split_terminator('-').collect();
    let [version, trace, span, flags, ref extra @ ..] = fields[..] else { return None };
    // A later version may add fields, and the standard forbids version 255 and upper case.
    let version = u8::from_str_radix(version, 16).ok()?;
    let has_upper_case =
        [trace, span, flags].iter().any(|field| field.contains(char::is_uppercase));
    if version == u8::MAX || (version == 0 && !extra.is_empty()) || has_upper_case {
        return None;
    }
    let trace = TraceId::from_hex(trace).ok()?;
    let span = SpanId::from_hex(span).ok()?;
    let flags = TraceFlags::new(u8::from_str_radix(flags, 16).ok()?) & TraceFlags::SAMPLED;
    Some(SpanContext::new(trace, span, flags, true, state)).filter(SpanContext::is_valid)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log;

    const TRACE: &str = "0123456789abcdef0123456789abcdef";

    fn read(parent: &str, state: &str) -> Context {
        Context::read(|name| Some(if name == TRACEPARENT { parent } else { state }))
    }

    #[test]
    fn a_context_is_passed_on_as_it_came_unless_it_is_malformed_or_too_long() {
        let parent = format!("00-{TRACE}-00000000000000aa-01");
        let fields = read(&parent, "shop=7").fields();
        assert_eq!((&fields[TRACEPARENT], fields[TRACESTATE].as_str()), (&parent, "shop=7"));

        let long = ["a", "b", "c"].map(|key| format!("{key}={}", "x".repeat(200))).join(",");
        assert_eq!(read(&parent, &long).fields().into_keys().collect::<Vec<_>>(), [TRACEPARENT]);
        for wrong in ["", "nonsense", &parent.replace(TRACE, &"0".repeat(32))] {
            assert!(read(wrong, "").fields().is_empty(), "{wrong}");
        }
    }

    #[test]
    fn only_a_later_version_may_have_more_fields_and_unknown_flags_are_cleared() {
        let ids = format!("{TRACE}-00000000000000aa");
        let later = read(&format!("01-{ids}-03-more"), "").fields();
        assert_eq!(later[TRACEPARENT], format!("00-{ids}-01"));
        let upper_case = format!("00-{ids}-01").to_uppercase();
        for wrong in [format!("00-{ids}-01-more"), format!("ff-{ids}-01"), upper_case] {
            assert!(!read(&wrong, "").is_some(), "{wrong}");
        }
    }

    #[test]
    fn the_nearest_carrier_decides_what_is_current_and_what_the_log_says() {
        let folder = tempfile::tempdir().unwrap();
        let _logging = log::capture(folder.path()).unwrap();
        let context = read(&format!("00-{TRACE}-00000000000000aa-01"), "");
        context.carrier().in_scope(|| {
            let _inner = tracing::info_span!("inner").entered();
            assert_eq!(Context::current(), context);
            tracing::info!("traced");
            let _outside = Context::default().carrier().entered();
            assert!(!Context::current().is_some());
            tracing::info!("not traced");
        });

        let traced = log::read(folder.path(), Some(TRACE)).unwrap();
        assert_eq!(traced.len(), 1);
        assert_eq!([&traced[0]["message"], &traced[0]["span_id"]], ["traced", "00000000000000aa"]);
    }
}
