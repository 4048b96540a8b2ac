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

use crate::Executor;

const READ_BYTES: usize = 64 << 10;

#[tonic::async_trait]
impl ExecutorService for Executor {
    type LaunchStream = ResponseStream<LaunchResponse>;

    async fn launch(
        &self,
        request: Request<Streaming<LaunchRequest>>,
    ) -> Result<Response<Self::LaunchStream>, Status> {
        let caller = Peer::of(&request, Operation::Launch)?;
        caller.check_launch_on(self.0.network.me())?;
        let (executor, mut requests) = (self.clone(), request.into_inner());
        Ok(respond(|responder| async move {
            let Some(LaunchRequest { kind: Some(launch_request::Kind::Start(start)) }) =
                requests.message().await?
            else {
                return Err(out_of_order());
            };
            let (launched, process) =
                executor.start(caller, start).await.inspect_err(|status| {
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
    async fn start(&self, caller: Peer, start: LaunchStart) -> Result<(Launched, Process), Status> {
        let launch_id = uuid::Uuid::new_v4().to_string();
        let id = launch_id.clone();
        let resolve = move |parts: &crate::Parts| {
            let admitted =
                parts.admit(parts.principal(caller, &start.on_behalf_of)?, start.context)?;
            Ok((parts.resolve(id, &admitted, start.program.unwrap_or_default())?, admitted))
        };
        let (launch, admitted) = self.blocking(resolve).await?;
        let component = &admitted.context.component;
        let process = self.0.sandbox.launch(launch).await;
        let process =
            process.map_err(|failure| self.0.refusal(component, failure).under(&launch_id))?;
        tracing::info!(
            correlation_id = launch_id,
            session = %admitted.session,
            caller = %admitted.caller,
            backend = process.backend,
            "launched `{component}`"
        );
        let kind =
            process.backend.map_or(ContainmentKind::Unconfined, |_| ContainmentKind::Contained);
        let containment =
            Containment { kind: kind.into(), backend: process.backend.unwrap_or_default().into() };
        Ok((Launched { launch_id, containment: Some(containment) }, process))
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
