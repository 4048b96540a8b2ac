//! A provider that takes one step when asked, and is sent the whole prompt each time.

use std::sync::Arc;

use futures::StreamExt;
use outrigger_models::{Prompt, Provider, Step};
use outrigger_wire::Error;
use outrigger_wire::v1::ConverseResponse;
use outrigger_wire::v1::converse_request::Kind as RequestKind;
use outrigger_wire::v1::converse_response::Kind as ResponseKind;

use super::Conversation;

pub(super) struct StepwiseModel {
    provider: Box<dyn Provider>,
    /// The running step shares it, so it is copied only if it changes during one.
    prompt: Arc<Prompt>,
    step: Option<Step>,
    attempt: u64,
}

impl StepwiseModel {
    pub(super) fn new(provider: Box<dyn Provider>, prompt: Prompt) -> Self {
        Self { provider, prompt: prompt.into(), step: None, attempt: 0 }
    }
}

impl Conversation for StepwiseModel {
    fn ask(&mut self, request: RequestKind) -> bool {
        match request {
            RequestKind::Item(item) => Arc::make_mut(&mut self.prompt).history.push(item),
            RequestKind::Tools(list) => Arc::make_mut(&mut self.prompt).tools = list.tools,
            RequestKind::Generate(generate) => {
                self.step = Some(self.provider.step(self.prompt.clone()));
                self.attempt = generate.attempt;
            }
            RequestKind::Answer(answer) => {
                self.step = self.provider.resume(answer);
                return self.step.is_some();
            }
            RequestKind::Interrupt(_) => self.step = None,
            RequestKind::Start(_)
            | RequestKind::RunCall(_)
            | RequestKind::DismissSubagent(_)
            | RequestKind::SandboxAnswer(_) => return false,
        }
        true
    }

    async fn next(&mut self) -> Result<ConverseResponse, Error> {
        if let Some(step) = &mut self.step
            && let Some(event) = step.next().await
        {
            let kind = event.unwrap_or_else(|error| ResponseKind::Failed(error.publish()));
            return Ok(ConverseResponse { attempt: self.attempt, kind: Some(kind) });
        }
        self.step = None;
        std::future::pending().await
    }
}
