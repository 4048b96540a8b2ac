//! Our side: a laptop and its worker, each a real node with a home on disk.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use outrigger_client::Endpoint;
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;

use crate::process::{self, Process};

pub(crate) struct Machine {
    node: Option<Process>,
    folder: TempDir,
}

impl Machine {
    pub(crate) fn new(config: &str) -> Result<Self> {
        let machine = Self { node: None, folder: TempDir::new()? };
        fs::create_dir(machine.home())?;
        fs::write(machine.home().join("config.toml"), config)?;
        Ok(machine)
    }

    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn home(&self) -> PathBuf {
        self.folder().join("home")
    }

    pub(crate) fn command(&self, args: &[&str]) -> Result<Command> {
        let binary = std::env::current_exe()?.with_file_name("outrigger");
        let mut command = process::command(binary, self.folder())?;
        command.args(args).env("OUTRIGGER_HOME", self.home());
        Ok(command)
    }

    pub(crate) async fn run(&self, args: &[&str]) -> Result<String> {
        process::output(&mut self.command(args)?).await
    }

    /// Puts an entity into its catalog.
    pub(crate) async fn apply(&self, entity: &Value) -> Result<()> {
        fs::write(self.folder().join("entity.json"), entity.to_string())?;
        self.run(&["apply", "entity.json"]).await.map(drop)
    }

    /// Gives what the node says when it is ready.
    pub(crate) async fn up(&mut self) -> Result<Value> {
        let node = Process::start(&mut self.command(&["up", "--json"])?)?;
        self.node.insert(node).receive().await
    }

    /// What a client needs to call it.
    pub(crate) async fn identity(&self) -> Result<Endpoint> {
        Ok(serde_json::from_str(&self.run(&["identity", "--json"]).await?)?)
    }

    /// Its node, and then all that that has launched.
    pub(crate) fn processes(&self) -> Vec<u32> {
        self.node.iter().flat_map(Process::tree).collect()
    }

    pub(crate) async fn down(&mut self) -> Result<()> {
        match self.node.take() {
            Some(mut node) => node.stop().await,
            None => Ok(()),
        }
    }
}

pub(crate) struct Mesh {
    pub(crate) laptop: Machine,
    pub(crate) worker: Machine,
    pub(crate) worker_id: String,
}

impl Mesh {
    /// `config` is the worker's.
    pub(crate) async fn start(config: &str) -> Result<Self> {
        let (mut laptop, mut worker) = (Machine::new("name = 'laptop'")?, Machine::new(config)?);
        laptop.up().await?;
        let token = laptop.run(&["invite", "worker", "--mine", "--role", "worker"]).await?;
        worker.run(&["join", token.trim()]).await?;
        let worker_id = serde_json::from_value(worker.up().await?["machineId"].take())?;
        Ok(Self { laptop, worker, worker_id })
    }

    /// Both nodes, and all that they have launched.
    pub(crate) fn processes(&self) -> Vec<u32> {
        [self.laptop.processes(), self.worker.processes()].concat()
    }
}
