//! `ModelService`: one conversation for the life of one stream.

use futures::StreamExt;
use outrigger_manifest::{Model, document};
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
            let Some(ConverseRequest { kind: Some(Asked::Start(mut start)) }) =
                requests.message().await?
            else {
                return Err(out_of_order());
            };
            let prompt = Prompt {
                instructions: std::mem::take(&mut start.instructions),
                ..Default::default()
            };
            let _counted = executor.0.gate.count(&caller)?;
            let provider = executor.blocking(|parts| parts.open_model(caller, start)).await?;
            let containment =
                Containment { kind: ContainmentKind::NotAProcess.into(), ..Default::default() };
            let started = Said::Started(ConverseStarted { containment: Some(containment) });
            responder.send(ConverseResponse { attempt: 0, kind: Some(started) }).await?;
            converse(&*provider, prompt, requests, &responder).await
        }))
    }
}

impl Parts {
    fn open_model(&self, caller: Peer, start: ConverseStart) -> Result<Box<dyn Provider>, Error> {
        let admitted = self.gate.admit(caller, start.context)?;
        let read = document::parse(&start.model_json).and_then(|written| Model::read(&written));
        let (model, _) = read.map_err(|problem| problem.about("The model", Operation::Model))?;
        self.gate.check_model(&admitted, &model)?;
        let resolver = self.gate.resolver(&admitted, false, Operation::Model);
        let variables = Box::new(move |placeholder: &str| resolver.resolve(placeholder));
        outrigger_models::open(model, Host { name: self.gate.network.name().into(), variables })
    }
}

async fn converse(
    provider: &dyn Provider,
    mut prompt: Prompt,
    mut requests: Streaming<ConverseRequest>,
    responder: &Responder<ConverseResponse>,
) -> Result<(), Status> {
    let idle = || -> Step { futures::stream::pending().boxed() };
    let (mut step, mut attempt, mut is_last) = (idle(), 0, false);
    let mut is_running = false;
    while is_running || !is_last {
        tokio::select! {
            // A caller that has sent all it has still gets the step that it asked for.
            request = requests.message(), if !is_last => match request?.map(|request| request.kind) {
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
                Some(Some(Asked::Start(_)) | None) => return Err(out_of_order()),
            },
            event = step.next() => {
                let Some(event) = event else {
                    (step, is_running) = (idle(), false);
                    continue;
                };
                let said = event.unwrap_or_else(|error| Said::Failed(error.publish()));
                if let Said::Usage(usage) = &said {
                    count(usage);
                }
                responder.send(ConverseResponse { attempt, kind: Some(said) }).await?;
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

fn out_of_order() -> Status {
    let message = "Send `start` first and only once, and `answer` only to a question.";
    Operation::Model.error(Code::InvalidRequest, message).into()
}
