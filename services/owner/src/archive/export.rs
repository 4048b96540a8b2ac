//! The `Export` call. It only reads the store, so a running session is not disturbed.

use std::sync::Arc;

use outrigger_chat::{Stored, serial_of};
use outrigger_store::{End, Place, Record};
use outrigger_transport::Responder;
use outrigger_wire::v1::archive_entry::Kind;
use outrigger_wire::v1::content_part::Kind as Part;
use outrigger_wire::v1::{
    ArchiveEntry, ArchivedState, ContentPage, ContentPart, ContentReference, ExportResponse,
};
use outrigger_wire::{Code, Error, Operation, SessionId};
use tonic::Status;

use super::Session;
use crate::{OwnerState, not_a_root};

const OPERATION: Operation = Operation::Attach;

struct Exporter {
    state: Arc<OwnerState>,
    responder: Responder<ExportResponse>,
    sent: u64,
}

pub(crate) async fn export(
    state: Arc<OwnerState>,
    root: SessionId,
    responder: Responder<ExportResponse>,
) -> Result<(), Status> {
    let mut exporter = Exporter { state: state.clone(), responder, sent: 0 };
    let mut wanted = vec![root];
    while let Some(id) = wanted.pop() {
        let loaded = state.store.load(id).await.map_err(state.store_error(OPERATION))?;
        let Some((record, stored)) = loaded else { continue };
        wanted.extend(stored.head.child_ids().rev());
        exporter.session(record, stored).await?;
    }
    // A deletion or a move on the way would have left gaps.
    check_exportable(&state, root).await?;
    exporter.send(Kind::End(exporter.sent)).await
}

/// Exports one session as `stored` describes it, with no subagents.
pub(crate) async fn export_alone(
    state: Arc<OwnerState>,
    (record, stored): (Record, Stored),
    responder: Responder<ExportResponse>,
) -> Result<(), Status> {
    let mut exporter = Exporter { state, responder, sent: 0 };
    exporter.session(record, stored).await?;
    exporter.send(Kind::End(exporter.sent)).await
}

/// Also accepts a session that is being handed over, since its new owner may never fetch it.
pub(crate) async fn check_exportable(state: &OwnerState, root: SessionId) -> Result<(), Error> {
    match state.find(root, OPERATION).await?.map(|found| found.custody) {
        Some(custody) if custody.place == Place::Leaving || custody.is_held_by(state.own_id()) => {
            (custody.root == root).then_some(()).ok_or_else(|| not_a_root(OPERATION))
        }
        other => Err(state.not_held_error(other.as_ref(), OPERATION)),
    }
}

impl Exporter {
    async fn send(&mut self, kind: Kind) -> Result<(), Status> {
        self.sent += 1;
        self.responder.send(ExportResponse { entry: Some(ArchiveEntry { kind: Some(kind) }) }).await
    }

    async fn session(&mut self, record: Record, stored: Stored) -> Result<(), Status> {
        let state = self.state.clone();
        let id = record.agent_session_id;
        let Stored { head, mut queued, summary, .. } = stored;
        let json = serde_json::to_string(&Session::new(record, &head)).map_err(|error| {
            OPERATION.error(Code::InternalError, "The session has no JSON form.").because(&error)
        })?;
        self.send(Kind::SessionJson(json)).await?;
        self.send(Kind::State(ArchivedState {
            title: head.title.clone(),
            create_time: head.create_time,
            activity_time: head.activity_time,
            usage: head.usage,
            queues: head.queues.clone(),
            disabled_tools: head.disabled_tools.clone(),
            summary: summary.text,
            summary_end: summary.end,
        }))
        .await?;

        let mut rest = 0..head.history_length;
        while !rest.is_empty() {
            let page = state.store.history(id, rest.clone(), End::Oldest).await;
            for mut item in page.map_err(state.store_error(OPERATION))? {
                for large in item.references().cloned().collect::<Vec<_>>() {
                    match self.content(id, &large).await? {
                        Some(pages) => {
                            for page in pages {
                                self.send(Kind::Content(page)).await?;
                            }
                        }
                        None => keep_preview(&mut item.parts, &large),
                    }
                }
                rest.start += 1;
                self.send(Kind::Item(item)).await?;
            }
        }
        head.sort(&mut queued);
        for queued in queued {
            self.send(Kind::QueueItem(queued.item)).await?;
        }
        let mut rest = 0..head.serial + 1;
        while let page =
            state.store.turns(id, rest.clone()).await.map_err(state.store_error(OPERATION))?
            && !page.is_empty()
        {
            for (serial, turn) in page {
                rest.start = serial + 1;
                self.send(Kind::Turn(turn)).await?;
            }
        }
        Ok(())
    }

    /// Returns `None` if some of it is lost.
    async fn content(
        &self,
        session: SessionId,
        large: &ContentReference,
    ) -> Result<Option<Vec<ContentPage>>, Error> {
        let serial = serial_of(&large.content_id).unwrap_or_default();
        let mut pages = Vec::new();
        let mut bytes = 0;
        for page in 0..=u8::MAX {
            let read = self.state.store.content(session, serial, page).await;
            let Some(read) = read.map_err(self.state.store_error(OPERATION))? else { break };
            bytes += read.data.len() as u64;
            let content_id = large.content_id.clone();
            pages.push(ContentPage { content_id, page: page.into(), data: read.data });
            if bytes == large.size_bytes {
                return Ok(Some(pages));
            }
        }
        Ok(None)
    }
}

/// Puts what is left of lost content in the place of its reference.
fn keep_preview(content: &mut [ContentPart], lost: &ContentReference) {
    for part in content {
        match &mut part.kind {
            Some(Part::ToolResult(result)) => keep_preview(&mut result.content, lost),
            Some(Part::Reference(large)) if large == lost => {
                let rest = "[The rest of this is lost to damage in the store.]";
                *part = ContentPart::text(format!("{}\n{rest}", lost.preview));
            }
            _ => {}
        }
    }
}
