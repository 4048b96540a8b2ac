//! Moves a whole working copy to another machine: ignored files, git directories and checkpoints too.

use outrigger_wire::Code;
use outrigger_wire::v1::sync_message::Kind;
use outrigger_wire::v1::{MergeResult, SyncState};

use super::Workspace;
use super::log::Log;
use crate::checkout::{Target, fill, is_plain_path};
use crate::folder::Folder;
use crate::object::{Change, ObjectId, split};
use crate::scan::{Coverage, Scope};
use crate::snapshot::{EMPTY_FOLDER, NAME_PREFIX, Policy};
use crate::transfer::{Check, Link};
use crate::{Failure, Result};

/// Returns the real path for one in a snapshot of everything.
fn real_path(stored: &[u8]) -> Result<Vec<u8>> {
    let names = stored.split(|byte| *byte == b'/').map(|name| name.strip_prefix(&[NAME_PREFIX]));
    let path = names.collect::<Option<Vec<_>>>().map(|names| names.join(&b'/'));
    path.filter(|path| is_plain_path(path))
        .ok_or_else(|| Failure::malformed("a path that is not a copy's"))
}

impl Workspace {
    pub(super) fn export(&self, link: &mut Link) -> Result<()> {
        let (log, _) = self.open_log()?;
        if self.base(&log).is_none() {
            return link.send(Kind::State(SyncState::default()));
        }
        let whole = self.store.snapshot(&self.scope, Policy::unlimited(Coverage::Everything))?;
        if let Some(path) = whole.skipped.0.keys().next() {
            let message = "A file of the working copy cannot be read, or keeps changing, so the copy cannot move.";
            return Err(Failure::new(Code::Conflict, message).noting(String::from_utf8_lossy(path)));
        }
        let tips = Vec::from_iter(log.snapshots().chain([whole.commit]));
        link.send_objects(
            &self.store.git,
            &self.store.git.objects(&tips, None)?,
            Check::Size(u64::MAX),
        )?;
        link.send(Kind::State(SyncState {
            current: whole.commit.to_wire(),
            log_json: log.to_json()?,
            ..Default::default()
        }))
    }

    /// Keeps the objects of an export, so that a later import has less to fetch.
    pub(super) fn prefetch(&self, link: &mut Link) -> Result<()> {
        link.receive_objects(&self.store.git, Check::Size(self.room))?;
        link.send(Kind::Result(MergeResult::default()))
    }

    pub(super) fn import(&self, link: &mut Link, last_turn: Option<u32>) -> Result<()> {
        let state = link.receive_objects(&self.store.git, Check::Size(self.room))?;
        if !state.current.is_empty() {
            let log = Log::parse(state.log_json.as_bytes())?;
            let stored = self
                .store
                .git
                .changes(ObjectId::EMPTY_TREE, ObjectId::from_wire(&state.current)?)?;
            let (folders, files): (Vec<_>, Vec<_>) =
                stored.into_iter().partition(|file| split(&file.path).1 == EMPTY_FOLDER);
            let files =
                files.into_iter().map(|file| Ok(Change { path: real_path(&file.path)?, ..file }));
            let files = files.collect::<Result<Vec<_>>>()?;
            let room = self.room.saturating_sub(link.bytes);
            let _lock = self.store.lock("log")?;
            self.replace_folder(&log, |top| {
                let scope = Scope { top: top.into(), ..Default::default() };
                fill(Target { store: &self.store, scope: &scope, room }, &files)?;
                let top = Folder::open(top)?;
                for marker in &folders {
                    top.make_folders(&real_path(split(&marker.path).0)?)?;
                }
                Ok(())
            })?;
            if let Some(turn) = last_turn {
                self.rewind(log, turn)?;
            }
        }
        link.send(Kind::Result(MergeResult { applied: true, ..Default::default() }))
    }
}
