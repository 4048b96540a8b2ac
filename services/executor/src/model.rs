//! `ModelService`: one conversation for the life of one stream.

mod silence;
mod step;
mod stepwise;
mod stream;

use outrigger_access::{Admitted, Gate};
use outrigger_manifest::{Model, Provider, document};
use outrigger_models::{Host, Prompt};
use outrigger_transport::{Peer, ResponseStream, respond};
use outrigger_wire::v1::converse_request::Kind as RequestKind;
use outrigger_wire::v1::model_service_server::ModelService;
use outrigger_wire::v1::{
    Containment, ContainmentKind, ConverseRequest, ConverseResponse, ConverseStart,
};
use outrigger_wire::{Code, Error, Operation};
use tonic::{Request, Response, Status, Streaming};

pub(crate) use self::step::StepLabels;
use self::stepwise::StepwiseModel;
pub(crate) use self::stream::{Conversation, ConversationStream};
use crate::Executor;

#[tonic::async_trait]
impl ModelService for Executor {
    type ConverseStream = ResponseStream<ConverseResponse>;

    async fn converse(
        &self,
        request: Request<Streaming<ConverseRequest>>,
    ) -> Result<Response<Self::ConverseStream>, Status> {
        let caller = Peer::of(&request, Operation::Model)?;
        self.0.gate.authorize(&caller)?;
        let executor = self.clone();
        let mut requests = request.into_inner();
        Ok(respond(|responder| async move {
            let Some(ConverseRequest { kind: Some(RequestKind::Start(start)) }) =
                requests.message().await?
            else {
                return Err(out_of_order());
            };
            let counted = executor.0.gate.count(&caller)?;
            let mut stream =
                ConversationStream { requests, responder, sandbox_events: Default::default() };
            // Agents' futures are large, and boxed so that no other conversation pays for them.
            if !start.subagent_id.is_empty() {
                return Box::pin(executor.join_subagent(&caller, &start.subagent_id, stream)).await;
            }
            let requested =
                executor.blocking(|state| ModelRequest::admit(&state.gate, caller, start)).await?;
            if requested.model.provider == Ok(Provider::Copilot) {
                executor.0.running.wait_for_fenced().await;
                return Box::pin(executor.host_copilot(requested, counted, stream)).await;
            }
            if requested.model.provider == Ok(Provider::Acp) {
                executor.0.running.wait_for_fenced().await;
                return Box::pin(executor.host_acp(requested, counted, stream)).await;
            }
            let labels = requested.labels();
            let ModelRequest { admitted, model, host, start } = requested;
            let provider = executor.blocking(|_| outrigger_models::open(model, host)).await?;
            let containment =
                Containment { kind: ContainmentKind::NotAProcess.into(), ..Default::default() };
            stream.start(containment, Vec::new()).await?;
            let instructions = start.instructions;
            let session_id = admitted.session.to_string();
            let mut model = StepwiseModel::new(
                provider,
                Prompt { instructions, session_id, ..Default::default() },
            );
            tokio::select! {
                ended = stream.carry(&mut model, labels) => ended,
                error = admitted.fence.passed() => Err(error.into()),
            }
        }))
    }
}

/// A request for a model, which the caller has been found to be allowed.
pub(crate) struct ModelRequest {
    pub(crate) admitted: Admitted,
    pub(crate) model: Model,
    pub(crate) host: Host,
    pub(crate) start: ConverseStart,
}

impl ModelRequest {
    pub(crate) fn admit(
        gate: &Gate,
        caller: Peer,
        mut start: ConverseStart,
    ) -> Result<Self, Error> {
        let admitted = gate.admit(caller, start.context.take())?;
        let read = document::parse(&start.model_json).and_then(|written| Model::read(&written));
        let (model, _) = read.map_err(|problem| problem.about("The model", Operation::Model))?;
        gate.check_model(&admitted, &model)?;
        let resolver = gate.resolver(&admitted, false, Operation::Model);
        let variables = Box::new(move |placeholder: &str| resolver.resolve(placeholder));
        let host = Host { name: gate.network.name().into(), variables };
        Ok(Self { admitted, model, host, start })
    }
}

fn out_of_order() -> Status {
    let message = "Send `start` first and only once, and `answer` only to a question.";
    Operation::Model.error(Code::InvalidRequest, message).into()
}
