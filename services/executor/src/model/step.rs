//! Follows a conversation's steps: whether one runs, and the span and the counts of each.

use std::time::Instant;

use outrigger_manifest::Provider;
use outrigger_telemetry::metrics;
use outrigger_telemetry::trace::{Context, ModelStep, Span};
use outrigger_wire::v1::converse_request::Kind as RequestKind;
use outrigger_wire::v1::converse_response::Kind as ResponseKind;
use outrigger_wire::v1::{ConverseResponse, Usage};
use outrigger_wire::{Code, Error};

use super::ModelRequest;

/// The labels of a conversation's spans and metrics.
#[derive(Clone)]
pub(crate) struct StepLabels {
    provider: &'static str,
    model: String,
    session_id: String,
}

impl ModelRequest {
    pub(crate) fn labels(&self) -> StepLabels {
        // These are OpenTelemetry's names, where it has one.
        let provider = match self.model.provider {
            Ok(Provider::Echo) => "echo",
            Ok(Provider::Api(api)) => api.telemetry_name,
            Ok(Provider::Copilot) => "github.copilot",
            Ok(Provider::Acp) => "acp",
            Err(_) => "_OTHER",
        };
        let session_id = self.admitted.session.to_string();
        StepLabels { provider, model: self.model.wire_name.clone(), session_id }
    }
}

pub(super) struct Steps {
    labels: StepLabels,
    running: Option<Step>,
}

/// A step is counted when it is dropped, as cancelled unless it has ended.
struct Step {
    attempt: u64,
    provider: &'static str,
    span: Span,
    began: Instant,
    usage: Usage,
    has_spoken: bool,
    has_calls: bool,
    awaits_answer: bool,
    failure: Option<Code>,
}

impl Steps {
    pub(super) fn new(labels: StepLabels) -> Self {
        Self { labels, running: None }
    }

    /// Whether more responses will come without another request.
    pub(super) fn is_working(&self) -> bool {
        self.running.as_ref().is_some_and(|step| !step.awaits_answer)
    }

    pub(super) fn note_request(&mut self, request: &RequestKind) {
        match request {
            RequestKind::Generate(generate) => {
                let StepLabels { provider, model, session_id } = &self.labels;
                let parent = Context::read(|name| generate.trace_context.get(name));
                let step = ModelStep { provider, model, session_id };
                self.running = Some(Step {
                    attempt: generate.attempt,
                    provider,
                    span: Span::model_step(&parent.or(Context::current), step),
                    began: Instant::now(),
                    usage: Usage::default(),
                    has_spoken: false,
                    has_calls: false,
                    awaits_answer: false,
                    failure: Some(Code::Cancelled),
                });
            }
            RequestKind::Answer(_) => {
                if let Some(step) = &mut self.running {
                    step.awaits_answer = false;
                }
            }
            RequestKind::Interrupt(_) => self.running = None,
            _ => {}
        }
    }

    pub(super) fn note_response(&mut self, response: &ConverseResponse) {
        if let Some(ResponseKind::Usage(usage)) = &response.kind {
            if let Some(count) = usage.input_tokens {
                metrics().tokens("input", count);
            }
            if let Some(count) = usage.output_tokens {
                metrics().tokens("output", count);
            }
        }
        let step = self.running.as_mut().filter(|step| step.attempt == response.attempt);
        let Some((step, kind)) = step.zip(response.kind.as_ref()) else { return };
        match kind {
            ResponseKind::Text(_) | ResponseKind::Reasoning(_) | ResponseKind::ToolCall(_) => {
                step.has_calls |= matches!(kind, ResponseKind::ToolCall(_));
                if !std::mem::replace(&mut step.has_spoken, true) {
                    step.span.first_chunk(step.began.elapsed());
                }
            }
            ResponseKind::Usage(usage) => step.usage.add(*usage),
            ResponseKind::Question(_) => step.awaits_answer = true,
            ResponseKind::Completed(completed) => {
                let whole = if step.has_calls { "tool_call" } else { "stop" };
                step.span.finished(if completed.truncated { "length" } else { whole });
                step.failure = None;
                self.running = None;
            }
            ResponseKind::Failed(error) => self.fail(&error.clone().into()),
            ResponseKind::Started(_)
            | ResponseKind::CallUpdate(_)
            | ResponseKind::SubagentInput(_)
            | ResponseKind::Wait(_)
            | ResponseKind::ContextWindow(_)
            | ResponseKind::RetryDue(_)
            | ResponseKind::Commands(_)
            | ResponseKind::SandboxEvent(_) => {}
        }
    }

    pub(super) fn fail(&mut self, error: &Error) {
        if let Some(mut step) = self.running.take() {
            step.span.fail(error);
            step.failure = Some(error.code());
        }
    }
}

impl Drop for Step {
    fn drop(&mut self) {
        self.span.used(self.usage);
        if let Some(code) = self.failure {
            self.span.fail_as(code.as_str());
        }
        let result = self.failure.map_or("ok", Code::as_str);
        metrics().model_step(self.provider, result, self.began.elapsed());
    }
}
