//! The metric and the trace span of one attempt to start a process.

use outrigger_sandbox::{Backend, Contained};
use outrigger_telemetry::metrics;
use outrigger_telemetry::trace::{Context, Span};
use outrigger_wire::{Code, Error};
use tonic::Status;

/// An attempt is counted when it is dropped, as cancelled unless it has failed or succeeded.
pub(crate) struct LaunchAttempt {
    span: Span,
    backend: &'static str,
    failure: Option<Code>,
}

impl LaunchAttempt {
    pub(crate) fn new(component: &str) -> Self {
        let span = Span::launch(&Context::current(), component);
        Self { span, backend: "none", failure: Some(Code::Cancelled) }
    }

    /// Notes the back end under which it went wrong, if one had been chosen.
    pub(crate) fn under(&mut self, backend: Option<Backend>) {
        self.backend = backend.map_or(self.backend, Backend::name);
    }

    pub(crate) fn fail(&mut self, status: &Status) {
        let error = Error::in_status(status);
        self.failure = Some(error.as_ref().map_or(Code::InternalError, Error::code));
        if let Some(error) = &error {
            self.span.fail(error);
        }
    }

    pub(crate) fn succeed(mut self, launch_id: &str, contained: Option<Contained>) {
        self.backend = contained.map_or("unconfined", |contained| contained.backend.name());
        self.failure = None;
        self.span.launched(launch_id);
    }
}

impl Drop for LaunchAttempt {
    fn drop(&mut self) {
        self.span.backend(self.backend);
        if let Some(code) = self.failure {
            self.span.fail_as(code.as_str());
        }
        metrics().launch(self.backend, self.failure.map_or("ok", Code::as_str));
    }
}
