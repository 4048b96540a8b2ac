//! A session's folder on the machine where its tools run, with its checkpoints.

mod copy;
mod log;
mod moving;
mod repository;
mod undo;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use outrigger_wire::Code;
use outrigger_wire::v1::{
    ChangedFile, CheckpointKind, CheckpointRequest, DiffFormat, DiffResponse, WorkingCopy,
};

use self::log::{Cause, Checkpoint, Log};
use crate::checkout::{Target, is_plain_path};
use crate::git::records;
use crate::object::Change;
use crate::scan::{Coverage, Scope};
use crate::snapshot::{Policy, Snapshot};
use crate::store::Store;
use crate::{Failure, Result, Storage};

/// The limits of a checkpoint of a folder that is no copy. A copy must be able to give all back.
const FILE_BYTES: u64 = 32 << 20;
const PROJECT_BYTES: u64 = 4 << 30;
const PATCH_BYTES: u64 = 256 << 10;
const LISTED_FILES: usize = 200;

pub struct Workspace {
    /// It has the snapshots that only this session needs, and its log.
    store: Store,
    /// It has what the project's sessions share, and `store` can read all of that.
    project_store: Store,
    scope: Scope,
    is_copy: bool,
    /// How many more bytes the user may put on this machine.
    pub room: u64,
}

impl Workspace {
    /// The folder that a session works in, if that is not a copy. `project` is its key.
    pub fn in_place(storage: &Storage, session: &str, project: &str, scope: Scope) -> Result<Self> {
        let project_store = storage.project_store(project)?;
        let store = storage.session_store(session, project, false)?;
        Ok(Self { store, project_store, scope, is_copy: false, room: u64::MAX })
    }

    /// A session's working copy, which need not have arrived.
    pub fn copy(storage: &Storage, session: &str, copy: &WorkingCopy) -> Result<Self> {
        if !copy.subfolder.is_empty() && !is_plain_path(copy.subfolder.as_bytes()) {
            return Err(Failure::malformed("a `subfolder` that is not below the project"));
        }
        let scope = Scope {
            top: storage.workspaces().join(session),
            subfolder: copy.subfolder.clone().into(),
            include: copy.include.clone(),
            ..Default::default()
        };
        let project_store = storage.project_store(&copy.project)?;
        let store = storage.session_store(session, &copy.project, true)?;
        Ok(Self { store, project_store, scope, is_copy: true, room: u64::MAX })
    }

    /// Reads the log. Until the lock is dropped, nobody else changes it or writes to the folder.
    fn open_log(&self) -> Result<(Log, File)> {
        let lock = self.store.lock("log")?;
        Ok((Log::read(&self.store)?, lock))
    }

    fn target(&self) -> Target<'_> {
        Target { store: &self.store, scope: &self.scope, room: self.room }
    }

    fn snapshot(&self) -> Result<Snapshot> {
        if self.is_copy {
            let policy = Policy { room: self.room, ..Policy::unlimited(Coverage::Copy) };
            return self.store.snapshot(&self.scope, policy);
        }
        let policy = Policy {
            coverage: Coverage::UsersProject,
            file_bytes: FILE_BYTES,
            project_bytes: PROJECT_BYTES,
            room: self.room,
        };
        let index = self.store.path(policy.index_name());
        if index.exists() {
            return self.store.snapshot(&self.scope, policy);
        }
        // The first is of the project as the session found it, which other sessions need too.
        let snapshot = self.project_store.snapshot(&self.scope, policy)?;
        std::fs::hard_link(self.project_store.path(policy.index_name()), index)?;
        Ok(snapshot)
    }

    pub fn checkpoint(&self, request: &CheckpointRequest) -> Result<()> {
        let (mut log, _lock) = self.open_log()?;
        if self.is_copy && self.base(&log).is_none() {
            return Ok(());
        }
        let open = log.checkpoints.last_mut().filter(|last| last.after.is_none());
        match (request.kind(), open) {
            (CheckpointKind::TurnStart, open) => {
                let now = self.snapshot()?.commit;
                // A crash has left this one open.
                if let Some(open) = open {
                    open.after = Some(now);
                }
                log.checkpoints.push(Checkpoint::new(request.turn, Cause::Turn, now));
            }
            (CheckpointKind::TurnEnd, Some(open)) if open.turn == request.turn => {
                open.after = Some(self.snapshot()?.commit);
                let written = request.written.iter().filter(|_| !self.is_copy);
                open.written = written.filter_map(|path| self.relative(path)).collect();
            }
            (CheckpointKind::IdleTurnEnd, Some(open)) if open.turn == request.turn => {
                open.after = Some(open.before)
            }
            _ => return Ok(()),
        }
        log.write(&self.store)
    }

    /// Turns a path as a tool was given it into one from the top of the project.
    fn relative(&self, written: &str) -> Option<String> {
        let mut path = PathBuf::new();
        for part in self.scope.top.join(&self.scope.subfolder).join(written).components() {
            match part {
                Component::ParentDir => drop(path.pop()),
                other => path.push(other),
            }
        }
        let relative = path.strip_prefix(&self.scope.top).ok()?;
        Some(relative.to_str()?.into()).filter(|_| relative != Path::new(""))
    }

    /// Returns what changed during a checkpoint's turn, and the snapshot from before it. That
    /// counts as left out what either of the two leaves out.
    fn changes_during(&self, checkpoint: &Checkpoint) -> Result<(Vec<Change>, Snapshot)> {
        let mut before = self.store.read_snapshot(checkpoint.before)?;
        let after =
            checkpoint.after.map_or_else(|| self.snapshot(), |id| self.store.read_snapshot(id))?;
        let mut changes = self.store.changes(before.commit, &after)?;
        // A file that was left out before may have been there all along.
        changes.retain(|change| change.old.is_some() || !before.skipped.covers(&change.path));
        before.skipped.0.extend(after.skipped.0);
        Ok((changes, before))
    }

    /// Each file that any turn changed, from before the first such turn to after the last.
    fn changes_of_all_turns(&self, log: &Log) -> Result<Vec<Change>> {
        let mut all = BTreeMap::<_, Change>::new();
        for checkpoint in log.checkpoints.iter().filter(|checkpoint| checkpoint.may_have_changes())
        {
            for change in self.changes_during(checkpoint)?.0 {
                let new = change.new;
                all.entry(change.path.clone()).or_insert(change).new = new;
            }
        }
        Ok(all.into_values().filter(|change| change.old != change.new).collect())
    }

    /// With the `turn` 0, it shows all turns, or all of a copy that has not been pulled.
    pub fn diff(
        &self,
        turn: u32,
        format: DiffFormat,
        mut send: impl FnMut(DiffResponse) -> bool,
    ) -> Result<()> {
        let changes = {
            let (log, _lock) = self.open_log()?;
            match turn {
                0 if self.is_copy => {
                    self.store.changes(self.existing_base(&log)?, &self.snapshot()?)?
                }
                0 => self.changes_of_all_turns(&log)?,
                _ => self.changes_during(&log.checkpoints[log.find_turn(turn)?])?.0,
            }
        };
        if changes.is_empty() {
            return Ok(());
        }
        let mut send = |response| {
            if send(response) {
                Ok(())
            } else {
                Err(Failure::new(Code::Cancelled, "The caller has gone."))
            }
        };
        let options: &[_] = match format {
            DiffFormat::Unspecified => &["--binary"],
            DiffFormat::Text => &["--patch"],
            DiffFormat::Files => {
                let listed = self.store.diff(&changes, &["--numstat", "-z"])?.output()?;
                let files = Vec::from_iter(records(&listed, 0).map(parse_numstat));
                let mut pages = files.chunks(LISTED_FILES);
                return pages.try_for_each(|page| {
                    send(DiffResponse { files: page.into(), ..Default::default() })
                });
            }
        };
        let mut process = self.store.diff(&changes, options)?;
        let mut output = process.stdout()?;
        loop {
            let mut patch = Vec::new();
            if (&mut output).take(PATCH_BYTES).read_to_end(&mut patch)? == 0 {
                return process.finish();
            }
            send(DiffResponse { patch: patch.into(), ..Default::default() })?;
        }
    }
}

fn parse_numstat(record: &[u8]) -> ChangedFile {
    let record = std::ffi::OsStr::from_bytes(record).to_string_lossy();
    let mut fields = record.splitn(3, '\t');
    let [added, removed] = [(); 2].map(|()| fields.next().and_then(|count| count.parse().ok()));
    ChangedFile {
        path: fields.next().unwrap_or_default().into(),
        added: added.unwrap_or(0),
        removed: removed.unwrap_or(0),
        binary: added.is_none(),
    }
}
