//! Lists the files of a project as git would: those that are tracked, or not ignored.

mod rules;

use std::collections::HashSet;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use outrigger_wire::Code;
use rustix::fs::{Stat, fstat};

use self::rules::{Included, Repository};
use crate::folder::{Folder, Status, is_absent};
use crate::git::Git;
use crate::object::{is_within, join};
use crate::private::{PrivatePaths, is_private};
use crate::{Failure, Result};

/// The folder in which a checkout prepares its files.
pub(crate) const STAGING: &str = ".outrigger-staging";
const MAX_FILES: usize = 1_000_000;
const MAX_DEPTH: usize = 128;

/// The part of a folder that snapshots cover.
#[derive(Clone, Default)]
pub struct Scope {
    /// The top of the project. It has no link in it.
    pub top: PathBuf,
    /// The working directory, relative to `top`. It is covered even if it is ignored.
    pub subfolder: PathBuf,
    /// Nothing outside `subfolder` is covered.
    pub is_subfolder_only: bool,
    /// A git directory outside `top`, into which a `.git` file may point.
    pub git_directory: Option<PathBuf>,
    /// Absolute paths that are neither read nor named.
    pub hidden: Vec<PathBuf>,
    /// Globs of ignored files that are covered too.
    pub include: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Coverage {
    /// A folder of the user's, to which the user's global ignore file applies.
    UsersProject,
    Copy,
    /// Ignored files, git directories and empty folders too.
    Everything,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reason {
    Ignored,
    TooLarge,
    Unreadable,
}

#[derive(Default)]
pub(crate) struct Listing {
    pub(crate) files: Vec<(Vec<u8>, Status)>,
    pub(crate) empty_folders: Vec<Vec<u8>>,
    pub(crate) skipped: Vec<(Vec<u8>, Reason)>,
    pub(crate) private: PrivatePaths,
    /// The folder of each repository, and its git directory.
    pub(crate) repositories: Vec<(Vec<u8>, PathBuf)>,
}

struct Scanner<'a> {
    scope: &'a Scope,
    coverage: Coverage,
    git: &'a Git,
    included: Included,
    hidden: HashSet<Vec<u8>>,
    /// The repositories around the folder that is being read, the innermost last.
    repositories: Vec<Repository>,
    listing: Listing,
}

/// How a folder came to be read.
#[derive(Clone, Copy, PartialEq)]
enum Entered {
    Normally,
    /// It is ignored, but has tracked or included files in it.
    Ignored,
    Included,
}

impl Scope {
    pub(crate) fn subfolder(&self) -> &[u8] {
        self.subfolder.as_os_str().as_bytes()
    }

    pub(crate) fn hidden_paths(&self) -> HashSet<Vec<u8>> {
        let inside = self.hidden.iter().flat_map(|path| path.strip_prefix(&self.top));
        inside.map(|path| path.as_os_str().as_bytes().into()).collect()
    }

    /// Refuses a glob that cannot be used.
    pub(crate) fn check(&self) -> Result<()> {
        Included::new(&self.include).map(drop)
    }
}

/// Whether a name means a git directory, also on a file system that ignores case or has short names.
pub(crate) fn is_dot_git(name: &[u8]) -> bool {
    let end = name.iter().rposition(|byte| !b". ".contains(byte)).map_or(0, |last| last + 1);
    [&b".git"[..], b"git~1"].iter().any(|git| name[..end].eq_ignore_ascii_case(git))
}

/// `git` is any private repository, which is used only to read the project's indexes.
pub(crate) fn scan(top: &Folder, scope: &Scope, coverage: Coverage, git: &Git) -> Result<Listing> {
    let mut scanner = Scanner {
        scope,
        coverage,
        git,
        included: Included::new(&scope.include)?,
        hidden: scope.hidden_paths(),
        repositories: Vec::new(),
        listing: Listing::default(),
    };
    let entered =
        if coverage == Coverage::Everything { Entered::Included } else { Entered::Normally };
    scanner.read_folder(top, b"", top.entries()?, entered)?;
    // A copy is private at its top only if the node's umask makes everything so.
    if coverage != Coverage::UsersProject && is_private(&fstat(top)?) {
        scanner.listing.private = PrivatePaths::default();
    }
    Ok(scanner.listing)
}

impl Scanner<'_> {
    fn read_folder(
        &mut self,
        folder: &Folder,
        path: &[u8],
        entries: Vec<(Vec<u8>, bool)>,
        entered: Entered,
    ) -> Result<()> {
        let is_everything = self.coverage == Coverage::Everything;
        let has = |wanted: &[u8]| !is_everything && entries.iter().any(|(name, _)| name == wanted);
        let is_repository = has(b".git") || path.is_empty();
        if is_repository {
            let repository = Repository::open(folder, path, self.scope, self.coverage);
            self.listing.repositories.extend(repository.location());
            self.repositories.push(repository);
        }
        let ignore_file = has(b".gitignore").then(|| folder.text(b".gitignore")).flatten();
        if let Some((text, repository)) = ignore_file.as_ref().zip(self.repositories.last_mut()) {
            repository.push_rules(path, text);
        }
        if entries.is_empty() && is_everything && !path.is_empty() {
            self.listing.empty_folders.push(path.into());
        }
        for (name, is_folder) in entries {
            let is_own = is_dot_git(&name) || name == STAGING.as_bytes();
            let path = join(path, &name);
            if is_own && !is_everything {
                continue;
            }
            let Some(entered) = self.admit(&path, is_folder, entered) else { continue };
            if is_folder {
                self.enter(folder.folder(&name), path, entered)?;
            } else {
                self.add_file(folder.stat(&name), path)?;
            }
        }
        if let Some(repository) = self.repositories.last_mut().filter(|_| ignore_file.is_some()) {
            repository.pop_rules();
        }
        if is_repository && let Some(repository) = self.repositories.pop() {
            self.listing.skipped.extend(repository.unreadable_index());
        }
        Ok(())
    }

    /// Decides whether to read a file or a folder, and records it if it is ignored.
    fn admit(&mut self, path: &[u8], is_folder: bool, above: Entered) -> Option<Entered> {
        let subfolder = self.scope.subfolder();
        let leads_to_subfolder = is_folder && is_within(subfolder, path);
        let is_outside = self.scope.is_subfolder_only && !is_within(path, subfolder);
        if (is_outside && !leads_to_subfolder) || self.hidden.contains(path) {
            return None;
        }
        let repository = self.repositories.last_mut()?;
        if above == Entered::Included {
            return Some(Entered::Included);
        }
        if self.included.matches(path) {
            return Some(Entered::Included);
        }
        if path == subfolder || (above == Entered::Normally && !repository.ignores(path, is_folder))
        {
            return Some(Entered::Normally);
        }
        if repository.tracks(path, self.git) {
            return Some(Entered::Normally);
        }
        let holds_more = is_folder
            && (leads_to_subfolder
                || repository.tracks_below(path, self.git)
                || self.included.may_match_below(path));
        if !holds_more {
            self.listing.skipped.push((path.into(), Reason::Ignored));
        }
        holds_more.then_some(Entered::Ignored)
    }

    fn enter(&mut self, opened: io::Result<Folder>, path: Vec<u8>, entered: Entered) -> Result<()> {
        let is_too_deep = path.iter().filter(|byte| **byte == b'/').count() >= MAX_DEPTH;
        let (files, skipped) = (self.listing.files.len(), self.listing.skipped.len());
        match opened.and_then(|folder| Ok((folder.entries()?, fstat(&folder)?, folder))) {
            Ok((entries, stat, folder)) if !is_too_deep => {
                self.note_if_private(&stat, &path);
                self.read_folder(&folder, &path, entries, entered)?
            }
            Err(error) if is_absent(&error) => {}
            _ => self.listing.skipped.push((path.clone(), Reason::Unreadable)),
        }
        if entered == Entered::Ignored
            && self.listing.files.len() == files
            && self.listing.skipped.len() > skipped + 1
        {
            self.listing.skipped.truncate(skipped);
            self.listing.skipped.push((path, Reason::Ignored));
        }
        Ok(())
    }

    fn note_if_private(&mut self, stat: &Stat, path: &[u8]) {
        if is_private(stat) && !self.listing.private.covers(path) {
            self.listing.private.0.insert(path.into());
        }
    }

    fn add_file(&mut self, stat: io::Result<Stat>, path: Vec<u8>) -> Result<()> {
        match stat {
            Ok(stat) => {
                self.note_if_private(&stat, &path);
                self.listing.files.extend(Status::of(&stat).map(|status| (path, status)));
            }
            Err(error) if is_absent(&error) => {}
            Err(_) => self.listing.skipped.push((path, Reason::Unreadable)),
        }
        if self.listing.files.len() > MAX_FILES {
            return Err(Failure::new(Code::LimitExceeded, "The project has over 1,000,000 files."));
        }
        Ok(())
    }
}
