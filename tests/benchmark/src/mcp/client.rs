//! An MCP client, over HTTP or a pair of pipes, that checks each answer.

use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::echo::REVISION;
use crate::process::Process;
use crate::web::Connection;

const SESSION: &str = "mcp-session-id";

pub(super) enum Client {
    Http(Connection),
    Pipes(Box<Process>),
}

fn request(method: &str, params: Value) -> Value {
    static LAST_ID: AtomicU64 = AtomicU64::new(1);
    let id = LAST_ID.fetch_add(1, Ordering::Relaxed);
    json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
}

impl Client {
    pub(super) async fn initialize(mut self) -> Result<Self> {
        let about = json!({"name": "benchmark", "version": "1"});
        let params = json!({"protocolVersion": REVISION, "capabilities": {}, "clientInfo": about});
        let hello = request("initialize", params);
        let done = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
        match &mut self {
            Self::Http(connection) => {
                let response = connection.fetch("/mcp", Some(&hello)).await?;
                let session = response.headers().get(SESSION).context("no session")?;
                connection.headers.insert(SESSION, session.clone());
                connection.headers.insert("mcp-protocol-version", REVISION.try_into()?);
                connection.fetch("/mcp", Some(&done)).await?;
            }
            Self::Pipes(process) => {
                process.send(&hello).await?;
                process.receive().await?;
                process.send(&done).await?;
            }
        }
        Ok(self)
    }

    /// Makes a call whose result is 16 bytes, `times` times over.
    pub(super) async fn call(&mut self, times: usize) -> Result<()> {
        let mut call = request("tools/call", Value::Null);
        let text = format!("{:016}", call["id"].as_u64().unwrap_or_default());
        call["params"] = json!({"name": "echo", "arguments": {"text": text, "times": times}});
        let answer = self.ask(&call).await?;
        let is_right = answer["id"] == call["id"]
            && answer["result"]["content"][0]["text"] == text.repeat(times);
        ensure!(is_right, "{call} was answered with {:.200}", answer.to_string());
        Ok(())
    }

    async fn ask(&mut self, request: &Value) -> Result<Value> {
        match self {
            Self::Http(connection) => {
                let body = connection.fetch("/mcp", Some(request)).await?.into_body();
                let body = str::from_utf8(&body)?;
                let event = || body.lines().rev().find_map(|line| line.strip_prefix("data:"));
                let json = if body.starts_with('{') { Some(body) } else { event() };
                Ok(serde_json::from_str(json.context("no answer")?)?)
            }
            Self::Pipes(process) => {
                process.send(request).await?;
                process.receive().await
            }
        }
    }
}
