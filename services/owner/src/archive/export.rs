//! `Export`. It reads the store alone, so a session that is running goes on undisturbed.

use std::sync::Arc;

use outrigger_chat::{Stored, serial_of};
use outrigger_store::{End, Place, Record};
use outrigger_transport::Responder;
use outrigger_wire::v1::archive_entry::Kind;
use outrigger_wire::v1::{ArchiveEntry, ArchivedState, ContentPage, ExportResponse};
use outrigger_wire::{Code, Error, Operation};
use tonic::Status;
use uuid::Uuid;

use super::Session;
use crate::{Parts, no_such_session, not_a_root};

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
            for item in page.map_err(parts.store_fault(OPERATION))? {
                for content_id in
                    item.references().map(|large| large.content_id.clone()).collect::<Vec<_>>()
                {
                    self.content(id, content_id).await?;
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

    async fn content(&mut self, session: Uuid, content_id: String) -> Result<(), Status> {
        let serial = serial_of(&content_id).unwrap_or_default();
        for page in 0..=u8::MAX {
            let read = self.parts.store.content(session, serial, page).await;
            let read = read
                .map_err(self.parts.store_fault(OPERATION))?
                .ok_or_else(|| no_such_session(OPERATION))?;
            self.send(Kind::Content(ContentPage {
                content_id: content_id.clone(),
                page: page.into(),
                data: read.data,
            }))
            .await?;
            if !read.more {
                break;
            }
        }
        Ok(())
    }
}
