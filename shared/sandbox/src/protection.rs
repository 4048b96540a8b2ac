//! Judging changes to a project's files against `protected-paths`. It reads the host's disk, and
//! changes nothing but files that it is asked to seal.
//!
//! Every path here is absolute and has no link in it but, perhaps, its last part.

mod git;
mod git_config;
mod indirect;
mod pattern;
mod probation;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use self::git::{ControlFile, Kind};
pub(crate) use self::git_config::Config;
use self::indirect::Indirect;
pub(crate) use self::pattern::Pattern;
use self::probation::Probation;
pub(crate) use self::probation::replace;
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
    /// Gets the files that had to be taken out of the project.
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
    /// Set if the change needs a person's approval.
    pub(crate) concern: Option<Concern>,
    /// For a rename: what was judged. It is written as a new file, since the process may still be
    /// able to write to the source.
    pub(crate) content: Option<Vec<u8>>,
    /// The new file may stay only if what the process writes to it is inert.
    pub(crate) is_on_probation: bool,
}

/// Why a change needs an approval.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Concern {
    pub(crate) path: PathBuf,
    /// The protected file or folder that holds it.
    pub(crate) scope: PathBuf,
    pub(crate) details: String,
}

pub(crate) struct Protection {
    rules: Rules,
    indirect: Indirect,
    /// The git directories and pointers that this launch has made, and so may remove.
    own: BTreeSet<PathBuf>,
    /// The folders that were empty until this launch made them work trees. What is checked out there
    /// is a download like any other, so only git's own files are protected in them.
    checkouts: BTreeSet<PathBuf>,
    probation: Probation,
}

/// `None` if nothing is there. Any other error must refuse the change, since a process can cause it.
pub(crate) fn look(path: &Path) -> io::Result<Option<Metadata>> {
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
        let concern = Concern { path: path.into(), scope: scope.into(), details: String::new() };
        Self { concern: Some(concern), ..Self::default() }
    }
}

impl Rules {
    pub(crate) fn is_empty(&self) -> bool {
        self.roots.is_empty() || (self.patterns.is_empty() && !self.has_git)
    }

    pub(crate) fn covers(&self, path: &Path) -> bool {
        self.roots.iter().any(|root| path.starts_with(root))
    }

    /// A path as it may leave the machine.
    pub(crate) fn name(&self, path: &Path) -> String {
        let git = self.repository.as_ref().map(|it| &it.git_directory);
        let in_git = git.and_then(|git| Some(Path::new(".git").join(path.strip_prefix(git).ok()?)));
        let inside = path.strip_prefix(&self.working_directory).ok().map(Path::to_owned);
        let last = || Path::new("…").join(path.file_name().unwrap_or_default());
        let name: PathBuf = inside.or(in_git).unwrap_or_else(last).components().collect();
        if name.as_os_str().is_empty() { ".".into() } else { name.display().to_string() }
    }
}

impl Protection {
    pub(crate) fn new(rules: Rules) -> Self {
        let (indirect, own, checkouts, probation) = Default::default();
        Self { rules, indirect, own, checkouts, probation }
    }

    pub(crate) fn rules(&self) -> &Rules {
        &self.rules
    }

    pub(crate) fn judge(&mut self, path: &Path, change: Change<'_>) -> io::Result<Verdict> {
        self.indirect.refresh(&self.rules);
        if let Change::Metadata { mode: Some(mode) } = change
            && let Some(found) = look(path)?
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
            let verdict = self.judge_one(source, leaving)?;
            if verdict.concern.is_some() {
                return Ok(verdict);
            }
            if let Some(found) = look(source)?.filter(|found| !found.is_file())
                && let Some(scope) = self.carried_along(source, path, &found)?
            {
                return Ok(Verdict::ask(&scope, &scope));
            }
        }
        self.judge_one(path, change)
    }

    fn judge_one(&self, path: &Path, change: Change<'_>) -> io::Result<Verdict> {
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
            Some(file) => self.judge_control_file(&file, change),
            None => Ok(Verdict::default()),
        }
    }

    /// The protected path that `path` is, or is in. `origin` is where it lies before any move.
    fn matching(&self, path: &Path, origin: &Path) -> Option<PathBuf> {
        let is_download = self.is_in_checkout(origin);
        let patterns = self.rules.patterns.iter().chain(self.indirect.patterns());
        patterns.filter(|it| !is_download || it.is_fixed()).find_map(|it| it.scope(path))
    }

    /// Whether a folder or a link here would decide what a protected path means.
    fn leads_to_protected(&self, path: &Path) -> bool {
        self.rules.patterns.iter().chain(self.indirect.patterns()).any(|it| it.passes(path))
    }

    fn is_in_checkout(&self, path: &Path) -> bool {
        path.ancestors().skip(1).any(|folder| self.checkouts.contains(folder))
    }

    fn is_in_dot_git(&self, path: &Path) -> bool {
        parent(path).ancestors().any(|it| git::is_dot_git(it) && self.rules.covers(it))
    }

    fn control_file(&self, path: &Path) -> io::Result<Option<ControlFile>> {
        if !self.rules.has_git {
            return Ok(None);
        }
        let is_download = |it: &ControlFile| {
            it.kind == Kind::Modules
                && (self.is_in_checkout(path) || pattern::is_in_dependencies(path))
        };
        Ok(git::classify(path)?.filter(|it| !is_download(it)))
    }

    /// What is protected among all that moves with a folder or a link, before or after the move.
    fn carried_along(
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
            let moves_whole = old
                .ancestors()
                .any(|it| it.starts_with(from) && it != old && self.checkouts.contains(it));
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

    /// Call it before a change that was allowed is made.
    pub(crate) fn prepare(&mut self, path: &Path, change: Change<'_>) -> io::Result<Prepared> {
        let is_new = look(path)?.is_none();
        let is_folder = |source: &Path| look(source).map(|it| it.is_some_and(|it| it.is_dir()));
        match change {
            Change::Rename { source } if is_folder(source)? => self.end_probation()?,
            Change::Rename { source } | Change::HardLink { source } => {
                self.release(source)?;
                self.release(path)?;
            }
            Change::Remove | Change::Write => self.release(path)?,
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
                .any(|it| it == holder)
            && fs::read_dir(holder)?.next().is_none();
        Ok(Prepared { is_new, starts_checkout })
    }

    /// Call it once the change has been made.
    pub(crate) fn record(
        &mut self,
        path: &Path,
        change: Change<'_>,
        before: Prepared,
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
            self.checkouts.extend(before.starts_checkout.then(|| parent(path).to_owned()));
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
pub(crate) struct Prepared {
    is_new: bool,
    starts_checkout: bool,
}

/// Takes `top` out of the set, and all that is below it.
fn take_below(paths: &mut BTreeSet<PathBuf>, top: &Path) -> Vec<PathBuf> {
    let below = paths.range(top.to_owned()..).take_while(|it| it.starts_with(top));
    let below: Vec<_> = below.cloned().collect();
    for path in &below {
        paths.remove(path);
    }
    below
}
