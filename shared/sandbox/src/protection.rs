//! Checks changes to a project's files against `protected-paths`. It reads the host's disk, and
//! changes nothing but git's control files.
//!
//! Every path here is absolute and has no link in it but, perhaps, its last part.

mod git;
mod indirect;
mod pattern;
#[cfg(test)]
mod tests;
mod watchlist;

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use self::git::{ControlFile, Kind};
use self::indirect::Indirect;
pub(crate) use self::pattern::Pattern;
use self::watchlist::Watchlist;
pub(crate) use self::watchlist::replace;
use crate::repository::Repository;

/// What a launch protects.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Rules {
    /// The writable grants of its profiles.
    pub(crate) roots: Vec<PathBuf>,
    pub(crate) patterns: Vec<Pattern>,
    pub(crate) has_git: bool,
    pub(crate) working_directory: PathBuf,
    pub(crate) repository: Option<Repository>,
    /// The folder that receives the files which had to be taken out of the project.
    pub(crate) set_aside: PathBuf,
}

/// What a process wants to do at a path.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Change<'a> {
    /// Opens a file for writing, which may be new.
    Write,
    MakeDirectory,
    Symlink {
        target: &'a Path,
    },
    /// Makes a named pipe, or gives a file that has no name one.
    MakeOther,
    HardLink {
        source: &'a Path,
    },
    Rename {
        source: &'a Path,
    },
    Remove,
    /// Sets its mode to this, or else changes its owner, times or attributes.
    Metadata {
        mode: Option<u32>,
    },
}

#[derive(Debug, Default)]
pub(crate) struct Verdict {
    /// This is set if the change needs a person's approval.
    pub(crate) approval_needed: Option<ApprovalNeeded>,
    /// The content that was checked, for a rename. It is written as a new file, since the process
    /// may still be able to write to the source.
    pub(crate) content: Option<Vec<u8>>,
    /// Whether the file must be watched, and may stay only if what the process writes is inert.
    pub(crate) must_watch: bool,
}

/// Why a change needs an approval.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ApprovalNeeded {
    pub(crate) path: PathBuf,
    /// The protected file or folder that holds it.
    pub(crate) scope: PathBuf,
    pub(crate) details: String,
}

#[derive(Default)]
pub(crate) struct Protection {
    rules: Rules,
    indirect: Indirect,
    /// The git directories and pointers that this launch has made, and so may remove.
    own: BTreeSet<PathBuf>,
    /// The folders that were empty until this launch made them work trees. What is checked out there
    /// is a download like any other, so only git's own files are protected in them.
    checkouts: BTreeSet<PathBuf>,
    watchlist: Watchlist,
}

/// Returns `None` if nothing is there. Any other error must refuse the change, since a process can
/// cause it.
pub(crate) fn metadata_if_exists(path: &Path) -> io::Result<Option<Metadata>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    match fs::symlink_metadata(path) {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
        other => other.map(Some),
    }
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

impl Verdict {
    fn ask(path: &Path, scope: &Path) -> Self {
        let approval_needed =
            ApprovalNeeded { path: path.into(), scope: scope.into(), details: String::new() };
        Self { approval_needed: Some(approval_needed), ..Self::default() }
    }
}

impl Rules {
    pub(crate) fn is_empty(&self) -> bool {
        self.roots.is_empty() || (self.patterns.is_empty() && !self.has_git)
    }

    pub(crate) fn covers(&self, path: &Path) -> bool {
        self.roots.iter().any(|root| path.starts_with(root))
    }

    /// Formats a path so that it may leave the machine: it shows nothing above the project.
    pub(crate) fn name(&self, path: &Path) -> String {
        let git = self.repository.as_ref().map(|repository| &repository.git_directory);
        let in_git = git.and_then(|git| Some(Path::new(".git").join(path.strip_prefix(git).ok()?)));
        let inside = path.strip_prefix(&self.working_directory).ok().map(Path::to_owned);
        let last = || Path::new("…").join(path.file_name().unwrap_or_default());
        let name: PathBuf = inside.or(in_git).unwrap_or_else(last).components().collect();
        if name.as_os_str().is_empty() { ".".into() } else { name.display().to_string() }
    }
}

impl Protection {
    pub(crate) fn new(rules: Rules) -> Self {
        Self { rules, ..Self::default() }
    }

    pub(crate) fn rules(&self) -> &Rules {
        &self.rules
    }

    pub(crate) fn check(&mut self, path: &Path, change: Change<'_>) -> io::Result<Verdict> {
        self.indirect.refresh(&self.rules);
        if let Change::Metadata { mode: Some(mode) } = change
            && let Some(found) = metadata_if_exists(path)?
        {
            // `git init` tries whether modes work by switching this bit of its configuration.
            let is_config = path.ends_with("config") && found.is_file();
            let free = if is_config { libc::S_IXUSR } else { 0 };
            if (found.mode() ^ mode) & 0o7777 & !free == 0
                && (!is_config || self.matching(path, path).is_none())
            {
                return Ok(Verdict::default());
            }
        }
        if let Change::HardLink { source } | Change::Rename { source } = change {
            let is_move = matches!(change, Change::Rename { .. });
            let leaving = if is_move { Change::Remove } else { Change::MakeOther };
            let verdict = self.check_path(source, leaving)?;
            if verdict.approval_needed.is_some() {
                return Ok(verdict);
            }
            if let Some(found) = metadata_if_exists(source)?.filter(|found| !found.is_file())
                && let Some(scope) = self.protected_in_move(source, path, &found)?
            {
                return Ok(Verdict::ask(&scope, &scope));
            }
        }
        self.check_path(path, change)
    }

    /// Whether any file or link at `path` could need an approval, whatever it holds.
    pub(crate) fn has_interest_in(&mut self, path: &Path) -> bool {
        self.indirect.refresh(&self.rules);
        self.matching(path, path).is_some()
            || self.leads_to_protected(path)
            || !matches!(self.control_file(path), Ok(None))
    }

    fn check_path(&self, path: &Path, change: Change<'_>) -> io::Result<Verdict> {
        if let Some(scope) = self.matching(path, path) {
            return Ok(Verdict::ask(path, &scope));
        }
        if let Change::Symlink { target } = change {
            // Git tries whether links work with one that leads to `testing`.
            let is_in_git = self.rules.has_git && self.is_in_dot_git(path) && target != "testing";
            if is_in_git || self.leads_to_protected(path) {
                return Ok(Verdict::ask(path, path));
            }
        }
        match self.control_file(path)? {
            Some(file) => self.check_control_file(&file, change),
            None => Ok(Verdict::default()),
        }
    }

    /// Returns the protected path that `path` is, or is in. `origin` is its place before any move.
    fn matching(&self, path: &Path, origin: &Path) -> Option<PathBuf> {
        let is_download = self.is_in_checkout(origin);
        let patterns = self.rules.patterns.iter().chain(self.indirect.patterns());
        patterns
            .filter(|pattern| !is_download || pattern.is_fixed())
            .find_map(|pattern| pattern.scope(path))
    }

    /// Whether a folder or a link here would decide what a protected path means.
    fn leads_to_protected(&self, path: &Path) -> bool {
        self.rules
            .patterns
            .iter()
            .chain(self.indirect.patterns())
            .any(|pattern| pattern.passes(path))
    }

    fn is_in_checkout(&self, path: &Path) -> bool {
        path.ancestors().skip(1).any(|folder| self.checkouts.contains(folder))
    }

    fn is_in_dot_git(&self, path: &Path) -> bool {
        parent(path).ancestors().any(|folder| git::is_dot_git(folder) && self.rules.covers(folder))
    }

    fn control_file(&self, path: &Path) -> io::Result<Option<ControlFile>> {
        if !self.rules.has_git {
            return Ok(None);
        }
        let is_download = |file: &ControlFile| {
            file.kind == Kind::Modules
                && (self.is_in_checkout(path) || pattern::is_in_dependencies(path))
        };
        Ok(git::classify(path)?.filter(|file| !is_download(file)))
    }

    /// Finds a protected path in what moves with a folder or a link, before or after the move.
    fn protected_in_move(
        &self,
        from: &Path,
        to: &Path,
        found: &Metadata,
    ) -> io::Result<Option<PathBuf>> {
        let enters_git = self.is_in_dot_git(to) && !(found.is_dir() && self.is_in_dot_git(from));
        if self.leads_to_protected(to) || (self.rules.has_git && enters_git) {
            return Ok(Some(to.into()));
        }
        if self.leads_to_protected(from) {
            return Ok(Some(from.into()));
        }
        for entry in walkdir::WalkDir::new(from).follow_root_links(false) {
            let old = entry?.into_path();
            let new = to.join(old.strip_prefix(from).unwrap_or(&old));
            // A checkout that moves whole stays one.
            let moves_whole = old.ancestors().any(|folder| {
                folder.starts_with(from) && folder != old && self.checkouts.contains(folder)
            });
            let scope = self.matching(&old, &old);
            if let Some(scope) =
                scope.or(self.matching(&new, if moves_whole { &old } else { &new }))
            {
                return Ok(Some(scope));
            }
            if self.rules.has_git && self.is_others_repository(&old)? {
                return Ok(Some(old));
            }
        }
        Ok(None)
    }

    /// Notes what is at `path`. Call it before an allowed change is made.
    pub(crate) fn prepare(&mut self, path: &Path, change: Change<'_>) -> io::Result<PriorState> {
        let is_new = metadata_if_exists(path)?.is_none();
        let is_folder = |source: &Path| {
            metadata_if_exists(source).map(|found| found.is_some_and(|found| found.is_dir()))
        };
        match change {
            Change::Rename { source } if is_folder(source)? => self.unwatch_all()?,
            Change::Rename { source } | Change::HardLink { source } => {
                self.unwatch(source)?;
                self.unwatch(path)?;
            }
            Change::Remove | Change::Write => self.unwatch(path)?,
            _ => {}
        }
        let holder = parent(path);
        let starts_checkout = is_new
            && git::is_dot_git(path)
            && !self
                .rules
                .roots
                .iter()
                .chain([&self.rules.working_directory])
                .any(|root| root == holder)
            && fs::read_dir(holder)?.next().is_none();
        Ok(PriorState { is_new, starts_checkout })
    }

    /// Tracks the repositories that this launch makes. Call it once the change has been made.
    pub(crate) fn record(
        &mut self,
        path: &Path,
        change: Change<'_>,
        before: PriorState,
    ) -> io::Result<()> {
        if !self.rules.has_git {
            return Ok(());
        }
        if let Change::Rename { source } = change {
            for paths in [&mut self.own, &mut self.checkouts] {
                let moved = take_below(paths, source);
                let rest = moved.iter().flat_map(|old| old.strip_prefix(source));
                paths.extend(rest.map(|rest| path.join(rest).components().collect::<PathBuf>()));
            }
        }
        if let Change::Remove = change {
            take_below(&mut self.own, path);
            take_below(&mut self.checkouts, path);
        } else if before.is_new {
            if before.starts_checkout {
                self.checkouts.insert(parent(path).to_owned());
            }
            match git::classify(path)? {
                Some(ControlFile { kind: Kind::Head, directory, .. })
                    if !git::is_dot_git(&directory) =>
                {
                    self.own.insert(directory);
                }
                Some(file) if file.kind.is_pointer() || file.kind == Kind::Modules => {
                    self.own.insert(file.path);
                }
                _ => {}
            }
        }
        let may_redirect = match change {
            Change::Symlink { .. } => true,
            Change::Rename { .. } | Change::HardLink { .. } => !path.is_file() || path.is_symlink(),
            Change::Remove => path.ends_with(git::HEAD),
            _ => false,
        };
        if may_redirect { self.recheck_pointers(false) } else { Ok(()) }
    }
}

/// What was at a path before it was changed.
#[derive(Clone, Copy)]
pub(crate) struct PriorState {
    is_new: bool,
    starts_checkout: bool,
}

/// Takes `top` out of the set, and all that is below it.
fn take_below(paths: &mut BTreeSet<PathBuf>, top: &Path) -> Vec<PathBuf> {
    let below = paths.range(top.to_owned()..).take_while(|path| path.starts_with(top));
    let below: Vec<_> = below.cloned().collect();
    for path in &below {
        paths.remove(path);
    }
    below
}
