//! Resolves a path and notes each link on the way, since a sandbox may have planted one.

use std::path::{Component, Path, PathBuf};
use std::{fs, io};

pub(crate) const MAX_LINKS: usize = 40;
pub(crate) const ABSENT: [io::ErrorKind; 2] =
    [io::ErrorKind::NotFound, io::ErrorKind::NotADirectory];

#[derive(Clone, Debug, Default)]
pub(crate) struct Resolved {
    /// This is absolute, and has no link in it.
    pub(crate) path: PathBuf,
    /// Where each link that was followed lies.
    pub(crate) links: Vec<PathBuf>,
}

impl Resolved {
    /// Resolves an absolute path that exists.
    pub(crate) fn new(path: &Path) -> io::Result<Self> {
        let mut resolved = Self::default();
        resolved.follow(path, false)?;
        Ok(resolved)
    }

    /// Resolves an absolute path whose last components may not exist yet.
    pub(crate) fn allowing_missing(path: &Path) -> io::Result<Self> {
        let mut resolved = Self::default();
        resolved.follow(path, true)?;
        Ok(resolved)
    }

    fn follow(&mut self, path: &Path, may_be_missing: bool) -> io::Result<()> {
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => drop(self.path.pop()),
                other => {
                    self.path.push(other);
                    let is_link = match fs::symlink_metadata(&self.path) {
                        Err(error) if may_be_missing && ABSENT.contains(&error.kind()) => false,
                        found => found?.is_symlink(),
                    };
                    if is_link {
                        if self.links.len() == MAX_LINKS {
                            return Err(rustix::io::Errno::LOOP.into());
                        }
                        let target = fs::read_link(&self.path)?;
                        self.links.push(self.path.clone());
                        self.path.pop();
                        self.follow(&target, may_be_missing)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Whether a link inside `folder` led out of it.
    pub(crate) fn escapes(&self, folder: &Path) -> bool {
        !self.path.starts_with(folder) && self.links.iter().any(|link| link.starts_with(folder))
    }
}
