//! The stdio front. It changes no message, and ensures that each request gets one answer.

mod input;

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use outrigger_transport::Hosted;
use outrigger_wire::{Code, Error, Operation, mcp};
use serde_json::value::RawValue;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::{Mutex, watch};

use self::input::{Input, InputLine};
use crate::message::{self, Members};

/// How long open requests have for their answers, once the client's input has ended.
const LINGER_TIMEOUT: Duration = Duration::from_secs(30);

/// Carries messages until the client's input or the server ends.
pub async fn connect(
    Hosted { input: to_server, output: mut from_server, .. }: Hosted,
    input: impl AsyncRead + Unpin + Send + 'static,
    output: impl AsyncWrite + Unpin,
) -> Result<(), Error> {
    let mut from_client = Input::new(input);
    let output = Mutex::new(BufWriter::new(output));
    let write = async |message: &[u8]| {
        let mut output = output.lock().await;
        let written = async {
            output.write_all(message).await?;
            output.write_all(b"\n").await?;
            output.flush().await
        };
        written.await.map_err(client_gone)
    };
    // This maps the key of each open request to its id as the client wrote it.
    let open = watch::Sender::new(BTreeMap::new());

    let forward_input = async {
        let to_server = to_server;
        while let Some((line, rest)) = from_client.next().await.map_err(client_gone)? {
            from_client = rest;
            match line {
                InputLine::Whole(line) if line.trim_ascii().is_empty() => {}
                InputLine::Whole(line) => {
                    open.send_modify(|open| track_requests(open, &String::from_utf8_lossy(&line)));
                    if to_server.send(line).await.is_err() {
                        // The server is gone, which its output will say.
                        return std::future::pending().await;
                    }
                }
                InputLine::TooLong(id) => {
                    let id = id.as_deref().map_or("null", RawValue::get);
                    write(&message::error_response(id, &mcp::too_large())).await?;
                }
            }
        }
        tokio::time::timeout(LINGER_TIMEOUT, open.subscribe().wait_for(BTreeMap::is_empty))
            .await
            .ok();
        Ok(())
    };
    let forward_output = async {
        while let Some(line) = from_server.next().await? {
            write(&line).await?;
            let text = String::from_utf8_lossy(&line);
            for id in
                message::split(&text).into_iter().filter_map(|json| Members::of(json).answers())
            {
                open.send_modify(|open| drop(open.remove(&message::key(id))));
            }
        }
        Ok(())
    };
    let outcome = {
        let mut forward_output = std::pin::pin!(forward_output);
        tokio::select! {
            result = &mut forward_output => result,
            input_result = forward_input => input_result.and(tokio::time::timeout(LINGER_TIMEOUT, forward_output).await.unwrap_or(Ok(()))),
        }
    };
    let error = outcome.clone().err().unwrap_or_else(super::closed);
    for id in open.send_replace(BTreeMap::new()).values() {
        write(&message::error_response(id, &error)).await?;
    }
    outcome
}

fn client_gone(error: io::Error) -> Error {
    Operation::Tool.error(Code::Cancelled, "The client's pipe is broken.").because(&error)
}

fn track_requests(open: &mut BTreeMap<String, String>, line: &str) {
    for members in message::split(line).into_iter().map(Members::of) {
        if let Some(id) = members.asks() {
            open.insert(message::key(id), id.into());
        }
        if let Some(id) = members.cancels() {
            open.remove(&message::key(id));
        }
    }
}
