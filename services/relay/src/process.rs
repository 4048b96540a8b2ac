//! Carrying messages between a caller and a process, until one side ends.

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt};
use outrigger_wire::v1::launch_response::Kind;
use outrigger_wire::v1::{
    LaunchRequest, LaunchResponse, ProcessExit, launch_request, open_request,
};
use outrigger_wire::{Code, Error, Operation, limits};
use tokio::sync::mpsc;
use tonic::Status;

use crate::caller::{Caller, Inbound};
use crate::lines::{Lines, is_json_rpc};

const MAX_LOGGED_BYTES: usize = 4096;
/// After this long the executor's stream is dropped, which also ends the process tree.
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);

/// Returns once the server's processes are gone, with the first error.
pub(crate) async fn relay_messages(
    caller: &Caller,
    inbound: Inbound,
    (input, output): (
        mpsc::Sender<LaunchRequest>,
        impl Stream<Item = Result<LaunchResponse, Status>>,
    ),
) -> Result<(), Error> {
    let call_error = |status| Error::from_call(&status, Operation::Tool, &caller.machine);
    let mut output = pin!(
        output.map_err(call_error).try_filter_map(|response| std::future::ready(Ok(response.kind)))
    );
    let timed_out = |_| caller.error(Code::Unavailable, "was not seen to end.");
    // Either way `input` is dropped, which ends the server.
    let (input_result, output_result) = {
        let mut forward_output = pin!(forward_output(caller, &mut output));
        tokio::select! {
            biased;
            input_result = forward_input(caller, inbound, input) => {
                (Some(input_result), tokio::time::timeout(EXIT_TIMEOUT, forward_output).await.map_err(timed_out).flatten())
            }
            output_result = &mut forward_output => (None, output_result),
        }
    };
    let exit = output.try_fold(ProcessExit::default(), |known, kind| async move {
        match kind {
            Kind::Exit(exit) => Ok(exit),
            Kind::SandboxEvent(event) => caller.report(event).await.map(|()| known),
            _ => Ok(known),
        }
    });
    let exit = tokio::time::timeout(EXIT_TIMEOUT, exit).await.map_err(timed_out).flatten();
    let cause = match (input_result, &output_result) {
        (Some(input_result), _) => input_result,
        (None, Ok(())) => Err(exit_error(caller, exit.clone().unwrap_or_default())),
        (None, Err(_)) => Ok(()),
    };
    caller.first_error([cause, output_result, exit.map(drop)])
}

fn exit_error(caller: &Caller, exit: ProcessExit) -> Error {
    if exit.out_of_memory {
        let problem = "was killed because its sandbox ran out of memory. `limits.memory` in its trust \
                    profile sets the limit.";
        return caller.error(Code::LimitExceeded, problem);
    }
    let problem = if exit.lacked_network {
        "ended, and its trust profile had kept it off the network. If it needs a host, such as its \
         package registry, add that to `allowed-hosts`. `outrigger audit` there names each host \
         that was refused."
    } else {
        "ended. The log there has its output."
    };
    caller.error(Code::Unavailable, problem)
}

/// Forwards the server's output to the caller, until that output ends.
async fn forward_output(
    caller: &Caller,
    output: &mut (impl Stream<Item = Result<Kind, Error>> + Unpin),
) -> Result<(), Error> {
    let mut lines = Lines::default();
    loop {
        match output.try_next().await? {
            Some(Kind::Stdout(bytes)) => lines.push(&bytes),
            Some(Kind::SandboxEvent(event)) => caller.report(event).await?,
            _ => return deliver(caller, lines.rest()).await,
        }
        while let Some(line) = lines.next_line()? {
            deliver(caller, line).await?;
        }
    }
}

async fn deliver(caller: &Caller, line: Bytes) -> Result<(), Error> {
    if is_json_rpc(&line) {
        caller.send(line).await?;
    } else if !line.trim_ascii().is_empty() {
        let text = String::from_utf8_lossy(&line[..line.len().min(MAX_LOGGED_BYTES)]);
        tracing::info!(correlation_id = caller.launch_id, "stdout: {text}");
    }
    Ok(())
}

/// Forwards the caller's messages to the server, until the caller's stream ends.
async fn forward_input(
    caller: &Caller,
    inbound: Inbound,
    input: mpsc::Sender<LaunchRequest>,
) -> Result<(), Error> {
    let answers = input.clone();
    let fragments = inbound.try_filter_map(move |request| {
        let answers = matches!(request.kind, Some(open_request::Kind::SandboxAnswer(_)))
            .then(|| answers.clone());
        async move {
            let (Some(answers), Some(open_request::Kind::SandboxAnswer(answer))) =
                (answers, &request.kind)
            else {
                return Ok(Some(request));
            };
            // If the server is gone, its output will say so.
            let kind = Some(launch_request::Kind::SandboxAnswer(*answer));
            drop(answers.send(LaunchRequest { kind }).await);
            Ok(None)
        }
    });
    let mut messages = caller.messages(fragments.boxed());
    while let Some(message) = messages.try_next().await? {
        let line = Bytes::from([&message[..], b"\n"].concat());
        for piece in line.chunks(limits::PAGE_BYTES) {
            let kind = Some(launch_request::Kind::Stdin(line.slice_ref(piece)));
            if input.send(LaunchRequest { kind }).await.is_err() {
                // The server is gone, which its output will say.
                return std::future::pending().await;
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests;
