//! Denied paths that are missing at the launch, or that the user replaces later. A mount hides only
//! the file that was there when it was made.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::namespace::Namespace;
use crate::protection::Change;

/// A program can open thousands of files a second, so the paths are rechecked only this often.
const REFRESH_INTERVAL: Duration = Duration::from_millis(2);

pub(super) struct Denials {
    paths: Vec<Denied>,
    checked: Option<Instant>,
}

struct Denied {
    path: PathBuf,
    /// The file that the path led to at the last check, which a mount now hides.
    hidden: Option<PathBuf>,
}

impl Denials {
    pub(super) fn new(paths: &[PathBuf]) -> Self {
        let paths = paths.iter().map(|path| Denied { path: path.clone(), hidden: None });
        Self { paths: paths.collect(), checked: None }
    }

    /// Hides each denied path that has appeared since the last check.
    pub(super) fn refresh(&mut self, namespace: &Namespace) -> io::Result<()> {
        if self.paths.is_empty() || self.checked.is_some_and(|at| at.elapsed() < REFRESH_INTERVAL) {
            return Ok(());
        }
        for denied in &mut self.paths {
            let found = denied.path.exists().then(|| denied.path.canonicalize().ok()).flatten();
            if let Some(path) = found.as_ref().filter(|path| namespace.shows(path)) {
                namespace.hide(path)?;
            }
            denied.hidden = found;
        }
        self.checked = Some(Instant::now());
        Ok(())
    }

    /// Whether a path, as a process wrote it, is worth looking up.
    pub(super) fn may_name(&self, written: &Path) -> bool {
        self.paths
            .iter()
            .any(|denied| written.iter().any(|part| Some(part) == denied.path.file_name()))
    }

    /// Whether `path` is inside a denied path that no mount hides.
    pub(super) fn is_uncovered(&self, path: &Path) -> bool {
        self.paths.iter().any(|denied| denied.hidden.is_none() && path.starts_with(&denied.path))
    }

    /// A link or a move on the way to a denied path would put it somewhere that is not denied.
    pub(super) fn forbids(&self, path: &Path, change: Change<'_>) -> bool {
        let is_on_the_way =
            |path: &Path| self.paths.iter().any(|denied| denied.path.starts_with(path));
        self.is_uncovered(path)
            || match change {
                Change::Symlink { .. } => is_on_the_way(path),
                Change::Rename { source } | Change::HardLink { source } => {
                    self.is_uncovered(source) || is_on_the_way(source) || is_on_the_way(path)
                }
                _ => false,
            }
    }
}
