//! The stdio front. It changes no message, and sees to it that each request gets one answer.

mod input;

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use outrigger_transport::Hosted;
use outrigger_wire::{Code, Error, Operation, mcp};
use serde_json::value::RawValue;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::{Mutex, watch};

use self::input::{Input, Line};
use crate::message::{self, Members};

/// How long open requests have for their answers, once the client's input has ended.
const LINGER: Duration = Duration::from_secs(30);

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
    // Each id as it was spelt, by its key.
    let open = watch::Sender::new(BTreeMap::new());

    let inward = async {
        let to_server = to_server;
        while let Some((line, rest)) = from_client.next().await.map_err(client_gone)? {
            from_client = rest;
            match line {
                Line::Whole(line) if line.trim_ascii().is_empty() => {}
                Line::Whole(line) => {
                    open.send_modify(|open| note_requests(open, &String::from_utf8_lossy(&line)));
                    if to_server.send(line).await.is_err() {
                        // The server is gone, which its output will say.
                        return std::future::pending().await;
                    }
                }
                Line::TooLong(id) => {
                    let id = id.as_deref().map_or("null", RawValue::get);
                    write(&message::not_carried(id, &mcp::too_large())).await?;
                }
            }
        }
        tokio::time::timeout(LINGER, open.subscribe().wait_for(BTreeMap::is_empty)).await.ok();
        Ok(())
    };
    let outward = async {
        while let Some(line) = from_server.next().await? {
            write(&line).await?;
            let text = String::from_utf8_lossy(&line);
            for id in message::split(&text).into_iter().filter_map(|it| Members::of(it).answers()) {
                open.send_modify(|open| drop(open.remove(&message::key(id))));
            }
        }
        Ok(())
    };
    let outcome = {
        let mut outward = std::pin::pin!(outward);
        tokio::select! {
            carried = &mut outward => carried,
            fed = inward => fed.and(tokio::time::timeout(LINGER, outward).await.unwrap_or(Ok(()))),
        }
    };
    let why = outcome.clone().err().unwrap_or_else(super::closed);
    for id in open.send_replace(BTreeMap::new()).values() {
        write(&message::not_carried(id, &why)).await?;
    }
    outcome
}

fn client_gone(error: io::Error) -> Error {
    Operation::Tool.error(Code::Cancelled, "The client's pipe is broken.").because(&error)
}

fn note_requests(open: &mut BTreeMap<String, String>, line: &str) {
    for members in message::split(line).into_iter().map(Members::of) {
        open.extend(members.asks().map(|id| (message::key(id), id.into())));
        members.cancels().map(|id| open.remove(&message::key(id)));
    }
}
