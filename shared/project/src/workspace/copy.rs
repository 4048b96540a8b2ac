//! The side of a push or a pull that has the working copy.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use outrigger_wire::Code;
use outrigger_wire::v1::sync_message::Kind;
use outrigger_wire::v1::{MergeResult, SyncOperation, SyncState};

use super::Workspace;
use super::log::Log;
use super::repository::{self, Quarantine};
use crate::checkout::{Target, check_paths, fill};
use crate::folder::Folder;
use crate::merge::{Merged, Sides};
use crate::object::{Change, ObjectId};
use crate::scan::Scope;
use crate::snapshot::Snapshot;
use crate::store::NewCommit;
use crate::transfer::{Check, Link};
use crate::{Failure, Result};

const PUSH_LABELS: [&str; 2] = ["session", "pushed"];

impl Workspace {
    /// Serves one `Sync` stream. An import takes back the turns after `last_turn`.
    pub fn sync(
        &self,
        operation: SyncOperation,
        last_turn: Option<u32>,
        link: &mut Link,
    ) -> Result<()> {
        match operation {
            SyncOperation::Push => self.serve_push(link),
            SyncOperation::Pull => self.serve_pull(link),
            SyncOperation::PullBranch => self.serve_branch(link),
            SyncOperation::Export => self.export(link, &self.scope),
            SyncOperation::ExportUnignored => self.export_unignored(link),
            SyncOperation::Save => self.save(link),
            SyncOperation::Import => self.import(link, last_turn),
            SyncOperation::Prefetch => self.prefetch(link),
            SyncOperation::Unspecified => Err(Failure::malformed("no `operation`")),
        }
    }

    /// Returns `None` if the copy has not arrived.
    pub(super) fn base(&self, log: &Log) -> Option<ObjectId> {
        log.base.filter(|_| self.scope.top.exists())
    }

    pub(super) fn existing_base(&self, log: &Log) -> Result<ObjectId> {
        let message = "The session's working copy has not arrived. `outrigger push` sends it.";
        self.base(log).ok_or_else(|| Failure::new(Code::NotFound, message))
    }

    /// Returns a snapshot that is `base` with these changes, and otherwise says what `like` does.
    fn advanced(&self, base: ObjectId, changes: &[Change], like: &Snapshot) -> Result<ObjectId> {
        let message = like.message();
        let [commit] = self.store.commit([NewCommit {
            start: Some(base),
            changes,
            message: &message,
            branch: None,
        }])?;
        Ok(commit)
    }

    /// Returns what a snapshot changes of `base`, and the base for later exchanges. That keeps the
    /// files which the snapshot only leaves out.
    fn exchange(&self, base: ObjectId, snapshot: &Snapshot) -> Result<(Vec<Change>, ObjectId)> {
        let changes = self.store.changes(base, snapshot)?;
        let next = if snapshot.skipped.0.is_empty() {
            snapshot.commit
        } else {
            self.advanced(base, &changes, snapshot)?
        };
        Ok((changes, next))
    }

    fn serve_push(&self, link: &mut Link) -> Result<()> {
        let known = self.base(&self.open_log()?.0);
        link.send(Kind::State(SyncState {
            base: known.map(ObjectId::to_wire).unwrap_or_default(),
            ..Default::default()
        }))?;
        // The caller reads its folder meanwhile. If this one changes later, the checkout notices.
        let now = known.map(|_| self.snapshot()).transpose()?;
        let state = link.receive_objects(&self.project_store.git, Check::Size(self.room))?;
        let pushed = self.store.read_snapshot(ObjectId::from_wire(&state.current)?)?;
        let target = Target { room: self.room.saturating_sub(link.bytes), ..self.target() };

        let (mut log, _lock) = self.open_log()?;
        if self.base(&log) != known {
            return Err(Failure::new(
                Code::Conflict,
                "Another push or pull has just ended. Try again.",
            ));
        }
        let Some((base, now)) = known.zip(now) else {
            return link.send(Kind::Result(self.create(target, &pushed, &state)?));
        };
        let (theirs, next) = self.exchange(base, &pushed)?;
        let merge_into = |ours: &Snapshot| {
            let private = &pushed.private;
            self.store.merge(Sides { base, ours, theirs: &theirs, private, labels: PUSH_LABELS })
        };
        let merged = merge_into(&now)?;
        let result = if merged.may_apply(state.leave_markers) {
            merged.apply(target)?
        } else {
            merged.result(false)
        };
        if result.applied {
            // What is pushed during a turn is not that turn's to take back.
            if let Some(open) = log.checkpoints.last_mut().filter(|last| last.after.is_none()) {
                let mut before = self.store.read_snapshot(open.before)?;
                let Merged { mut changes, conflicts, private } = merge_into(&before)?;
                before.private.0.extend(private.0);
                changes.retain(|change| !conflicts.contains(&change.path));
                open.before = self.advanced(before.commit, &changes, &before)?;
            }
            log.base = Some(next);
            log.write(&self.store)?;
        }
        link.send(Kind::Result(result))
    }

    fn create(&self, target: Target, pushed: &Snapshot, state: &SyncState) -> Result<MergeResult> {
        let files = self.store.git.changes(ObjectId::EMPTY_TREE, pushed.commit)?;
        check_paths(&files)?;
        let mut log = Log::empty();
        log.base = Some(pushed.commit);
        let top =
            state.repositories.iter().find(|found| found.path.is_empty() && !found.head.is_empty());
        log.origin_head = top.map(|top| ObjectId::from_wire(&top.head)).transpose()?;
        self.replace_folder(&log, |top| {
            let scope = Scope { top: top.into(), ..Default::default() };
            fill(Target { scope: &scope, ..target }, &files, &pushed.private)?;
            Folder::open(top)?.make_folders(self.scope.subfolder(), &pushed.private)?;
            for found in &state.repositories {
                repository::create(&self.store, top, found, &pushed.private)?;
            }
            Ok(self.store.expect(pushed, &files)?)
        })?;
        Ok(Merged { changes: files, ..Default::default() }.result(true))
    }

    /// Builds the copy aside, and gives it its name only once it is whole and on disk.
    pub(super) fn replace_folder(
        &self,
        log: &Log,
        build: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<()> {
        let aside = self.store.path("arriving");
        Folder::open(&self.store.git.directory)?.remove_all("arriving")?;
        let new = aside.join("new");
        fs::create_dir_all(&new)?;
        let placed = build(&new).and_then(|()| {
            // A file that a power cut had emptied would later be pulled as the session's change.
            rustix::fs::syncfs(Folder::open(&new)?)?;
            if self.scope.top.exists() {
                fs::rename(&self.scope.top, aside.join("old"))?;
            }
            log.write(&self.store)?;
            fs::create_dir_all(self.scope.top.parent().unwrap_or(&aside))?;
            Ok(fs::rename(&new, &self.scope.top)?)
        });
        placed.and(fs::remove_dir_all(aside).map_err(Into::into))
    }

    fn serve_pull(&self, link: &mut Link) -> Result<()> {
        let base = self.existing_base(&self.open_log()?.0)?;
        link.send(Kind::State(SyncState { base: base.to_wire(), ..Default::default() }))?;
        let (_, current) = self.exchange(base, &self.snapshot()?)?;
        let has_base = link.receive_state()?.base == base.to_wire();
        let ids = self.store.git.objects(&[base, current], has_base.then_some(base))?;
        link.send_objects(&self.store.git, &ids, Check::Size(u64::MAX))?;
        link.send(Kind::State(SyncState { current: current.to_wire(), ..Default::default() }))?;
        self.record_pull(link, |log| {
            // A push may have moved the base meanwhile, and the next pull then brings nothing new.
            log.base = log.base.map(|now| if now == base { current } else { now });
        })
    }

    fn serve_branch(&self, link: &mut Link) -> Result<()> {
        let (log, _) = self.open_log()?;
        let base = self.existing_base(&log)?;
        let no_commit = || {
            Failure::new(Code::NotFound, "The working copy has no commit. Pull without `--branch`.")
        };
        let quarantine = Quarantine::of(&self.store, &self.scope.top)?.ok_or_else(no_commit)?;
        let git = &quarantine.store.git;
        let head = git.commit_named("HEAD")?.ok_or_else(no_commit)?;
        let known =
            log.origin_head.map(|id| git.commit_named(&id.to_string())).transpose()?.flatten();
        if known == Some(head) {
            let message = "The session has made no commit. Pull without `--branch`.";
            return Err(Failure::new(Code::NotFound, message));
        }
        link.send_objects(git, &git.objects(&[head], known)?, Check::Strict)?;
        let has_uncommitted = self.has_changes_beyond(base, &quarantine, Some(head))?;
        link.send(Kind::State(SyncState {
            current: head.to_wire(),
            has_uncommitted,
            ..Default::default()
        }))?;
        self.record_pull(link, |log| log.pulled_heads.push(head))
    }

    /// Waits for the caller's result, and notes a pull that has been applied.
    fn record_pull(&self, link: &mut Link, note: impl FnOnce(&mut Log)) -> Result<()> {
        let result = link.receive_result()?;
        if result.applied {
            let (mut log, _lock) = self.open_log()?;
            note(&mut log);
            log.write(&self.store)?;
        }
        link.send(Kind::Result(result))
    }

    /// Whether some file is neither as `base` has it, nor as the commit `head` has it.
    fn has_changes_beyond(
        &self,
        base: ObjectId,
        quarantine: &Quarantine,
        head: Option<ObjectId>,
    ) -> Result<bool> {
        let now = self.snapshot()?;
        let changes = self.store.changes(base, &now)?;
        let Some(head) = head else { return Ok(!changes.is_empty()) };
        let uncommitted = quarantine.store.git.changes(head, now.commit)?;
        let uncommitted =
            HashSet::<_>::from_iter(uncommitted.into_iter().map(|change| change.path));
        Ok(changes.iter().any(|change| uncommitted.contains(&change.path)))
    }

    /// Whether removing the copy would lose changes, or commits that are not below its `HEAD`.
    pub fn has_unpulled_work(&self) -> Result<bool> {
        let (log, _lock) = self.open_log()?;
        let Some(base) = self.base(&log) else { return Ok(false) };
        let Some(quarantine) = Quarantine::of(&self.store, &self.scope.top)? else {
            return Ok(!self.store.changes(base, &self.snapshot()?)?.is_empty());
        };
        let git = &quarantine.store.git;
        let last_pulled = log
            .pulled_heads
            .last()
            .map(|id| git.commit_named(&id.to_string()))
            .transpose()?
            .flatten();
        let known = log
            .pulled_heads
            .iter()
            .copied()
            .chain(log.origin_head)
            .chain(git.commit_named("HEAD")?);
        let known: String = known.map(|id| format!("^{id}\n")).collect();
        let others = git.run(
            &[
                "rev-list",
                "--ignore-missing",
                "--max-count=1",
                "--branches",
                "--glob=refs/stash*",
                "--stdin",
            ],
            &known,
        )?;
        Ok(!others.is_empty() || self.has_changes_beyond(base, &quarantine, last_pulled)?)
    }
}
