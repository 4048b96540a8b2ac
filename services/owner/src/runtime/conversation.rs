//! One `Converse` stream, which is the same for any provider on any machine.

use std::sync::Arc;

use outrigger_chat::Attempt;
use outrigger_manifest::Pricing;
use outrigger_transport::{Service, requests};
use outrigger_wire::v1::converse_request::Kind as Asked;
use outrigger_wire::v1::converse_response::Kind as Said;
use outrigger_wire::v1::model_service_client::ModelServiceClient;
use outrigger_wire::v1::{ConverseRequest, ConverseResponse, ConverseStart, Generate, Usage};
use outrigger_wire::{Code, Error, Operation, limits};
use tokio::sync::mpsc;
use tonic::Streaming;

use super::Scope;

pub(super) struct Conversation {
    scope: Arc<Scope>,
    requests: mpsc::Sender<ConverseRequest>,
    responses: Streaming<ConverseResponse>,
    /// The running step, and the bytes and calls that it has given.
    step: (u64, usize, usize),
}

fn broken(scope: &Scope, status: &tonic::Status) -> Error {
    Error::from_call(status, Operation::Model, &scope.plan.model.placement.machine_name)
}

impl Conversation {
    pub(super) async fn open(scope: Arc<Scope>, instructions: String) -> Result<Self, Error> {
        let plan = &scope.plan;
        scope.verify("model", &plan.model).await?;
        let start = Asked::Start(ConverseStart {
            context: Some(scope.context("model", &plan.model)),
            model_json: plan.model_json.clone(),
            instructions,
        });
        let (requests, stream) = requests(ConverseRequest { kind: Some(start) });
        let channel =
            scope.parts.network.channel(&plan.model.placement.machine_id, Service::Executor);
        let responses = ModelServiceClient::new(channel).converse(stream).await;
        let responses = responses.map_err(|status| broken(&scope, &status))?.into_inner();
        let mut conversation = Self { scope, requests, responses, step: Default::default() };
        // The conversation is sent only to a host that has accepted it.
        conversation.receive().await?;
        Ok(conversation)
    }

    /// If the stream is broken, the next [`Conversation::receive`] says why.
    pub(super) async fn send(&mut self, asked: Asked) {
        drop(self.requests.send(ConverseRequest { kind: Some(asked) }).await);
    }

    pub(super) async fn generate(&mut self, attempt: Attempt) {
        self.step = (attempt.0, 0, 0);
        self.send(Asked::Generate(Generate { attempt: attempt.0 })).await;
    }

    /// The running step's next event. Usage in it is valid, and has its cost.
    pub(super) async fn next(&mut self) -> Result<Said, Error> {
        loop {
            let response = self.receive().await?;
            let (attempt, bytes, calls) = &mut self.step;
            let Some(said) = response.kind.filter(|_| response.attempt == *attempt) else {
                continue;
            };
            *bytes += said.encoded_len();
            *calls += usize::from(matches!(said, Said::ToolCall(_)));
            if *bytes > limits::ITEM_BYTES || *calls > limits::STEP_CALLS {
                let message = "One step of the model is limited to 1 MiB and 128 tool calls.";
                return Err(Operation::Model.error(Code::LimitExceeded, message));
            }
            return match said {
                Said::Usage(usage) => priced(usage, self.scope.plan.pricing).map(Said::Usage),
                other => Ok(other),
            };
        }
    }

    pub(super) async fn receive(&mut self) -> Result<ConverseResponse, Error> {
        let ended = || Err(tonic::Status::unavailable("the model's stream ended"));
        let response = self.responses.message().await.transpose().unwrap_or_else(ended);
        response.map_err(|status| broken(&self.scope, &status))
    }
}

fn priced(mut usage: Usage, pricing: Option<Pricing>) -> Result<Usage, Error> {
    if !usage.is_valid() {
        let message = "The model's host reported negative usage. Check its version.";
        return Err(Operation::Model.error(Code::InternalError, message));
    }
    if let (None, Some(cost)) = (usage.cost_usd, pricing.and_then(|pricing| pricing.cost(&usage))) {
        (usage.cost_usd, usage.cost_estimated) = (Some(cost), true);
    }
    Ok(usage)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn negative_usage_is_refused_and_a_reported_cost_is_kept() {
        let pricing = serde_json::from_str(r#"{"input": 1, "output": 1}"#).ok();
        let usage = |tokens: i64, cost_usd| Usage {
            input_tokens: Some(tokens.cast_unsigned()),
            cost_usd,
            ..Default::default()
        };
        for bad in [usage(-1, None), usage(1, Some(-0.1)), usage(1, Some(f64::NAN))] {
            assert!(priced(bad, pricing).is_err());
        }
        assert_eq!(priced(usage(1, Some(3.0)), pricing).unwrap(), usage(1, Some(3.0)));
        assert_eq!(priced(usage(1, None), None).unwrap(), usage(1, None));
    }
}
