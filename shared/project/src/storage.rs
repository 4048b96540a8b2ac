//! Where one user's projects, checkpoints and copies are kept, below a node's home.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{SHA256, digest};

use crate::store::Store;
use crate::{Failure, Result};

const KEY_BYTES: usize = 16;
/// The name of a session's store ends so if the session works in a copy.
const COPY_SUFFIX: &str = "-copy";

#[derive(Clone)]
pub struct Storage {
    /// It has no link in it.
    pub home: PathBuf,
    pub user: String,
}

/// Names a project's folder in a way that does not give its path away.
pub fn project_key(machine_id: &str, top: &Path) -> String {
    let named = [machine_id.as_bytes(), top.as_os_str().as_bytes()].concat();
    hex::encode(&digest(&SHA256, &named).as_ref()[..KEY_BYTES])
}

/// Adds up what can be read below `path`, following no link.
pub fn disk_usage(path: &Path) -> u64 {
    let entries = walkdir::WalkDir::new(path).follow_root_links(false).into_iter().flatten();
    entries.flat_map(|entry| entry.metadata()).map(|found| found.blocks() * 512).sum()
}

impl Storage {
    /// It has a store for each project, which is a cache that the project's sessions share.
    pub fn projects(&self) -> PathBuf {
        self.home.join("projects").join(&self.user)
    }

    /// It has a folder for each session, with a store for each project that the session has worked in.
    pub fn checkpoints(&self) -> PathBuf {
        self.home.join("checkpoints").join(&self.user)
    }

    /// It has the folder that is kept for each session, which may be a working copy.
    pub fn workspaces(&self) -> PathBuf {
        self.home.join("workspaces").join(&self.user)
    }

    pub fn used_bytes(&self) -> u64 {
        [self.projects(), self.checkpoints(), self.workspaces()]
            .iter()
            .map(|path| disk_usage(path))
            .sum()
    }

    fn store_names(&self, session: &str) -> impl Iterator<Item = String> {
        let entries = self.checkpoints().join(session).read_dir().into_iter().flatten().flatten();
        entries.map(|entry| entry.file_name().to_string_lossy().into())
    }

    /// The keys of the projects whose stores a session's checkpoints need.
    pub fn projects_of(&self, session: &str) -> Vec<String> {
        self.store_names(session).map(|name| name.trim_end_matches(COPY_SUFFIX).into()).collect()
    }

    pub fn has_copy(&self, session: &str) -> bool {
        self.store_names(session).any(|name| name.ends_with(COPY_SUFFIX))
    }

    pub(crate) fn project_store(&self, key: &str) -> Result<Store> {
        if key.len() != 2 * KEY_BYTES || !key.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            return Err(Failure::malformed("a `project` that is not 32 hexadecimal digits"));
        }
        Store::open(self.projects().join(key), None)
    }

    /// `key` must have opened a [`Storage::project_store`].
    pub(crate) fn session_store(&self, session: &str, key: &str, is_copy: bool) -> Result<Store> {
        let name = format!("{key}{}", if is_copy { COPY_SUFFIX } else { "" });
        // A relative path lets the home be moved.
        let shared = format!("../../../../../projects/{}/{key}/objects", self.user);
        Store::open(self.checkpoints().join(session).join(name), Some(&shared))
    }
}
