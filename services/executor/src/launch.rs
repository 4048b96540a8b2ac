//! `ExecutorService`: one process tree for the life of one stream.

use bytes::BytesMut;
use outrigger_sandbox::{Exit, Process, Tree};
use outrigger_telemetry::{Counted, metrics};
use outrigger_transport::{Peer, Responder, ResponseStream, respond};
use outrigger_wire::v1::executor_service_server::ExecutorService;
use outrigger_wire::v1::launch_response::Kind;
use outrigger_wire::v1::{
    Containment, ContainmentKind, LaunchRequest, LaunchResponse, LaunchStart, Launched,
    ProcessExit, StdoutClosed, launch_request, process_exit,
};
use outrigger_wire::{Code, Error, Operation};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tonic::{Request, Response, Status, Streaming};

use crate::resolve::Resolving;
use crate::{Executor, Parts};

const READ_BYTES: usize = 64 << 10;

#[tonic::async_trait]
impl ExecutorService for Executor {
    type LaunchStream = ResponseStream<LaunchResponse>;

    async fn launch(
        &self,
        request: Request<Streaming<LaunchRequest>>,
    ) -> Result<Response<Self::LaunchStream>, Status> {
        let caller = Peer::of(&request, Operation::Launch)?;
        self.0.gate.authorize(&caller)?;
        let (executor, mut requests) = (self.clone(), request.into_inner());
        Ok(respond(|responder| async move {
            let Some(LaunchRequest { kind: Some(launch_request::Kind::Start(start)) }) =
                requests.message().await?
            else {
                return Err(out_of_order());
            };
            let principal = executor.principal(&caller, &start.on_behalf_of)?;
            let _counted = executor.0.gate.count(&principal)?;
            let (launched, process) =
                executor.start(principal, start).await.inspect_err(|status| {
                    let code =
                        Error::in_status(status).map_or(Code::InternalError, |error| error.code());
                    metrics().launch("none", code.as_str());
                })?;
            metrics().launch(process.backend.unwrap_or("none"), "ok");
            let _running = Counted::new(&metrics().processes);
            responder.send(LaunchResponse { kind: Some(Kind::Launched(launched)) }).await?;

            let Process { stdin, stdout, tree, .. } = process;
            let mut output = std::pin::pin!(pump_output(stdout, &tree, &responder));
            tokio::select! {
                ended = &mut output => ended,
                fed = pump_input(requests, stdin) => {
                    tree.end();
                    fed.and(output.await)
                }
            }
        }))
    }
}

impl Executor {
    /// Whom a launch is for. Only this machine's own services may speak for another.
    fn principal(&self, caller: &Peer, on_behalf_of: &str) -> Result<Peer, Error> {
        if on_behalf_of.is_empty() {
            return Ok(caller.clone());
        }
        Peer::parse(on_behalf_of).filter(|_| caller == self.0.gate.network.me()).ok_or_else(|| {
            Operation::Launch.error(
                Code::Unauthorized,
                "Only a machine's own relay may launch on another's behalf.",
            )
        })
    }

    async fn start(
        &self,
        principal: Peer,
        start: LaunchStart,
    ) -> Result<(Launched, Process), Status> {
        let launch_id = uuid::Uuid::new_v4().to_string();
        let id = launch_id.clone();
        let resolve = move |Parts { gate, sandbox }: &Parts| {
            let mut admitted = gate.admit(principal, start.context)?;
            let server = gate.server(&mut admitted, start.program.unwrap_or_default())?;
            let has_call_rules = admitted.hosts_own.restricts_calls() || !server.rules.offers_all();
            if has_call_rules && start.on_behalf_of.is_empty() {
                let message = "This machine checks that server's calls, so it must be opened through the relay.";
                return Err(Operation::Launch.error(Code::Unauthorized, message));
            }
            Ok((
                Resolving { gate, host: sandbox.host(), admitted: &admitted }.launch(id, server)?,
                admitted,
            ))
        };
        let (launch, admitted) = self.blocking(resolve).await?;
        let (Parts { gate, sandbox }, component) = (&*self.0, &admitted.context.component);
        let refusal = |failure| {
            Resolving { gate, host: sandbox.host(), admitted: &admitted }
                .refusal(failure)
                .under(&launch_id)
        };
        let process = sandbox.launch(launch).await.map_err(refusal)?;
        tracing::info!(
            correlation_id = launch_id,
            session = %admitted.session,
            caller = %admitted.caller,
            backend = process.backend,
            "launched `{component}`"
        );
        let kind =
            process.backend.map_or(ContainmentKind::Unconfined, |_| ContainmentKind::Contained);
        let containment = Containment {
            kind: kind.into(),
            backend: process.backend.unwrap_or_default().into(),
            caveat: process.caveat.unwrap_or_default().into(),
        };
        Ok((Launched { launch_id, containment: Some(containment), ..Default::default() }, process))
    }
}

/// Ends when the requests do, or when the program no longer takes input.
async fn pump_input(
    mut requests: Streaming<LaunchRequest>,
    mut stdin: pipe::Sender,
) -> Result<(), Status> {
    while let Some(request) = requests.message().await? {
        let Some(launch_request::Kind::Stdin(bytes)) = request.kind else {
            return Err(out_of_order());
        };
        if let Err(error) = stdin.write_all(&bytes).await {
            tracing::info!(%error, "a process stopped reading its input");
            break;
        }
    }
    Ok(())
}

async fn pump_output(
    mut stdout: pipe::Receiver,
    tree: &Tree,
    responder: &Responder<LaunchResponse>,
) -> Result<(), Status> {
    let send = |kind| responder.send(LaunchResponse { kind: Some(kind) });
    let mut buffer = BytesMut::with_capacity(READ_BYTES);
    while stdout.read_buf(&mut buffer).await? > 0 {
        send(Kind::Stdout(buffer.split().freeze())).await?;
        if buffer.capacity() < READ_BYTES / 2 {
            buffer.reserve(READ_BYTES);
        }
    }
    send(Kind::StdoutClosed(StdoutClosed {})).await?;
    let status = match tree.gone().await {
        Exit::Code(code) => Some(process_exit::Status::Code(code)),
        Exit::Signal(signal) => Some(process_exit::Status::Signal(signal)),
        Exit::Unknown => None,
    };
    send(Kind::Exit(ProcessExit { status })).await
}

fn out_of_order() -> Status {
    Operation::Launch
        .error(Code::InvalidRequest, "Send `start` first, and then only `stdin`.")
        .into()
}
