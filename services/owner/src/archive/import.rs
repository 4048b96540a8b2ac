//! `Import`. Entries are stored as they come, and the sessions exist only once all are there.

use std::sync::Arc;

use outrigger_chat::Head;
use outrigger_store::Record;
use outrigger_wire::v1::archive_entry::Kind;
use outrigger_wire::v1::{ImportRequest, SessionStatus};
use outrigger_wire::{Code, Error, Operation, limits};
use tonic::Streaming;

use super::Session;
use super::restore::Restoring;
use crate::Parts;
use crate::record::{self, Keys, Prepared};

const OPERATION: Operation = Operation::Launch;

struct Importer {
    parts: Arc<Parts>,
    /// Each with the id that it has in the archive. The last is still being read.
    sessions: Vec<(String, Record, Restoring)>,
    entries: u64,
    needs_end: bool,
}

pub(crate) async fn import(
    parts: Arc<Parts>,
    requests: Streaming<ImportRequest>,
) -> Result<SessionStatus, Error> {
    let mut importer =
        Importer { parts: parts.clone(), sessions: Vec::new(), entries: 0, needs_end: true };
    let imported = importer.read(requests).await;
    if imported.is_err() {
        let ids = importer.sessions.iter().map(|(_, record, _)| record.agent_session_id).collect();
        parts
            .store
            .delete(ids)
            .await
            .unwrap_or_else(|error| parts.store_fault(OPERATION)(error).log());
    }
    imported
}

impl Importer {
    fn invalid(&self, why: &str) -> Error {
        let message =
            format!("Entry {} of the archive {why}. Nothing was imported.", self.entries + 1);
        OPERATION.error(Code::InvalidRequest, message)
    }

    async fn read(
        &mut self,
        mut requests: Streaming<ImportRequest>,
    ) -> Result<SessionStatus, Error> {
        let cut = |status| {
            Error::in_status(&status).unwrap_or_else(|| {
                OPERATION.error(Code::Cancelled, "The import was cut off.").because(&status)
            })
        };
        let mut is_ended = false;
        while let Some(request) = requests.message().await.map_err(cut)? {
            match request.entry.and_then(|entry| entry.kind).filter(|_| !is_ended) {
                None => return Err(self.invalid("is empty, or comes after the end")),
                Some(Kind::SessionJson(json)) => self.begin(&json).await?,
                Some(Kind::End(count)) if count == self.entries => is_ended = true,
                Some(Kind::End(_)) => {
                    return Err(self.invalid("counts other entries than came before it"));
                }
                Some(other) => {
                    let Some((_, _, restoring)) = self.sessions.last_mut() else {
                        return Err(self.invalid("is not a session"));
                    };
                    restoring.add(other).map_err(|why| self.invalid(why))?;
                    self.store(limits::PAGE_BYTES).await?;
                }
            }
            self.entries += 1;
        }
        if self.needs_end && !is_ended {
            return Err(self.invalid("is missing, so the archive is cut short"));
        }
        self.finish().await?;
        let sessions: Vec<(Record, Head)> = self
            .sessions
            .iter()
            .map(|(_, record, restoring)| (record.clone(), restoring.head.clone()))
            .collect();
        let status = sessions
            .first()
            .map(|(_, head)| head.status())
            .ok_or_else(|| self.invalid("is not a session"))?;
        self.parts.store.create(sessions).await.map_err(self.parts.store_fault(OPERATION))?;
        tracing::info!(session = status.session_id, "imported a session");
        Ok(status)
    }

    async fn begin(&mut self, json: &str) -> Result<(), Error> {
        self.finish().await?;
        let about =
            |problem: outrigger_manifest::Problem| problem.about("The archived session", OPERATION);
        let session = Session::read(json).map_err(about)?;
        let (old_id, approvals, is_kept) =
            (session.agent_session_id.clone(), session.approvals, session.continue_in_background);
        let parent = self
            .sessions
            .iter()
            .position(|(id, ..)| Some(id) == session.parent_session_id.as_ref());
        if parent.is_none() && !self.sessions.is_empty() {
            return Err(self.invalid("is a session whose parent did not come before it"));
        }
        self.needs_end = session.archive_version.is_some() || parent.is_some();
        let Prepared { record, mut head, .. } =
            record::prepare(&self.parts, session.into_record().map_err(about)?, Keys::Store)
                .await?;
        head.set_approvals(approvals.into());
        match parent.map(|parent| &mut self.sessions[parent].2.head) {
            None => head.continue_in_background = is_kept,
            Some(above) => {
                above.children.push(head.session_id.clone());
                head.ancestors =
                    above.ancestors.iter().chain([&above.session_id]).cloned().collect();
            }
        }
        crate::check_room_for_subagent(head.ancestors.len(), self.sessions.len(), OPERATION)?;
        self.sessions.push((old_id, record, Restoring::new(head)));
        Ok(())
    }

    /// Ends the session that is being read.
    async fn finish(&mut self) -> Result<(), Error> {
        let finished = self.sessions.last_mut().map(|(_, _, restoring)| restoring.finish());
        finished.transpose().map_err(|why| self.invalid(why))?;
        self.store(0).await
    }

    /// Stores what has been read, if that is at least this much.
    async fn store(&mut self, bytes: usize) -> Result<(), Error> {
        let Some((_, record, restoring)) = self.sessions.last_mut() else { return Ok(()) };
        let Some(changes) = restoring.take_changes(bytes) else { return Ok(()) };
        self.parts
            .store
            .commit(record.agent_session_id, changes)
            .await
            .map_err(self.parts.store_fault(OPERATION))
    }
}
