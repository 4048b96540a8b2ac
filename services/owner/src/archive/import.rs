//! The `Import` call. Entries are stored as they arrive, and the sessions exist only once all have.

use std::sync::Arc;

use futures::{Stream, TryStreamExt};
use outrigger_store::{Claim, Draft, Record};
use outrigger_wire::v1::archive_entry::Kind;
use outrigger_wire::v1::{ImportRequest, SessionStatus};
use outrigger_wire::{Code, Error, Generation, Operation};
use tonic::Status;

use super::Session;
use super::restore::Restorer;
use crate::record::{self, Keys, Prepared};
use crate::{OwnerState, pools};

const OPERATION: Operation = Operation::Launch;

/// What a fork keeps of its original. No file may set these.
#[derive(Default)]
pub(crate) struct Inheritance {
    pub(crate) reach: Vec<String>,
    pub(crate) allowed_commands: Vec<String>,
    pub(crate) is_renamed: bool,
}

struct Importer<'a> {
    state: &'a OwnerState,
    inheritance: Inheritance,
    /// The draft is created when the first session is read.
    draft: Option<Draft<'a>>,
    /// Each session comes with its id in the archive. The last one is still being read.
    sessions: Vec<(String, Record, Restorer)>,
    entries: u64,
    needs_end: bool,
}

pub(crate) async fn import(
    state: Arc<OwnerState>,
    requests: impl Stream<Item = Result<ImportRequest, Status>> + Unpin,
    inheritance: Inheritance,
) -> Result<SessionStatus, Error> {
    let mut importer = Importer {
        state: &state,
        inheritance,
        draft: None,
        sessions: Vec::new(),
        entries: 0,
        needs_end: true,
    };
    let imported = importer.read(requests).await;
    if let (Err(_), Some(draft)) = (&imported, importer.draft) {
        draft.discard().await.unwrap_or_else(|error| state.store_error(OPERATION)(error).log());
    }
    imported
}

impl Importer<'_> {
    fn invalid(&self, why: &str) -> Error {
        let message =
            format!("Entry {} of the archive {why}. Nothing was imported.", self.entries + 1);
        OPERATION.error(Code::InvalidRequest, message)
    }

    async fn read(
        &mut self,
        mut requests: impl Stream<Item = Result<ImportRequest, Status>> + Unpin,
    ) -> Result<SessionStatus, Error> {
        let cut = |status| {
            Error::in_status(&status).unwrap_or_else(|| {
                OPERATION.error(Code::Cancelled, "The import was cut off.").because(&status)
            })
        };
        let mut is_ended = false;
        while let Some(request) = requests.try_next().await.map_err(cut)? {
            match request.entry.and_then(|entry| entry.kind).filter(|_| !is_ended) {
                None => return Err(self.invalid("is empty, or comes after the end")),
                Some(Kind::SessionJson(json)) => self.begin(&json).await?,
                Some(Kind::End(count)) if count == self.entries => is_ended = true,
                Some(Kind::End(_)) => {
                    return Err(self.invalid("counts other entries than came before it"));
                }
                Some(other) => {
                    let Some((_, _, restorer)) = self.sessions.last_mut() else {
                        return Err(self.invalid("is not a session"));
                    };
                    restorer.add(other).map_err(|why| self.invalid(why))?;
                    self.store().await?;
                }
            }
            self.entries += 1;
        }
        if self.needs_end && !is_ended {
            return Err(self.invalid("is missing, so the archive is cut short"));
        }
        self.finish().await?;
        let (Some(draft), Some((.., root))) = (&mut self.draft, self.sessions.first()) else {
            return Err(self.invalid("is not a session"));
        };
        let status = root.head.status();
        let store_error = self.state.store_error(OPERATION);
        for (_, record, restorer) in &self.sessions {
            draft.batch.session(record, restorer.head.clone()).map_err(&store_error)?;
        }
        draft.activate().await.map_err(store_error)?;
        tracing::info!(session = status.session_id, "imported a session");
        Ok(status)
    }

    async fn begin(&mut self, json: &str) -> Result<(), Error> {
        self.finish().await?;
        let about =
            |problem: outrigger_manifest::Problem| problem.about("The archived session", OPERATION);
        let session = Session::read(json).map_err(about)?;
        let old_id = session.agent_session_id.clone();
        let is_kept = session.continue_in_background;
        let parent = self
            .sessions
            .iter()
            .position(|(id, ..)| Some(id) == session.parent_session_id.as_ref());
        if parent.is_none() && !self.sessions.is_empty() {
            return Err(self.invalid("is a session whose parent did not come before it"));
        }
        self.needs_end = session.archive_version.is_some() || parent.is_some();
        let above = parent.map(|parent| pools::workers_of(&self.sessions[parent].1));
        let parsed = session.into_record().map_err(about)?;
        let mut parsed = pools::place(self.state, parsed, above.unwrap_or_default()).await?;
        let Inheritance { reach, allowed_commands, is_renamed } =
            std::mem::take(&mut self.inheritance);
        parsed.record.reach = reach;
        match self.sessions.first() {
            Some((_, root, _)) => parsed.record.copy.clone_from(&root.copy),
            None => record::place_copy(self.state, &mut parsed)?,
        }
        let Prepared { record, mut head, .. } =
            record::prepare(self.state, parsed, Keys::Store).await?;
        head.set_approvals(outrigger_wire::v1::Approvals::Ask);
        head.allowed_commands = allowed_commands;
        head.is_renamed = is_renamed;
        match parent.map(|parent| &mut self.sessions[parent].2.head) {
            None => head.continue_in_background = is_kept,
            Some(above) => {
                above.children.push(head.session_id.clone());
                head.ancestors =
                    above.ancestors.iter().chain([&above.session_id]).cloned().collect();
            }
        }
        crate::check_room_for_subagent(head.ancestors.len(), self.sessions.len(), OPERATION)?;
        if self.draft.is_none() {
            let begun = self
                .state
                .store
                .draft(Claim { root: record.agent_session_id, generation: Generation::FIRST });
            self.draft = Some(begun.await.map_err(self.state.store_error(OPERATION))?);
        }
        self.sessions.push((old_id, record, Restorer::new(head)));
        Ok(())
    }

    /// Ends the session that is being read.
    async fn finish(&mut self) -> Result<(), Error> {
        let finished = self.sessions.last_mut().map(|(_, _, restorer)| restorer.finish());
        finished.transpose().map_err(|why| self.invalid(why))?;
        self.store().await
    }

    /// Adds the entries read so far to the draft.
    async fn store(&mut self) -> Result<(), Error> {
        let (Some(draft), Some((_, record, restorer))) =
            (&mut self.draft, self.sessions.last_mut())
        else {
            return Ok(());
        };
        draft.batch.changes(record.agent_session_id, restorer.take_changes());
        draft.write_if_full().await.map_err(self.state.store_error(OPERATION))
    }
}
