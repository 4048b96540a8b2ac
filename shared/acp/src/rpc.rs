//! JSON-RPC over an agent's pipes, with a bound on all that is held for it.

use agent_client_protocol::{RawJsonRpcId, RawJsonRpcMessage};
use bytes::{BufMut, BytesMut};
use futures::StreamExt;
use outrigger_wire::{Error, limits};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio_util::codec::{AnyDelimiterCodec, AnyDelimiterCodecError, FramedRead};

use crate::Agent;

/// How much may wait for an agent that does not read its input.
const UNREAD_BYTES: usize = 64 << 20;
/// Some agents print a few lines of their own. More than this in a row is nonsense.
const STRAY_LINES: u32 = 100;

/// The messages that have not been written yet.
#[derive(Default)]
pub(crate) struct Outbox {
    bytes: BytesMut,
    last_id: i64,
}

impl Outbox {
    fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.bytes.put(message.to_string().as_bytes());
        self.bytes.put_u8(b'\n');
    }

    pub(crate) fn request(&mut self, method: &str, params: Value) -> RawJsonRpcId {
        self.last_id += 1;
        self.send(json!({"id": self.last_id, "method": method, "params": params}));
        self.last_id.into()
    }

    pub(crate) fn notify(&mut self, method: &str, params: Value) {
        self.send(json!({"method": method, "params": params}));
    }

    pub(crate) fn respond(&mut self, id: &RawJsonRpcId, result: Value) {
        self.send(json!({"id": id, "result": result}));
    }

    pub(crate) fn refuse(&mut self, id: &RawJsonRpcId, error: agent_client_protocol::Error) {
        self.send(json!({"id": id, "error": error}));
    }

    #[cfg(test)]
    pub(crate) fn take(&mut self) -> Vec<Value> {
        let bytes = self.bytes.split();
        serde_json::Deserializer::from_slice(&bytes).into_iter().map(Result::unwrap).collect()
    }
}

pub(crate) struct Pipes {
    agent: Agent,
    stdin: pipe::Sender,
    stdout: FramedRead<pipe::Receiver, AnyDelimiterCodec>,
    stray_lines: u32,
}

impl Pipes {
    pub(crate) fn new(agent: Agent, stdin: pipe::Sender, stdout: pipe::Receiver) -> Self {
        let lines = AnyDelimiterCodec::new_with_max_length(
            b"\n".into(),
            Vec::new(),
            limits::MCP_MESSAGE_BYTES,
        );
        Self { agent, stdin, stdout: FramedRead::new(stdout, lines), stray_lines: 0 }
    }

    /// Writes the outbox until a message comes, and returns that with its size. If `reads` is
    /// false it only writes. Safe to cancel.
    pub(crate) async fn exchange(
        &mut self,
        outbox: &mut Outbox,
        reads: bool,
    ) -> Result<(RawJsonRpcMessage, usize), Error> {
        loop {
            if outbox.bytes.len() > UNREAD_BYTES {
                return Err(self.agent.flooded("it does not read the answers to its requests"));
            }
            let has_output = !outbox.bytes.is_empty();
            let line = tokio::select! {
                biased;
                written = self.stdin.write_buf(&mut outbox.bytes), if has_output => {
                    written.map_err(|error| self.agent.ended().because(&error))?;
                    continue;
                }
                line = self.stdout.next(), if reads => line.ok_or_else(|| self.agent.ended())?,
                else => std::future::pending().await,
            };
            let line = line.map_err(|error| match error {
                AnyDelimiterCodecError::Io(error) => self.agent.ended().because(&error),
                _ => self.agent.flooded("one message is over 16 MiB"),
            })?;
            match serde_json::from_slice(&line) {
                Ok(message) => {
                    self.stray_lines = 0;
                    return Ok((message, line.len()));
                }
                Err(_) if self.stray_lines < STRAY_LINES => self.stray_lines += 1,
                Err(_) => return Err(self.agent.nonsense(&String::from_utf8_lossy(&line))),
            }
        }
    }
}
