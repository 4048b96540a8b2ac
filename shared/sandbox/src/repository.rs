//! The git repository that a working directory is in. A sandbox may have written any file on the
//! way, so a pointer is followed only if its target points back.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::git_config::Config;

const MAX_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Repository {
    pub work_tree: PathBuf,
    /// For a linked work tree, this is the main work tree's git directory.
    pub git_directory: PathBuf,
}

/// Only a regular file is opened, since a pipe would wait for ever.
fn text(file: &Path) -> Option<String> {
    file.symlink_metadata().ok().filter(|found| found.is_file())?;
    std::io::read_to_string(File::open(file).ok()?.take(MAX_BYTES)).ok()
}

impl Repository {
    /// `directory` has no link in it. As git does, this ignores a repository of another user's.
    pub(crate) fn around(directory: &Path) -> Option<Self> {
        let owner = directory.metadata().ok()?.uid();
        let (work_tree, found) = directory.ancestors().find_map(|folder| {
            let found = folder.join(".git").symlink_metadata().ok()?;
            (!found.is_dir() || folder.join(".git/HEAD").exists()).then_some((folder, found))
        })?;
        let git_directory =
            if found.is_dir() { work_tree.join(".git") } else { follow(work_tree)? };
        let is_own = [owner, rustix::process::geteuid().as_raw()].contains(&found.uid());
        is_own.then(|| Self { work_tree: work_tree.into(), git_directory })
    }
}

fn follow(work_tree: &Path) -> Option<PathBuf> {
    let pointer = work_tree.join(".git");
    let target = work_tree.join(text(&pointer)?.strip_prefix("gitdir: ")?.trim_end());
    let target = target.canonicalize().ok().filter(|folder| folder.join("HEAD").is_file())?;
    let named = |file| target.join(text(&target.join(file))?.trim_end()).canonicalize().ok();
    if target.join("commondir").exists() {
        // Only the repository's own folder can vouch for a work tree.
        let common = named("commondir")
            .filter(|common| target.parent() == Some(&common.join("worktrees")))?;
        let is_vouched = named("gitdir")? == pointer && common.join("HEAD").is_file();
        return (is_vouched && !target.starts_with(work_tree)).then_some(common);
    }
    let config = Config::parse(text(&target.join("config"))?.as_bytes());
    let back = target.join(config.values("core", "worktree").last()?).canonicalize().ok()?;
    (back == work_tree).then_some(target)
}
