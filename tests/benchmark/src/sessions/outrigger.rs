//! Sessions that the laptop owns and stores, with their model bound to the worker.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use outrigger_client::v1::frame::Kind;
use outrigger_client::v1::{
    Approvals, AttachIntent, CreateSessionRequest, TurnOutcome, create_session_request,
    streaming_updated,
};
use outrigger_client::{Attachment, Client};
use serde_json::json;

use super::{Heard, Server};
use crate::mesh::Mesh;
use crate::model::Model;

pub(crate) struct Outrigger {
    pub(crate) mesh: Mesh,
    pub(crate) client: Client,
    manifest: String,
    endpoint: String,
}

impl Outrigger {
    /// It is up already.
    pub(crate) async fn new(model: &Model) -> Result<Self> {
        Self::on(Mesh::start("").await?, model).await
    }

    pub(crate) async fn on(mesh: Mesh, model: &Model) -> Result<Self> {
        let endpoint = model.url.clone();
        let model = json!({
            "id": "bench",
            "provider": "openai",
            "connection": {"kind": "Anonymous", "endpoint": model.url},
            "options": {"executor": "far"},
        });
        let far = json!({
            "kind": "executor",
            "id": "user-computer-profile-entity",
            "name": "far",
            "options": {"entity-id": "worker"},
        });
        let template = json!({"kind": "prompt", "name": "bench", "model": model});
        let manifest =
            json!({"name": "bench", "template": template, "resources": [far]}).to_string();
        Ok(Self { client: Client::new(&mesh.laptop.identity().await?)?, mesh, manifest, endpoint })
    }

    /// A new session, started.
    pub(crate) async fn open(&self) -> Result<Attachment> {
        let source = Some(create_session_request::Source::Manifest(self.manifest.clone()));
        start(&self.client, CreateSessionRequest { source, ..Default::default() }).await
    }

    /// The same for `coder`, with its tools on the worker and its model on the laptop.
    pub(crate) async fn open_coder(&self, folder: &Path) -> Result<Attachment> {
        let working_directory = folder.display().to_string();
        let request = CreateSessionRequest { working_directory, ..coder(&self.endpoint, "worker") };
        start(&self.client, request).await
    }
}

pub(crate) fn coder(endpoint: &str, tools_machine: &str) -> CreateSessionRequest {
    CreateSessionRequest {
        source: Some(create_session_request::Source::ManifestName("coder".into())),
        model: "openai/bench".into(),
        model_endpoint: endpoint.into(),
        tools_machine: tools_machine.into(),
        approvals: Approvals::Allow.into(),
        ..Default::default()
    }
}

pub(crate) async fn start(client: &Client, request: CreateSessionRequest) -> Result<Attachment> {
    let session = client.create_session(request).await?.session.context("no session")?;
    Ok(client.attach(&session.session_id, AttachIntent::Start).await?)
}

/// Runs a turn, and checks its answer.
pub(crate) async fn converse(viewer: &mut Attachment, mut heard: Heard) -> Result<()> {
    viewer.enqueue(heard.prompt()).await?;
    hear(viewer, &mut heard).await?;
    heard.check()
}

/// Reads to the end of a turn. The attachment itself refuses a gap or a repeat.
pub(crate) async fn hear(viewer: &mut Attachment, heard: &mut Heard) -> Result<()> {
    loop {
        match viewer.next().await?.and_then(|frame| frame.kind).context("the session stopped")? {
            Kind::StreamingUpdated(update) => {
                if let Some(streaming_updated::Kind::Text(text)) = update.kind {
                    heard.delta(&text);
                }
            }
            Kind::TurnCompleted(turn) => {
                ensure!(turn.outcome() == TurnOutcome::Completed, "{turn:?}");
                return Ok(());
            }
            _ => {}
        }
    }
}

impl Server for Outrigger {
    type Session = Attachment;

    async fn start(&mut self) -> Result<()> {
        tokio::try_join!(self.mesh.laptop.up(), self.mesh.worker.up())?;
        self.client.sessions("").await?;
        Ok(())
    }

    async fn stop(&mut self) -> Result<()> {
        self.mesh.worker.down().await?;
        self.mesh.laptop.down().await
    }

    fn processes(&self) -> Vec<u32> {
        self.mesh.processes()
    }

    async fn session(&mut self) -> Result<Attachment> {
        self.open().await
    }

    async fn coder(&mut self, folder: &Path) -> Result<Attachment> {
        self.open_coder(folder).await
    }

    async fn turn(&mut self, viewer: &mut Attachment, heard: &mut Heard) -> Result<()> {
        viewer.enqueue(heard.prompt()).await?;
        hear(viewer, heard).await
    }
}
