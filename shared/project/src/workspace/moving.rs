//! Moves a whole working copy to another machine: ignored files, git directories and checkpoints too.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;

use outrigger_wire::Code;
use outrigger_wire::v1::sync_message::Kind;
use outrigger_wire::v1::{MergeResult, SyncState};

use super::Workspace;
use super::log::Log;
use crate::checkout::{Target, fill, is_plain_path};
use crate::folder::Folder;
use crate::object::{Change, ObjectId, split};
use crate::scan::{Coverage, Reason, Scope, scan};
use crate::snapshot::{EMPTY_FOLDER, NAME_PREFIX, Policy};
use crate::transfer::{Check, Link};
use crate::{Failure, Result};

/// The file, in a store, that has the snapshot and the log of the last export that was saved there.
const SAVED: &str = "saved.json";

/// Returns the real path for one in a snapshot of everything.
fn real_path(stored: &[u8]) -> Result<Vec<u8>> {
    let names = stored.split(|byte| *byte == b'/').map(|name| name.strip_prefix(&[NAME_PREFIX]));
    let path = names.collect::<Option<Vec<_>>>().map(|names| names.join(&b'/'));
    path.filter(|path| is_plain_path(path))
        .ok_or_else(|| Failure::malformed("a path that is not a copy's"))
}

impl Workspace {
    /// `scope` is the copy's own, or that with some paths hidden.
    pub(super) fn export(&self, link: &mut Link, scope: &Scope) -> Result<()> {
        let (log, _) = self.open_log()?;
        if self.base(&log).is_none() {
            return self.export_saved(link);
        }
        let whole = self.store.snapshot(scope, Policy::unlimited(Coverage::Everything))?;
        if let Some(path) = whole.skipped.0.keys().next() {
            let message = "A file of the working copy cannot be read, or keeps changing, so the copy cannot move.";
            return Err(Failure::new(Code::Conflict, message).noting(String::from_utf8_lossy(path)));
        }
        self.send_export(link, &log, whole.commit)
    }

    pub(super) fn export_unignored(&self, link: &mut Link) -> Result<()> {
        let mut scope = self.scope.clone();
        if scope.top.exists() {
            let listing =
                scan(&Folder::open(&scope.top)?, &scope, Coverage::Copy, &self.store.git)?;
            let ignored = listing.skipped.iter().filter(|(_, reason)| *reason == Reason::Ignored);
            scope
                .hidden
                .extend(ignored.map(|(path, _)| self.scope.top.join(OsStr::from_bytes(path))));
        }
        self.export(link, &scope)
    }

    fn export_saved(&self, link: &mut Link) -> Result<()> {
        let saved = match std::fs::read(self.store.path(SAVED)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return link.send(Kind::State(SyncState::default()));
            }
            read => read?,
        };
        let (whole, log): (ObjectId, String) =
            serde_json::from_slice(&saved).map_err(std::io::Error::from)?;
        self.send_export(link, &Log::parse(log.as_bytes())?, whole)
    }

    fn send_export(&self, link: &mut Link, log: &Log, whole: ObjectId) -> Result<()> {
        let tips = Vec::from_iter(log.snapshots().chain([whole]));
        let objects = self.store.git.objects(&tips, None)?;
        link.send_objects(&self.store.git, &objects, Check::Size(u64::MAX))?;
        link.send(Kind::State(SyncState {
            current: whole.to_wire(),
            log_json: log.to_json()?,
            ..Default::default()
        }))
    }

    /// Keeps an export in place of the last. One that is empty or incomplete changes nothing.
    pub(super) fn save(&self, link: &mut Link) -> Result<()> {
        let state = link.receive_objects(&self.store.git, Check::Size(self.room))?;
        let applied = !state.current.is_empty();
        if applied {
            let whole = ObjectId::from_wire(&state.current)?;
            let log = Log::parse(state.log_json.as_bytes())?;
            self.store.git.objects(&Vec::from_iter(log.snapshots().chain([whole])), None)?;
            let saved =
                serde_json::to_vec(&(whole, state.log_json)).map_err(std::io::Error::from)?;
            outrigger_transport::files::replace(&self.store.path(SAVED), saved)?;
        }
        link.send(Kind::Result(MergeResult { applied, ..Default::default() }))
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
            let whole = self.store.read_snapshot(ObjectId::from_wire(&state.current)?)?;
            let stored = self.store.git.changes(ObjectId::EMPTY_TREE, whole.commit)?;
            let (folders, files): (Vec<_>, Vec<_>) =
                stored.into_iter().partition(|file| split(&file.path).1 == EMPTY_FOLDER);
            let files =
                files.into_iter().map(|file| Ok(Change { path: real_path(&file.path)?, ..file }));
            let files = files.collect::<Result<Vec<_>>>()?;
            let room = self.room.saturating_sub(link.bytes);
            let _lock = self.store.lock("log")?;
            self.replace_folder(&log, |top| {
                let scope = Scope { top: top.into(), ..Default::default() };
                fill(Target { store: &self.store, scope: &scope, room }, &files, &whole.private)?;
                let top = Folder::open(top)?;
                for marker in &folders {
                    top.make_folders(&real_path(split(&marker.path).0)?, &whole.private)?;
                }
                Ok(())
            })?;
            if let Some(turn) = last_turn {
                self.rewind(log, turn)?;
            }
        }
        link.send(Kind::Result(MergeResult {
            applied: !state.current.is_empty(),
            ..Default::default()
        }))
    }
}
