//! `Export`. It reads the store alone, so a session that is running goes on undisturbed.

use std::sync::Arc;

use outrigger_chat::{Stored, serial_of};
use outrigger_store::{End, Place, Record};
use outrigger_transport::Responder;
use outrigger_wire::v1::archive_entry::Kind;
use outrigger_wire::v1::content_part::Kind as Part;
use outrigger_wire::v1::{
    ArchiveEntry, ArchivedState, ContentPage, ContentPart, ContentReference, ExportResponse,
};
use outrigger_wire::{Code, Error, Operation};
use tonic::Status;
use uuid::Uuid;

use super::Session;
use crate::{Parts, not_a_root};

const OPERATION: Operation = Operation::Attach;

struct Exporter {
    parts: Arc<Parts>,
    responder: Responder<ExportResponse>,
    sent: u64,
}

pub(crate) async fn export(
    parts: Arc<Parts>,
    root: Uuid,
    responder: Responder<ExportResponse>,
) -> Result<(), Status> {
    let mut exporter = Exporter { parts: parts.clone(), responder, sent: 0 };
    let mut wanted = vec![root];
    while let Some(id) = wanted.pop() {
        let loaded = parts.store.load(id).await.map_err(parts.store_fault(OPERATION))?;
        let Some((record, stored)) = loaded else { continue };
        wanted.extend(stored.head.children.iter().rev().filter_map(|id| id.parse::<Uuid>().ok()));
        exporter.session(record, stored).await?;
    }
    // A deletion or a move on the way would have left gaps.
    check_exportable(&parts, root).await?;
    exporter.send(Kind::End(exporter.sent)).await
}

/// The copy of a session that is leaving will do: its new owner may never come back for it.
pub(crate) async fn check_exportable(parts: &Parts, root: Uuid) -> Result<(), Error> {
    match parts.find(root, OPERATION).await?.map(|found| found.custody) {
        Some(it) if it.place == Place::Leaving || it.is_held_by(parts.own_id()) => {
            (it.root == root).then_some(()).ok_or_else(|| not_a_root(OPERATION))
        }
        other => Err(parts.elsewhere(other.as_ref(), OPERATION)),
    }
}

impl Exporter {
    async fn send(&mut self, kind: Kind) -> Result<(), Status> {
        self.sent += 1;
        self.responder.send(ExportResponse { entry: Some(ArchiveEntry { kind: Some(kind) }) }).await
    }

    async fn session(&mut self, record: Record, stored: Stored) -> Result<(), Status> {
        let (parts, id) = (self.parts.clone(), record.agent_session_id);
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
            let page = parts.store.history(id, rest.clone(), End::Oldest).await;
            for mut item in page.map_err(parts.store_fault(OPERATION))? {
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
            parts.store.turns(id, rest.clone()).await.map_err(parts.store_fault(OPERATION))?
            && !page.is_empty()
        {
            for (serial, turn) in page {
                rest.start = serial + 1;
                self.send(Kind::Turn(turn)).await?;
            }
        }
        Ok(())
    }

    /// `None` if some of it is lost.
    async fn content(
        &self,
        session: Uuid,
        large: &ContentReference,
    ) -> Result<Option<Vec<ContentPage>>, Error> {
        let (serial, mut pages) = (serial_of(&large.content_id).unwrap_or_default(), Vec::new());
        let mut bytes = 0;
        for page in 0..=u8::MAX {
            let read = self.parts.store.content(session, serial, page).await;
            let Some(read) = read.map_err(self.parts.store_fault(OPERATION))? else { break };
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
fn keep_preview(parts: &mut [ContentPart], lost: &ContentReference) {
    for part in parts {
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
