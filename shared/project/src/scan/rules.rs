//! What decides whether a path is ignored: a repository's rules and index, and the user's globs.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use globset::{GlobBuilder, GlobSet};
use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use outrigger_wire::Code;

use super::{Coverage, Reason, Scope};
use crate::folder::Folder;
use crate::git::{Git, Running, records};
use crate::object::join;
use crate::{Failure, Result};

/// A repository, or the top of a project that is none.
pub(super) struct Repository {
    path: Vec<u8>,
    git_directory: Option<(PathBuf, Folder)>,
    /// Each with the length of its folder's path. A later one outranks an earlier one.
    rules: Vec<(usize, Gitignore)>,
    /// The paths in its index, sorted. They are read once one is ignored.
    tracked: Option<Result<Vec<Vec<u8>>>>,
}

fn below(path: &[u8], folder_length: usize) -> &[u8] {
    &path[folder_length + usize::from(folder_length > 0)..]
}

/// Returns the git directory of a folder, if it is one that may be read.
fn git_directory(folder: &Folder, path: &[u8], scope: &Scope) -> Option<PathBuf> {
    let mut directory = scope.top.join(OsStr::from_bytes(path));
    let pointer = folder.text(b".git");
    let named = pointer.as_ref().map_or(Some(".git"), |text| text.strip_prefix("gitdir: "))?;
    for part in Path::new(named.trim_end()).components() {
        match part {
            Component::ParentDir => drop(directory.pop()),
            Component::CurDir => {}
            other => directory.push(other),
        }
    }
    let mut allowed = scope.git_directory.iter().chain([&scope.top]);
    let is_hidden = |hidden: &PathBuf| directory.starts_with(hidden);
    let may_read =
        allowed.any(|top| directory.starts_with(top)) && !scope.hidden.iter().any(is_hidden);
    may_read.then_some(directory)
}

impl Repository {
    pub(super) fn open(folder: &Folder, path: &[u8], scope: &Scope, coverage: Coverage) -> Self {
        let opened = git_directory(folder, path, scope)
            .and_then(|directory| Some((directory.clone(), Folder::open(&directory).ok()?)))
            .filter(|(_, opened)| opened.file(b"HEAD").is_ok());
        let mut repository =
            Self { path: path.into(), git_directory: opened, rules: Vec::new(), tracked: None };
        if coverage == Coverage::UsersProject {
            repository.rules.push((path.len(), GitignoreBuilder::new(".").build_global().0));
        }
        let shared = scope.git_directory.as_ref().filter(|_| path.is_empty());
        let shared = shared.and_then(|directory| Folder::open(directory).ok());
        let own = repository.git_directory.as_ref().map(|(_, opened)| opened);
        if let Some(text) = shared.as_ref().or(own).and_then(|git| git.text(b"info/exclude")) {
            repository.push_rules(path, &text);
        }
        repository
    }

    pub(super) fn location(&self) -> Option<(Vec<u8>, PathBuf)> {
        self.git_directory.as_ref().map(|(directory, _)| (self.path.clone(), directory.clone()))
    }

    /// Like git, this passes over a line that is no pattern.
    pub(super) fn push_rules(&mut self, folder: &[u8], text: &str) {
        let mut rules = GitignoreBuilder::new(".");
        for line in text.trim_start_matches('\u{feff}').lines() {
            drop(rules.add_line(None, line));
        }
        self.rules.push((folder.len(), rules.build().unwrap_or_else(|_| Gitignore::empty())));
    }

    pub(super) fn pop_rules(&mut self) {
        self.rules.pop();
    }

    pub(super) fn ignores(&self, path: &[u8], is_folder: bool) -> bool {
        let verdict = self.rules.iter().rev().find_map(|(length, rules)| {
            match rules.matched(OsStr::from_bytes(below(path, *length)), is_folder) {
                Match::None => None,
                found => Some(found.is_ignore()),
            }
        });
        verdict == Some(true)
    }

    fn tracked(&mut self, git: &Git) -> &[Vec<u8>] {
        let read = || {
            let directory = self.git_directory.as_ref();
            let Some(index) = directory.and_then(|(_, opened)| opened.file(b"index").ok()) else {
                return Ok(Vec::new());
            };
            let mut command = git.command(&["ls-files", "-z", "--sparse"])?;
            command.env("GIT_INDEX_FILE", "/proc/self/fd/0");
            let listed = Running::start(command, index.into())?.output()?;
            Ok(records(&listed, 0).map(Into::into).collect())
        };
        self.tracked.get_or_insert_with(read).as_deref().unwrap_or_default()
    }

    pub(super) fn tracks(&mut self, path: &[u8], git: &Git) -> bool {
        let path = below(path, self.path.len());
        self.tracked(git).binary_search_by(|tracked| tracked[..].cmp(path)).is_ok()
    }

    pub(super) fn tracks_below(&mut self, folder: &[u8], git: &Git) -> bool {
        let start = [below(folder, self.path.len()), b"/"].concat();
        let tracked = self.tracked(git);
        let next = tracked.get(tracked.partition_point(|path| *path < start));
        next.is_some_and(|path| path.starts_with(&start))
    }

    /// Without its index, a tracked file that a rule ignores is taken to be ignored.
    pub(super) fn unreadable_index(&self) -> Option<(Vec<u8>, Reason)> {
        let has_failed = matches!(self.tracked, Some(Err(_)));
        has_failed.then(|| (join(&self.path, b".git/index"), Reason::Unreadable))
    }
}

/// The globs of `--include`. As in a shell, only `**` crosses a `/`.
pub(super) struct Included {
    globs: GlobSet,
    patterns: Vec<String>,
}

impl Included {
    pub(super) fn new(patterns: &[String]) -> Result<Self> {
        let globs =
            patterns.iter().map(|glob| GlobBuilder::new(glob).literal_separator(true).build());
        let globs =
            globs.collect::<Result<Vec<_>, _>>().and_then(GlobSet::new).map_err(|error| {
                Failure::new(Code::InvalidRequest, "An `--include` is not a glob.")
                    .noting(error.to_string())
            })?;
        Ok(Self { globs, patterns: patterns.into() })
    }

    pub(super) fn matches(&self, path: &[u8]) -> bool {
        !self.patterns.is_empty() && self.globs.is_match(OsStr::from_bytes(path))
    }

    /// A wrong "yes" costs only the time to read the folder.
    pub(super) fn may_match_below(&self, folder: &[u8]) -> bool {
        let folder = [folder, b"/"].concat();
        self.patterns.iter().any(|pattern| {
            let fixed =
                pattern.split(['*', '?', '[', '{', '\\']).next().unwrap_or_default().as_bytes();
            let may_descend = pattern[fixed.len()..].contains('/') || pattern.contains("**");
            fixed.starts_with(&folder) || (may_descend && folder.starts_with(fixed))
        })
    }
}
