//! `Launch`: one process tree for the life of one stream.

use std::io;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use outrigger_sandbox::{Exit, Process, TreeHandle};
use outrigger_transport::{Peer, Responder};
use outrigger_wire::v1::launch_response::Kind;
use outrigger_wire::v1::{
    LaunchRequest, LaunchResponse, ProcessExit, StdoutClosed, launch_request, process_exit,
};
use outrigger_wire::{Code, Operation};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tonic::{Status, Streaming};

use crate::Executor;
use crate::sandbox_events::SandboxEvents;
use crate::start::{LaunchServices, Started};

const READ_BYTES: usize = 64 << 10;
/// This many requests are read ahead, so that their end is seen behind input which nobody takes.
const READ_AHEAD: usize = 32;
/// How long the program may leave its input unread once the requests have ended.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);

impl Executor {
    pub(crate) async fn run_launch(
        self,
        caller: Peer,
        mut requests: Streaming<LaunchRequest>,
        responder: Responder<LaunchResponse>,
    ) -> Result<(), Status> {
        let Some(LaunchRequest { kind: Some(launch_request::Kind::Start(start)) }) =
            requests.message().await?
        else {
            return Err(out_of_order());
        };
        let started = self.start(&caller, start).await?;
        carry(started, requests, &responder).await
    }
}

/// Returns once the tree is gone, unless the caller has gone first.
async fn carry(
    Started { launched, process, gateway, services }: Started,
    requests: Streaming<LaunchRequest>,
    responder: &Responder<LaunchResponse>,
) -> Result<(), Status> {
    let send = |kind| responder.send(LaunchResponse { kind: Some(kind) });
    let launch_id = launched.launch_id.clone();
    send(Kind::Launched(launched)).await?;

    let Process { stdin, stdout, contained, tree, .. } = process;
    let LaunchServices { egress, sandbox_events, .. } = &services;
    let output = async {
        let pumped = pump_output(stdout, &services, tree.watch(), responder).await;
        if pumped.is_ok() {
            tree.watch().gone().await
        } else {
            tree.watch().end().await
        };
        pumped
    };
    let both =
        async { tokio::join!(pump_input(requests, stdin, tree.watch(), sandbox_events), output) };
    let (fed, pumped) = tokio::select! {
        both = both => both,
        never = egress.clone().serve(gateway) => match never {},
    };
    if let (Err(_), Err(second)) = (&fed, &pumped) {
        tracing::warn!(
            correlation_id = launch_id,
            error = second.message(),
            "passing output on failed"
        );
    }
    fed.and(pumped)?;
    let exit = tree.watch().gone().await;
    while let Some(event) = sandbox_events.ready() {
        send(Kind::SandboxEvent(event)).await?;
    }
    let out_of_memory = !matches!(exit, Exit::Code(0)) && tree.watch().has_run_out_of_memory();
    let status = match exit {
        Exit::Code(code) => Some(process_exit::Status::Code(code)),
        Exit::Signal(signal) => Some(process_exit::Status::Signal(signal)),
        Exit::Unknown => None,
    };
    let lacked_network =
        egress.has_refused() || contained.is_some_and(|contained| contained.is_offline_runner);
    send(Kind::Exit(ProcessExit { status, lacked_network, out_of_memory })).await
}

/// Ends the tree when the requests end, or when the program no longer takes input.
async fn pump_input(
    mut requests: Streaming<LaunchRequest>,
    stdin: pipe::Sender,
    tree: &TreeHandle,
    sandbox_events: &SandboxEvents,
) -> Result<(), Status> {
    let (queue, queued) = mpsc::channel(READ_AHEAD);
    let is_over = CancellationToken::new();
    let mut read = Ok(());
    let on_end = is_over.clone().drop_guard();
    let reading = async {
        let rest = async move {
            let _on_end = on_end;
            while let Some(request) = requests.message().await? {
                match request.kind {
                    // The send cannot fail, since the receiver outlives this future.
                    Some(launch_request::Kind::Stdin(bytes)) => drop(queue.send(bytes).await),
                    Some(launch_request::Kind::SandboxAnswer(answer)) => {
                        sandbox_events.answer(answer)
                    }
                    _ => return Err(out_of_order()),
                }
            }
            Ok(())
        };
        read = rest.await;
        std::future::pending().await
    };
    tokio::select! {
        () = reading => {}
        written = write_input(queued, stdin, &is_over) => {
            written.unwrap_or_else(|error| tracing::info!(%error, "a process stopped reading its input"));
        }
        _ = tree.gone() => {}
    }
    tree.end().await;
    read
}

async fn write_input(
    mut queued: mpsc::Receiver<Bytes>,
    mut stdin: pipe::Sender,
    is_over: &CancellationToken,
) -> io::Result<()> {
    while let Some(mut bytes) = queued.recv().await {
        while !bytes.is_empty() {
            let stalled = async {
                is_over.cancelled().await;
                tokio::time::sleep(STALL_TIMEOUT).await;
            };
            tokio::select! {
                biased;
                written = stdin.write_buf(&mut bytes) => written?,
                () = stalled => return Err(io::ErrorKind::TimedOut.into()),
            };
        }
    }
    Ok(())
}

/// Passes on the sandbox's events too. Those that a built-in tool's call caused go before its result.
async fn pump_output(
    mut stdout: pipe::Receiver,
    LaunchServices { egress, sandbox_events, is_builtin }: &LaunchServices,
    tree: &TreeHandle,
    responder: &Responder<LaunchResponse>,
) -> Result<(), Status> {
    let send = |kind| responder.send(LaunchResponse { kind: Some(kind) });
    let mut buffer = BytesMut::with_capacity(READ_BYTES);
    loop {
        tokio::select! {
            biased;
            read = stdout.read_buf(&mut buffer) => if read? == 0 { break },
            event = sandbox_events.next() => {
                send(Kind::SandboxEvent(event)).await?;
                continue;
            }
        }
        if *is_builtin && buffer.ends_with(b"\n") {
            tree.settle().await;
            egress.settle();
        }
        while let Some(event) = sandbox_events.ready() {
            send(Kind::SandboxEvent(event)).await?;
        }
        send(Kind::Stdout(buffer.split().freeze())).await?;
        if buffer.capacity() < READ_BYTES / 2 {
            buffer.reserve(READ_BYTES);
        }
    }
    send(Kind::StdoutClosed(StdoutClosed {})).await
}

fn out_of_order() -> Status {
    Operation::Launch
        .error(
            Code::InvalidRequest,
            "Send `start` first, and then only `stdin` and `sandbox_answer`.",
        )
        .into()
}
