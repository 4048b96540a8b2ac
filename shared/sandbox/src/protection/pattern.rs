//! One entry of `protected-paths`, resolved. Case is ignored, as some file systems ignore it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// Packages ship their authors' settings, and nobody opens these folders as a project.
const DEPENDENCIES: [&str; 3] = ["node_modules", "site-packages", "vendor"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Pattern {
    pub(crate) base: PathBuf,
    /// A relative path that is protected at any depth below `base`. If it is `None`, `base` itself
    /// is protected.
    pub(crate) name: Option<PathBuf>,
}

fn is_dependencies(part: &OsStr) -> bool {
    DEPENDENCIES.iter().any(|name| part == *name)
}

pub(super) fn is_in_dependencies(path: &Path) -> bool {
    path.iter().any(is_dependencies)
}

/// Strips the prefix `start` from `path`, ignoring case.
fn strip_prefix<'a>(path: &'a Path, start: &Path) -> Option<&'a Path> {
    let mut parts = path.iter();
    let is_same =
        |wanted: &OsStr| parts.next().is_some_and(|part| part.eq_ignore_ascii_case(wanted));
    start.iter().all(is_same).then_some(parts.as_path())
}

/// Strips the trailing components `rest` from `path`.
fn strip_suffix<'a>(path: &'a Path, rest: &Path) -> &'a Path {
    path.ancestors().nth(rest.iter().count()).unwrap_or(path)
}

impl Pattern {
    pub(crate) fn fixed(base: PathBuf) -> Self {
        Self { base, name: None }
    }

    pub(super) fn shallowest_match(&self) -> PathBuf {
        self.name.as_ref().map_or_else(|| self.base.clone(), |name| self.base.join(name))
    }

    pub(super) fn is_fixed(&self) -> bool {
        self.name.is_none()
    }

    /// Yields each suffix of `path` at which the name could start.
    fn starts<'a>(&self, path: &'a Path) -> impl Iterator<Item = &'a Path> {
        std::iter::successors(path.strip_prefix(&self.base).ok(), |rest| {
            let mut parts = rest.iter();
            parts.next().filter(|first| !is_dependencies(first)).map(|_| parts.as_path())
        })
    }

    /// Returns the protected path that `path` is, or is in.
    pub(super) fn scope(&self, path: &Path) -> Option<PathBuf> {
        let rest = match &self.name {
            None => strip_prefix(path, &self.base),
            Some(name) => self.starts(path).find_map(|start| strip_prefix(start, name)),
        };
        rest.map(|rest| strip_suffix(path, rest).into())
    }

    /// Whether `path` is one of the folders that the pattern names on the way to what it protects.
    pub(super) fn passes(&self, path: &Path) -> bool {
        let starts_name = |name: &PathBuf| {
            let mut starts = self.starts(path).filter(|start| !start.as_os_str().is_empty());
            starts.any(|start| strip_prefix(name, start).is_some())
        };
        strip_prefix(&self.base, path).is_some() || self.name.as_ref().is_some_and(starts_name)
    }
}

impl std::fmt::Display for Pattern {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}", self.base.display())?;
        self.name.as_ref().map_or(Ok(()), |name| write!(out, "/**/{}", name.display()))
    }
}
