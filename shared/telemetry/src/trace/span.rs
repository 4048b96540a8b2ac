//! One exported span.

use std::sync::OnceLock;

use opentelemetry::KeyValue;
use opentelemetry::global::{BoxedSpan, BoxedTracer};
use opentelemetry::trace::{Span as _, SpanBuilder, SpanContext, Status};
use outrigger_wire::{Error, limits};

use super::Context;

static TRACER: OnceLock<BoxedTracer> = OnceLock::new();

/// Sends this process's spans to `tracer` from now on. Only the first call has an effect.
pub fn set_tracer(tracer: BoxedTracer) {
    TRACER.get_or_init(|| tracer);
}

/// Whether this process exports spans.
pub fn is_on() -> bool {
    TRACER.get().is_some()
}

/// A span, which ends when it is dropped. With traces off it records nothing, and passes its parent
/// on.
#[derive(Debug, Default)]
pub struct Span {
    recording: Option<BoxedSpan>,
    context: Context,
}

impl Span {
    pub(super) fn start(parent: &Context, describe: impl FnOnce() -> SpanBuilder) -> Self {
        let Some(tracer) = TRACER.get() else {
            return Self { recording: None, context: parent.clone() };
        };
        let span = describe().start_with_context(tracer, &parent.as_parent());
        let context = Context(Some(span.span_context().clone()).filter(SpanContext::is_valid));
        Self { recording: span.is_recording().then_some(span), context }
    }

    /// Returns the context to start its children in.
    pub fn context(&self) -> &Context {
        &self.context
    }

    pub(super) fn set<I>(&mut self, attributes: impl FnOnce() -> I)
    where
        I: IntoIterator<Item = KeyValue>,
    {
        if let Some(span) = &mut self.recording {
            span.set_attributes(attributes());
        }
    }

    /// Notes a cause other than its parent.
    pub fn link(&mut self, cause: &Context) {
        if let Some((span, cause)) = self.recording.as_mut().zip(cause.0.clone()) {
            span.add_link(cause, Vec::new());
        }
    }

    /// Marks it as failed, with a word for the kind of failure.
    pub fn fail_as(&mut self, kind: &str) {
        self.set(|| [KeyValue::new("error.type", identifier(kind))]);
        if let Some(span) = &mut self.recording {
            span.set_status(Status::error(""));
        }
    }

    /// Marks it as failed. It keeps only the error's code, and the id under which the log has the
    /// rest.
    pub fn fail(&mut self, error: &Error) {
        self.fail_as(error.code().as_str());
        self.correlate(&error.members().correlation_id);
    }

    pub(super) fn correlate(&mut self, id: &str) {
        self.set(|| [KeyValue::new("outrigger.correlation_id", identifier(id))]);
    }
}

/// Returns a name that a model or a caller chose, or `_OTHER` if it could be a path or a sentence.
pub(super) fn identifier(text: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    let fits = (1..=limits::NAME_BYTES).contains(&text.len()) && text.bytes().all(is_plain);
    if fits { text } else { "_OTHER" }.into()
}

/// Cuts a name from a definition to the length limit. A person wrote it, so any text is allowed.
pub(super) fn clipped_name(name: &str) -> String {
    limits::clipped(name, limits::NAME_BYTES).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_or_a_sentence_does_not_pass_for_an_identifier() {
        assert_eq!(identifier("files.read_text-2"), "files.read_text-2");
        for other in ["/srv/private", "my password", "", &"x".repeat(129)] {
            assert_eq!(identifier(other), "_OTHER");
        }
    }
}
