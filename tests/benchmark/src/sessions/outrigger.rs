//! Sessions that the laptop owns and stores, with their model bound to the worker.

use anyhow::{Context, Result, ensure};
use outrigger_client::v1::frame::Kind;
use outrigger_client::v1::{
    AttachIntent, CreateSessionRequest, TurnOutcome, create_session_request, streaming_updated,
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
}

impl Outrigger {
    /// It is up already.
    pub(crate) async fn new(model: &Model) -> Result<Self> {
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
        let mesh = Mesh::start("").await?;
        Ok(Self { client: Client::new(&mesh.identity().await?)?, mesh, manifest })
    }

    /// A new session, started.
    pub(crate) async fn open(&self) -> Result<Attachment> {
        let source = Some(create_session_request::Source::Manifest(self.manifest.clone()));
        let request = CreateSessionRequest { source, ..Default::default() };
        let session = self.client.create_session(request).await?.session.context("no session")?;
        Ok(self.client.attach(&session.session_id, AttachIntent::Start).await?)
    }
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

    async fn turn(&mut self, viewer: &mut Attachment, heard: &mut Heard) -> Result<()> {
        viewer.enqueue(&heard.prompt()).await?;
        hear(viewer, heard).await
    }
}
