//! `opencode serve`, over HTTP.

use std::process::Stdio;

use anyhow::{Context, Result, bail};
use futures::TryStreamExt;
use hyper::body::Incoming;
use serde_json::{Value, json};
use sse_stream::SseStream;
use tempfile::TempDir;

use super::{Heard, Server};
use crate::in_tests;
use crate::model::Model;
use crate::process::{Process, command};
use crate::web::{Connection, free_port};

const PROGRAM: &str = ".tools/peers/node_modules/opencode-linux-x64/bin/opencode";
const SWITCHED_OFF: [&str; 4] = ["AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS"];

pub(super) struct OpenCode {
    running: Option<Running>,
    config: Value,
    home: TempDir,
}

struct Running {
    process: Process,
    calls: Connection,
    events: SseStream<Incoming>,
}

impl OpenCode {
    pub(super) fn new(model: &Model) -> Result<Self> {
        let provider = json!({
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": model.url},
            "models": {"bench": {}},
        });
        let config = json!({
            "provider": {"bench": provider},
            "model": "bench/bench",
            "agent": {"title": {"disable": true}},
            "share": "disabled",
        });
        Ok(Self { running: None, config, home: TempDir::new()? })
    }

    fn running(&mut self) -> Result<&mut Running> {
        self.running.as_mut().context("opencode is not running")
    }
}

impl Server for OpenCode {
    type Session = String;

    async fn start(&mut self) -> Result<()> {
        let (mut command, port) = (command(in_tests(PROGRAM)?, self.home.path())?, free_port()?);
        command
            .args(["serve", "--pure", "--hostname", "127.0.0.1", "--port", &port.to_string()])
            .envs(SWITCHED_OFF.map(|what| (format!("OPENCODE_DISABLE_{what}"), "true")))
            .env("OPENCODE_CONFIG_CONTENT", self.config.to_string());
        let mut process = Process::start(command.stderr(Stdio::null()))?;
        // It accepts connections before it serves them.
        while !process.line().await?.contains("listening") {}
        let events = Connection::open(port).await?.send("/event", None).await?.into_body();
        let (calls, events) = (Connection::open(port).await?, SseStream::new(events));
        self.running = Some(Running { process, calls, events });
        Ok(())
    }

    async fn stop(&mut self) -> Result<()> {
        self.running = None;
        Ok(())
    }

    fn processes(&self) -> Vec<u32> {
        self.running.iter().flat_map(|it| it.process.tree()).collect()
    }

    async fn session(&mut self) -> Result<String> {
        let made = self.running()?.calls.fetch("/session", Some(&json!({}))).await?;
        Ok(serde_json::from_value(serde_json::from_slice::<Value>(made.body())?["id"].take())?)
    }

    async fn turn(&mut self, session: &mut String, heard: &mut Heard) -> Result<()> {
        let Running { calls, events, .. } = self.running()?;
        let prompt = json!({"parts": [{"type": "text", "text": heard.prompt()}]});
        calls.fetch(&format!("/session/{session}/prompt_async"), Some(&prompt)).await?;
        while let Some(event) = events.try_next().await? {
            let Some(data) = event.data else { continue };
            let event: Value = serde_json::from_str(&data)?;
            let about = &event["properties"];
            match event["type"].as_str().filter(|_| about["sessionID"] == *session) {
                Some("message.part.delta") => {
                    heard.delta(about["delta"].as_str().unwrap_or_default())
                }
                Some("session.idle") => return Ok(()),
                Some("session.error") => bail!("opencode: {event}"),
                _ => {}
            }
        }
        bail!("opencode's events ended")
    }
}
