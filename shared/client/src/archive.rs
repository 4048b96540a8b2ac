//! Exporting and importing whole sessions.

use futures::{Stream, StreamExt, TryStreamExt};
use outrigger_wire::v1::{ArchiveEntry, ExportRequest, ImportRequest, SessionStatus};
use outrigger_wire::{Error, Operation};

use crate::client::Client;
use crate::router::call;

impl Client {
    /// All that is stored of a root session and its subagents.
    pub async fn export(
        &self,
        session_id: &str,
    ) -> Result<impl Stream<Item = Result<ArchiveEntry, Error>> + Unpin, Error> {
        let request = ExportRequest { session_id: session_id.into() };
        let entries = call!(self, Attach, export(request)).await?;
        let failed = self.router.of(session_id).failed(Operation::Attach);
        Ok(entries.map_ok(|next| next.entry.unwrap_or_default()).map_err(failed))
    }

    /// Stores what [`Client::export`] gave as a new session. To give up on the way, send an empty
    /// entry: nothing is imported then.
    pub async fn import(
        &self,
        entries: impl Stream<Item = ArchiveEntry> + Send + 'static,
    ) -> Result<SessionStatus, Error> {
        let owner = self.router.first();
        let response =
            owner.rpc().import(entries.map(|entry| ImportRequest { entry: Some(entry) })).await;
        Ok(response
            .map_err(owner.failed(Operation::Launch))?
            .into_inner()
            .session
            .unwrap_or_default())
    }
}
