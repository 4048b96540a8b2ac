//! `codex app-server`, on its standard input and output.

use std::fs;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Heard, Server};
use crate::in_tests;
use crate::model::Model;
use crate::process::{Process, command};

/// The native program, so that the Node script which starts it is not counted.
const PROGRAM: &str =
    ".tools/peers/node_modules/@openai/codex-linux-x64/vendor/x86_64-unknown-linux-musl/bin/codex";

pub(crate) struct Codex {
    process: Option<Process>,
    last_id: u64,
    home: TempDir,
}

impl Codex {
    pub(crate) fn new(model: &Model) -> Result<Self> {
        let config = format!(
            "model = 'bench'
            model_provider = 'bench'
            check_for_update_on_startup = false
            analytics.enabled = false
            feedback.enabled = false
            features.plugins = false
            model_providers.bench = {{ name = 'bench', base_url = '{}', wire_api = 'responses' }}",
            model.url
        );
        let home = TempDir::new()?;
        fs::create_dir(home.path().join(".codex"))?;
        fs::write(home.path().join(".codex/config.toml"), config)?;
        Ok(Self { process: None, last_id: 0, home })
    }

    fn process(&mut self) -> Result<&mut Process> {
        self.process.as_mut().context("codex is not running")
    }

    async fn send(&mut self, method: &str, params: Value) -> Result<()> {
        self.last_id += 1;
        let request = json!({"id": self.last_id, "method": method, "params": params});
        self.process()?.send(&request).await
    }

    async fn receive(&mut self) -> Result<Value> {
        let message = self.process()?.receive().await?;
        ensure!(message["error"].is_null() && message["method"] != "error", "codex: {message}");
        Ok(message)
    }

    async fn ask(&mut self, method: &str, params: Value) -> Result<Value> {
        self.send(method, params).await?;
        loop {
            let mut message = self.receive().await?;
            if message["id"] == self.last_id {
                return Ok(message["result"].take());
            }
        }
    }
}

impl Server for Codex {
    type Session = Value;

    async fn start(&mut self) -> Result<()> {
        let mut command = command(in_tests(PROGRAM)?, self.home.path())?;
        self.process = Some(Process::start(command.arg("app-server").stderr(Stdio::null()))?);
        self.ask("initialize", json!({"clientInfo": {"name": "benchmark", "version": "1"}}))
            .await?;
        self.process()?.send(&json!({"method": "initialized"})).await
    }

    async fn stop(&mut self) -> Result<()> {
        self.process = None;
        Ok(())
    }

    fn processes(&self) -> Vec<u32> {
        self.process.iter().flat_map(Process::tree).collect()
    }

    async fn session(&mut self) -> Result<Value> {
        Ok(self.ask("thread/start", json!({})).await?["thread"]["id"].take())
    }

    async fn coder(&mut self, folder: &Path) -> Result<Value> {
        let thread =
            json!({"cwd": folder, "approvalPolicy": "never", "sandbox": "workspace-write"});
        Ok(self.ask("thread/start", thread).await?["thread"]["id"].take())
    }

    async fn turn(&mut self, thread: &mut Value, heard: &mut Heard) -> Result<()> {
        let input = json!([{"type": "text", "text": heard.prompt()}]);
        self.send("turn/start", json!({"threadId": thread, "input": input})).await?;
        loop {
            let message = self.receive().await?;
            match message["method"].as_str() {
                Some("item/agentMessage/delta") => {
                    heard.delta(message["params"]["delta"].as_str().unwrap_or_default())
                }
                Some("turn/completed") => return Ok(()),
                _ => {}
            }
        }
    }
}
