//! The stdio front. It changes no message, and sees to it that each request gets one answer.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read};
use std::time::Duration;

use bytes::Bytes;
use outrigger_transport::Hosted;
use outrigger_wire::{Code, Error, Operation, limits, mcp};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::io::{AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::{Mutex, mpsc, watch};

use crate::message::{self, Members};

/// How long open requests have for their answers, once the client's input has ended.
const LINGER: Duration = Duration::from_secs(30);

enum Line {
    Whole(Bytes),
    /// With its id, if it has one.
    TooLong(Option<Box<RawValue>>),
}

/// Carries messages until the client's input or the server ends. `input` is read on a thread of its
/// own, since a read of standard input cannot be cancelled.
pub async fn connect(
    Hosted { input: to_server, output: mut from_server, .. }: Hosted,
    input: impl Read + Send + 'static,
    output: impl AsyncWrite + Unpin,
) -> Result<(), Error> {
    let (lines, mut from_client) = mpsc::channel(1);
    tokio::task::spawn_blocking(move || {
        let mut input = io::BufReader::with_capacity(64 << 10, input);
        while let Some(line) = read_line(&mut input).transpose() {
            if lines.blocking_send(line).is_err() {
                break;
            }
        }
    });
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
        while let Some(line) = from_client.recv().await {
            match line.map_err(client_gone)? {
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

fn read_line(input: &mut impl BufRead) -> io::Result<Option<Line>> {
    let mut line = Vec::new();
    if input.take(limits::MCP_MESSAGE_BYTES as u64 + 1).read_until(b'\n', &mut line)? == 0 {
        return Ok(None);
    }
    line.pop_if(|last| *last == b'\n');
    if line.len() <= limits::MCP_MESSAGE_BYTES {
        return Ok(Some(Line::Whole(line.into())));
    }
    #[derive(Deserialize)]
    struct Named {
        id: Option<Box<RawValue>>,
    }
    // The id may come last. The rest is parsed as it passes, and none of it is kept.
    let mut rest = RestOfLine { input, is_over: false };
    let named =
        serde_json::from_reader::<_, Named>(io::BufReader::new(line.as_slice().chain(&mut rest)));
    io::copy(&mut rest, &mut io::sink())?;
    Ok(Some(Line::TooLong(named.ok().and_then(|named| named.id))))
}

struct RestOfLine<'a, R> {
    input: &'a mut R,
    is_over: bool,
}

impl<R: BufRead> Read for RestOfLine<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.is_over {
            return Ok(0);
        }
        let mut part = Vec::new();
        self.input.take(buffer.len() as u64).read_until(b'\n', &mut part)?;
        self.is_over = part.ends_with(b"\n");
        part.as_slice().read(buffer)
    }
}
