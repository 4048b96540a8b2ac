//! `ModelService`: one conversation for the life of one stream.

use futures::StreamExt;
use outrigger_access::Admitted;
use outrigger_manifest::{Model, Provider as Named, document};
use outrigger_models::{Host, Prompt, Provider, Step};
use outrigger_telemetry::metrics;
use outrigger_transport::{Peer, Responder, ResponseStream, respond};
use outrigger_wire::v1::converse_request::Kind as Asked;
use outrigger_wire::v1::converse_response::Kind as Said;
use outrigger_wire::v1::model_service_server::ModelService;
use outrigger_wire::v1::{
    Containment, ContainmentKind, ConverseRequest, ConverseResponse, ConverseStart,
    ConverseStarted, Usage,
};
use outrigger_wire::{Code, Error, Operation};
use tonic::{Request, Response, Status, Streaming};

use crate::{Executor, Parts};

#[tonic::async_trait]
impl ModelService for Executor {
    type ConverseStream = ResponseStream<ConverseResponse>;

    async fn converse(
        &self,
        request: Request<Streaming<ConverseRequest>>,
    ) -> Result<Response<Self::ConverseStream>, Status> {
        let caller = Peer::of(&request, Operation::Model)?;
        self.0.gate.authorize(&caller)?;
        let (executor, mut requests) = (self.clone(), request.into_inner());
        Ok(respond(|responder| async move {
            let Some(ConverseRequest { kind: Some(Asked::Start(start)) }) =
                requests.message().await?
            else {
                return Err(out_of_order());
            };
            let counted = executor.0.gate.count(&caller)?;
            let stream = Stream { requests, responder };
            if !start.subagent_id.is_empty() {
                return executor.join_subagent(&caller, &start.subagent_id, stream).await;
            }
            let asked = executor.blocking(|parts| parts.admit_model(caller, start)).await?;
            if asked.model.provider == Ok(Named::Copilot) {
                executor.0.running.outwait_fenced().await;
                return executor.host_copilot(asked, counted, stream).await;
            }
            let Wanted { admitted, model, host, start } = asked;
            let provider = executor.blocking(|_| outrigger_models::open(model, host)).await?;
            let containment =
                Containment { kind: ContainmentKind::NotAProcess.into(), ..Default::default() };
            stream.start(containment, Vec::new()).await?;
            let prompt = Prompt { instructions: start.instructions, ..Default::default() };
            tokio::select! {
                ended = converse(&*provider, prompt, stream) => ended,
                error = admitted.fence.passed() => Err(error.into()),
            }
        }))
    }
}

/// A model that its caller may have.
pub(crate) struct Wanted {
    pub(crate) admitted: Admitted,
    pub(crate) model: Model,
    pub(crate) host: Host,
    pub(crate) start: ConverseStart,
}

/// The two halves of one conversation.
pub(crate) struct Stream {
    pub(crate) requests: Streaming<ConverseRequest>,
    responder: Responder<ConverseResponse>,
}

impl Stream {
    pub(crate) fn start(
        &self,
        containment: Containment,
        provider_tools: Vec<String>,
    ) -> impl Future<Output = Result<(), Status>> {
        let started = ConverseStarted { containment: Some(containment), provider_tools };
        self.send(ConverseResponse { attempt: 0, kind: Some(Said::Started(started)) })
    }

    pub(crate) fn send(
        &self,
        response: ConverseResponse,
    ) -> impl Future<Output = Result<(), Status>> {
        if let Some(Said::Usage(usage)) = &response.kind {
            count(usage);
        }
        self.responder.send(response)
    }
}

impl Parts {
    fn admit_model(&self, caller: Peer, mut start: ConverseStart) -> Result<Wanted, Error> {
        let admitted = self.gate.admit(caller, start.context.take())?;
        let read = document::parse(&start.model_json).and_then(|written| Model::read(&written));
        let (model, _) = read.map_err(|problem| problem.about("The model", Operation::Model))?;
        self.gate.check_model(&admitted, &model)?;
        let resolver = self.gate.resolver(&admitted, false, Operation::Model);
        let variables = Box::new(move |placeholder: &str| resolver.resolve(placeholder));
        let host = Host { name: self.gate.network.name().into(), variables };
        Ok(Wanted { admitted, model, host, start })
    }
}

async fn converse(
    provider: &dyn Provider,
    mut prompt: Prompt,
    mut stream: Stream,
) -> Result<(), Status> {
    let idle = || -> Step { futures::stream::pending().boxed() };
    let (mut step, mut attempt, mut is_last) = (idle(), 0, false);
    let mut is_running = false;
    while is_running || !is_last {
        tokio::select! {
            // A caller that has sent all it has still gets the step that it asked for.
            request = stream.requests.message(), if !is_last => match request?.map(|request| request.kind) {
                None => is_last = true,
                Some(Some(Asked::Item(item))) => prompt.history.push(item),
                Some(Some(Asked::Tools(list))) => prompt.tools = list.tools,
                Some(Some(Asked::Generate(generate))) => {
                    (step, attempt, is_running) = (provider.step(&prompt), generate.attempt, true);
                }
                Some(Some(Asked::Answer(answer))) => {
                    (step, is_running) = (provider.resume(answer).ok_or_else(out_of_order)?, true);
                }
                Some(Some(Asked::Interrupt(_))) => (step, is_running) = (idle(), false),
                Some(Some(Asked::Start(_) | Asked::RunCall(_) | Asked::DismissSubagent(_)) | None) => {
                    return Err(out_of_order());
                }
            },
            event = step.next() => {
                let Some(event) = event else {
                    (step, is_running) = (idle(), false);
                    continue;
                };
                let said = event.unwrap_or_else(|error| Said::Failed(error.publish()));
                stream.send(ConverseResponse { attempt, kind: Some(said) }).await?;
            }
        }
    }
    Ok(())
}

fn count(usage: &Usage) {
    for (kind, tokens) in [("input", usage.input_tokens), ("output", usage.output_tokens)] {
        tokens.into_iter().for_each(|tokens| metrics().tokens(kind, tokens));
    }
}

pub(crate) fn out_of_order() -> Status {
    let message = "Send `start` first and only once, and `answer` only to a question.";
    Operation::Model.error(Code::InvalidRequest, message).into()
}
