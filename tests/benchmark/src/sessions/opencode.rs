//! `opencode serve`, over HTTP.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, bail, ensure};
use futures::TryStreamExt;
use hyper::body::Incoming;
use serde_json::{Value, json};
use sse_stream::SseStream;
use tempfile::TempDir;
use tokio::process::Command;

use super::{Heard, Server};
use crate::model::Model;
use crate::process::{Process, command};
use crate::web::{Connection, free_port};

const SWITCHED_OFF: [&str; 4] = ["AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS"];

pub(crate) struct OpenCode {
    running: Option<Running>,
    config: Value,
    folder: PathBuf,
    home: TempDir,
}

struct Running {
    process: Process,
    calls: Connection,
    events: SseStream<Incoming>,
}

impl OpenCode {
    /// It works in `folder`, or else in its home.
    pub(crate) fn new(model: &Model, folder: Option<&Path>) -> Result<Self> {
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
        let home = TempDir::new()?;
        Ok(Self { running: None, config, folder: folder.unwrap_or(home.path()).into(), home })
    }

    pub(crate) fn without_snapshots(mut self) -> Self {
        self.config["snapshot"] = false.into();
        self
    }

    pub(crate) fn command(&self, args: &[&str]) -> Result<Command> {
        let mut command = command("opencode", self.home.path())?;
        command
            .args(args)
            .arg("--pure")
            .current_dir(&self.folder)
            .envs(SWITCHED_OFF.map(|what| (format!("OPENCODE_DISABLE_{what}"), "true")))
            .env("OPENCODE_CONFIG_CONTENT", self.config.to_string())
            .stderr(Stdio::null());
        Ok(command)
    }

    fn running(&mut self) -> Result<&mut Running> {
        self.running.as_mut().context("opencode is not running")
    }
}

impl Server for OpenCode {
    type Session = String;

    async fn start(&mut self) -> Result<()> {
        let port = free_port()?;
        let args = ["serve", "--hostname", "127.0.0.1", "--port", &port.to_string()];
        let mut process = Process::start(&mut self.command(&args)?)?;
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

    async fn coder(&mut self, folder: &Path) -> Result<String> {
        ensure!(folder == self.folder, "opencode was started in another folder");
        self.session().await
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
