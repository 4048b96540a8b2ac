//! A provider that is no agent, and so is shown the whole prompt at each step.

use std::sync::Arc;

use futures::StreamExt;
use outrigger_models::{Prompt, Provider, Step};
use outrigger_wire::Error;
use outrigger_wire::v1::ConverseResponse;
use outrigger_wire::v1::converse_request::Kind as Asked;
use outrigger_wire::v1::converse_response::Kind as Said;

use super::Speaker;

pub(super) struct Plain {
    provider: Box<dyn Provider>,
    /// The running step shares it, so it is copied only if it changes during one.
    prompt: Arc<Prompt>,
    step: Option<Step>,
    attempt: u64,
}

impl Plain {
    pub(super) fn new(provider: Box<dyn Provider>, prompt: Prompt) -> Self {
        Self { provider, prompt: prompt.into(), step: None, attempt: 0 }
    }
}

impl Speaker for Plain {
    fn ask(&mut self, asked: Asked) -> bool {
        match asked {
            Asked::Item(item) => Arc::make_mut(&mut self.prompt).history.push(item),
            Asked::Tools(list) => Arc::make_mut(&mut self.prompt).tools = list.tools,
            Asked::Generate(generate) => {
                (self.step, self.attempt) =
                    (Some(self.provider.step(self.prompt.clone())), generate.attempt);
            }
            Asked::Answer(answer) => {
                self.step = self.provider.resume(answer);
                return self.step.is_some();
            }
            Asked::Interrupt(_) => self.step = None,
            Asked::Start(_)
            | Asked::RunCall(_)
            | Asked::DismissSubagent(_)
            | Asked::SandboxAnswer(_) => return false,
        }
        true
    }

    async fn next(&mut self) -> Result<ConverseResponse, Error> {
        if let Some(step) = &mut self.step
            && let Some(event) = step.next().await
        {
            let said = event.unwrap_or_else(|error| Said::Failed(error.publish()));
            return Ok(ConverseResponse { attempt: self.attempt, kind: Some(said) });
        }
        self.step = None;
        std::future::pending().await
    }
}
