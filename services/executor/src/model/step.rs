//! Following a conversation's steps: whether one runs, and the span and the counts of each.

use std::time::Instant;

use outrigger_manifest::Provider;
use outrigger_telemetry::metrics;
use outrigger_telemetry::trace::{Context, ModelStep, Span};
use outrigger_wire::v1::converse_request::Kind as Asked;
use outrigger_wire::v1::converse_response::Kind as Said;
use outrigger_wire::v1::{ConverseResponse, Usage};
use outrigger_wire::{Code, Error};

use super::Wanted;

/// Whose steps they are.
#[derive(Clone)]
pub(crate) struct Subject {
    provider: &'static str,
    model: String,
    session_id: String,
}

impl Wanted {
    pub(crate) fn subject(&self) -> Subject {
        // OpenTelemetry's names, where it has one.
        let provider = match self.model.provider {
            Ok(Provider::Echo) => "echo",
            Ok(Provider::Api(api)) => api.telemetry_name,
            Ok(Provider::Copilot) => "github.copilot",
            Err(_) => "_OTHER",
        };
        let session_id = self.admitted.session.to_string();
        Subject { provider, model: self.model.wire_name.clone(), session_id }
    }
}

pub(super) struct Steps {
    subject: Subject,
    running: Option<Step>,
}

/// It is counted when it is dropped: as cancelled, unless it has ended.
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
    pub(super) fn new(subject: Subject) -> Self {
        Self { subject, running: None }
    }

    /// Whether more will be said without another request.
    pub(super) fn is_working(&self) -> bool {
        self.running.as_ref().is_some_and(|step| !step.awaits_answer)
    }

    pub(super) fn asked(&mut self, asked: &Asked) {
        match asked {
            Asked::Generate(generate) => {
                let Subject { provider, model, session_id } = &self.subject;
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
            Asked::Answer(_) => self.running.iter_mut().for_each(|it| it.awaits_answer = false),
            Asked::Interrupt(_) => self.running = None,
            _ => {}
        }
    }

    pub(super) fn said(&mut self, response: &ConverseResponse) {
        if let Some(Said::Usage(usage)) = &response.kind {
            usage.input_tokens.into_iter().for_each(|count| metrics().tokens("input", count));
            usage.output_tokens.into_iter().for_each(|count| metrics().tokens("output", count));
        }
        let step = self.running.as_mut().filter(|step| step.attempt == response.attempt);
        let Some((step, said)) = step.zip(response.kind.as_ref()) else { return };
        match said {
            Said::Text(_) | Said::Reasoning(_) | Said::ToolCall(_) => {
                step.has_calls |= matches!(said, Said::ToolCall(_));
                if !std::mem::replace(&mut step.has_spoken, true) {
                    step.span.first_chunk(step.began.elapsed());
                }
            }
            Said::Usage(usage) => step.usage.add(*usage),
            Said::Question(_) => step.awaits_answer = true,
            Said::Completed(completed) => {
                let whole = if step.has_calls { "tool_call" } else { "stop" };
                step.span.finished(if completed.truncated { "length" } else { whole });
                step.failure = None;
                self.running = None;
            }
            Said::Failed(error) => self.fail(&error.clone().into()),
            Said::Started(_)
            | Said::CallUpdate(_)
            | Said::SubagentInput(_)
            | Said::Wait(_)
            | Said::ContextWindow(_)
            | Said::RetryDue(_)
            | Said::SandboxEvent(_) => {}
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
        self.failure.iter().for_each(|code| self.span.fail_as(code.as_str()));
        let result = self.failure.map_or("ok", Code::as_str);
        metrics().model_step(self.provider, result, self.began.elapsed());
    }
}
