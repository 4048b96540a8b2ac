//! Brings a copy's changes, or its commits, into the user's folder.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use outrigger_wire::v1::sync_message::Kind;
use outrigger_wire::v1::{MergeResult, SyncState};
use outrigger_wire::{Code, Error};

use super::{Exchange, Project};
use crate::checkout::Target;
use crate::git::Git;
use crate::merge::Sides;
use crate::object::{Change, ObjectId};
use crate::scan::Coverage;
use crate::snapshot::Policy;
use crate::transfer::Check;
use crate::{Failure, Result};

/// Decides on changes to files that run without being asked, such as an editor's tasks.
pub trait Reviewer: Send + Sync {
    /// Says for each path below the project's top whether it is protected.
    fn protected(
        &self,
        project: &Project,
        profiles: &[String],
        paths: &[&Path],
    ) -> Result<Vec<bool>, Error>;

    /// Shows the patch of those that are, and fails unless the user agrees to it.
    fn approve(&self, patch: &str) -> Result<(), Error>;
}

pub struct PulledBranch {
    pub commit: String,
    /// The copy also has changes that are in no commit.
    pub has_uncommitted: bool,
}

impl Exchange {
    pub(super) fn pull(
        &mut self,
        leave_markers: bool,
        reviewer: &dyn Reviewer,
    ) -> Result<MergeResult> {
        let base = ObjectId::from_wire(&self.link.receive_state()?.base)?;
        let known = self.store.git.commit_named(&base.to_string())?;
        self.link.send(Kind::State(SyncState {
            base: known.map(ObjectId::to_wire).unwrap_or_default(),
            ..Default::default()
        }))?;
        let current = self.link.receive_objects(&self.store.git, Check::Size(u64::MAX))?.current;
        let current = self.store.read_snapshot(ObjectId::from_wire(&current)?)?;
        let theirs = self.store.git.changes(base, current.commit)?;

        let _lock = self.store.lock("checkout")?;
        let ours = self.store.snapshot(&self.scope, Policy::unlimited(Coverage::UsersProject))?;
        let merged = self.store.merge(Sides {
            base,
            ours: &ours,
            theirs: &theirs,
            private: &current.private,
            labels: ["yours", "session"],
        })?;
        if !merged.may_apply(leave_markers) {
            return Ok(merged.result(false));
        }
        // What goes into an ignored folder, such as `.venv`, would not even show in `git status`.
        let (mut protected, others): (Vec<_>, Vec<_>) =
            merged.changes.iter().cloned().partition(|change| ours.skipped.covers(&change.path));
        protected.extend(self.protected(&others, reviewer)?);
        if !protected.is_empty() {
            let patch = self.store.diff(&protected, &["--patch", "--text"])?.output()?;
            reviewer.approve(&String::from_utf8_lossy(&patch))?;
        }
        let result =
            merged.apply(Target { store: &self.store, scope: &self.scope, room: u64::MAX })?;
        self.confirm(result.applied).map(|()| result)
    }

    fn protected(&self, changes: &[Change], reviewer: &dyn Reviewer) -> Result<Vec<Change>> {
        let paths =
            Vec::from_iter(changes.iter().map(|change| Path::new(OsStr::from_bytes(&change.path))));
        let verdicts = reviewer.protected(&self.project, &self.trust_profiles, &paths)?;
        Ok(changes
            .iter()
            .zip(verdicts)
            .filter(|(_, is_protected)| *is_protected)
            .map(|(change, _)| change.clone())
            .collect())
    }

    /// Tells the copy's machine of the pull. This is never retried, since that would merge again.
    fn confirm(&mut self, applied: bool) -> Result<()> {
        let result = Kind::Result(MergeResult { applied, ..Default::default() });
        let confirmed = self.link.send(result).and_then(|()| self.link.receive_result());
        confirmed.map(drop).map_err(|failure| {
            let message = "The pull is done, but the session's machine has not confirmed it. Resolve any \
                           conflict, and pull again.";
            Failure::new(Code::Conflict, message).noting(Error::from(failure).to_string())
        })
    }

    pub(super) fn pull_branch(
        &mut self,
        name: &str,
        reviewer: &dyn Reviewer,
    ) -> Result<PulledBranch> {
        let invalid = |message| Failure::new(Code::InvalidRequest, message);
        let git = self
            .project
            .git()
            .ok_or_else(|| invalid("The folder is no git repository. Pull without `--branch`."))?;
        let full_name = format!("refs/heads/{name}");
        if name.starts_with('-')
            || name == "HEAD"
            || git.query(&["check-ref-format", &full_name])?.is_none()
        {
            return Err(invalid("That is no name for a branch."));
        }
        let state = self.link.receive_objects(&git, Check::Strict)?;
        let head = git.commit_named(&ObjectId::from_wire(&state.current)?.to_string())?;
        let head = head.ok_or_else(|| Failure::malformed("no commit"))?;
        let commit = head.to_string();
        let old = git.commit_named(&full_name)?;
        check_may_move(&git, &full_name, old.zip(Some(head)))?;

        let own = old.or(git.commit_named("HEAD")?);
        let fork = own
            .map(|own| git.query(&["merge-base", &own.to_string(), &commit]))
            .transpose()?
            .flatten();
        let fork =
            fork.map_or(Ok(ObjectId::EMPTY_TREE), |line| ObjectId::parse(line.as_bytes()))?;
        let protected = self.protected(&git.changes(fork, head)?, reviewer)?;
        if !protected.is_empty() {
            let fork = fork.to_string();
            let args =
                ["diff-tree", "-r", "--patch", "--text", &fork, &commit, "--"].map(OsStr::new);
            let paths = protected.iter().map(|change| OsStr::from_bytes(&change.path));
            let patch =
                git.start(&Vec::from_iter(args.into_iter().chain(paths)), Some(""))?.output()?;
            reviewer.approve(&String::from_utf8_lossy(&patch))?;
        }
        let expected = old.map(|old| old.to_string()).unwrap_or_default();
        git.run(
            &["update-ref", "--no-deref", "-m", "outrigger pull", &full_name, &commit, &expected],
            "",
        )?;
        self.confirm(true).map(|()| PulledBranch { commit, has_uncommitted: state.has_uncommitted })
    }
}

/// A branch may only move forward, and not under a work tree that has it checked out.
fn check_may_move(git: &Git, full_name: &str, from_to: Option<(ObjectId, ObjectId)>) -> Result<()> {
    let refuse =
        |why| Err(Failure::new(Code::Conflict, format!("That branch {why}. Give another name.")));
    let work_trees = git.query(&["worktree", "list", "--porcelain"])?.unwrap_or_default();
    if work_trees.lines().any(|line| line.strip_prefix("branch ") == Some(full_name)) {
        return refuse("is checked out");
    }
    match from_to.map(|(from, to)| [from, to].map(|id| id.to_string())) {
        Some([from, to]) if git.query(&["merge-base", "--is-ancestor", &from, &to])?.is_none() => {
            refuse("has commits that the session's lacks")
        }
        _ => Ok(()),
    }
}
