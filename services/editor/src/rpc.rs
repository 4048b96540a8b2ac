//! JSON-RPC, one message to a line.
//!
//! The protocol crate's own connection queues without a bound. Here an editor that reads slowly
//! holds its sessions' futures up instead, and their owners treat it as any slow viewer.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;

use bytes::{Bytes, BytesMut};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::io::{AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::mpsc;
use tokio_util::codec::{AnyDelimiterCodec, AnyDelimiterCodecError, Decoder};

use crate::acp::{self, ErrorCode, RequestId};
use crate::errors::refusal;

/// The largest input fits, even if JSON spells each of its bytes with six.
const LINE_BYTES: usize = 8 * 1024 * 1024;
const QUEUED_MESSAGES: usize = 32;

pub(crate) enum Incoming {
    Request {
        id: RequestId,
        method: String,
        params: Value,
    },
    Notification {
        method: String,
        params: Value,
    },
    /// `result` is null if the editor answered with an error.
    Response {
        id: RequestId,
        result: Value,
    },
    Malformed {
        id: RequestId,
        error: acp::Error,
    },
}

impl Incoming {
    fn parse(line: &[u8]) -> Self {
        let malformed =
            |id, code, message: &str| Self::Malformed { id, error: refusal(code, message) };
        let mut members = match serde_json::from_slice(line) {
            Ok(Value::Object(members)) => members,
            Ok(_) => {
                let message = "A message must be one JSON object.";
                return malformed(RequestId::Null, ErrorCode::InvalidRequest, message);
            }
            Err(_) => {
                return malformed(RequestId::Null, ErrorCode::ParseError, "A line is not JSON.");
            }
        };
        let Ok(id) = members.remove("id").map(serde_json::from_value).transpose() else {
            let message = "An `id` must be a whole number or a string.";
            return malformed(RequestId::Null, ErrorCode::InvalidRequest, message);
        };
        let params = members.remove("params").filter(|params| !params.is_null());
        let params = params.unwrap_or_else(|| json!({}));
        let is_response = members.contains_key("result") || members.contains_key("error");
        match (members.remove("method"), id) {
            (Some(Value::String(method)), Some(id)) => Self::Request { id, method, params },
            (Some(Value::String(method)), None) => Self::Notification { method, params },
            (None, Some(id)) if is_response => {
                Self::Response { id, result: members.remove("result").unwrap_or_default() }
            }
            (_, id) => {
                let message =
                    "A message needs a `method`, or an `id` with a `result` or an `error`.";
                malformed(id.unwrap_or(RequestId::Null), ErrorCode::InvalidRequest, message)
            }
        }
    }
}

/// Reads messages. A line that is no message, however long, spoils only itself.
pub(crate) struct MessageCodec(AnyDelimiterCodec);

impl MessageCodec {
    pub(crate) fn new() -> Self {
        Self(AnyDelimiterCodec::new_with_max_length(vec![b'\n'], Vec::new(), LINE_BYTES))
    }
}

fn next_message(
    mut next_line: impl FnMut() -> Result<Option<Bytes>, AnyDelimiterCodecError>,
) -> io::Result<Option<Incoming>> {
    loop {
        match next_line() {
            Ok(Some(line)) if line.trim_ascii().is_empty() => {}
            Ok(line) => return Ok(line.map(|line| Incoming::parse(&line))),
            Err(AnyDelimiterCodecError::Io(error)) => return Err(error),
            Err(AnyDelimiterCodecError::MaxChunkLengthExceeded) => {
                let error =
                    refusal(ErrorCode::InvalidRequest, "A line is over the limit of 8 MiB.");
                return Ok(Some(Incoming::Malformed { id: RequestId::Null, error }));
            }
        }
    }
}

impl Decoder for MessageCodec {
    type Item = Incoming;
    type Error = io::Error;

    fn decode(&mut self, bytes: &mut BytesMut) -> io::Result<Option<Incoming>> {
        next_message(|| self.0.decode(bytes))
    }

    fn decode_eof(&mut self, bytes: &mut BytesMut) -> io::Result<Option<Incoming>> {
        next_message(|| self.0.decode_eof(bytes))
    }
}

/// The way to the editor. Messages arrive in the order in which they are sent.
pub(crate) struct Editor {
    lines: mpsc::Sender<String>,
    last_request: Cell<i64>,
    /// The session that waits for the answer to each of our requests.
    askers: RefCell<BTreeMap<i64, acp::SessionId>>,
    /// The editor can show a passing notice outside the conversation.
    pub(crate) shows_notices: Cell<bool>,
}

impl Editor {
    /// The future writes the messages. It ends once the editor is dropped and all are written.
    pub(crate) fn new(
        output: impl AsyncWrite + Unpin,
    ) -> (Self, impl Future<Output = io::Result<()>>) {
        let (lines, mut queued) = mpsc::channel::<String>(QUEUED_MESSAGES);
        let write = async move {
            let mut output = BufWriter::new(output);
            while let Some(line) = queued.recv().await {
                output.write_all(line.as_bytes()).await?;
                if queued.is_empty() {
                    output.flush().await?;
                }
            }
            Ok(())
        };
        let editor = Self {
            lines,
            last_request: Cell::new(0),
            askers: RefCell::default(),
            shows_notices: Cell::new(false),
        };
        (editor, write)
    }

    /// Resolves once nothing more can be written.
    pub(crate) async fn gone(&self) {
        self.lines.closed().await;
    }

    async fn send(&self, message: Value) {
        // This fails only after a failed write, which `serve` reports.
        drop(self.lines.send(format!("{message}\n")).await);
    }

    pub(crate) async fn respond(&self, id: RequestId, result: Result<impl Serialize, acp::Error>) {
        match result {
            Ok(result) => self.send(json!({"jsonrpc": "2.0", "id": id, "result": result})).await,
            Err(error) => self.refuse(id, error).await,
        }
    }

    pub(crate) async fn refuse(&self, id: RequestId, error: acp::Error) {
        self.send(json!({"jsonrpc": "2.0", "id": id, "error": error})).await;
    }

    pub(crate) async fn update(&self, session_id: &acp::SessionId, update: acp::SessionUpdate) {
        let params = acp::SessionNotification::new(session_id.clone(), update);
        self.send(json!({"jsonrpc": "2.0", "method": "session/update", "params": params})).await;
    }

    pub(crate) async fn ask(&self, params: acp::RequestPermissionRequest) -> RequestId {
        let id = self.last_request.get() + 1;
        self.last_request.set(id);
        self.askers.borrow_mut().insert(id, params.session_id.clone());
        let method = "session/request_permission";
        self.send(json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})).await;
        RequestId::Number(id)
    }

    /// Takes a request back, unless it has been answered. A later answer is ignored.
    pub(crate) async fn withdraw(&self, id: RequestId) {
        if self.take_asker(&id).is_some() {
            let params = acp::CancelRequestNotification::new(id);
            self.send(json!({"jsonrpc": "2.0", "method": "$/cancel_request", "params": params}))
                .await;
        }
    }

    pub(crate) fn take_asker(&self, id: &RequestId) -> Option<acp::SessionId> {
        let RequestId::Number(id) = id else { return None };
        self.askers.borrow_mut().remove(id)
    }
}
