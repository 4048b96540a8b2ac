//! What a built-in tool can tell of the paths that it is given, from inside its sandbox.

use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::StatVfsMountFlags;

use crate::resolve::Resolved;

/// Makes a path absolute and follows every link in it. Its last components need not exist.
pub fn resolve(path: &Path) -> io::Result<PathBuf> {
    Ok(Resolved::allowing_missing(&std::path::absolute(path)?)?.path)
}

/// Whether a path is missing because no grant has it. Under `mxc` it then ends in one of the empty,
/// read-only folders that lead to the grants or hide a part of one.
pub fn is_ungranted(path: &Path) -> bool {
    let Some(path) = resolve(path).ok().filter(|path| !path.exists() && !path.starts_with("/dev"))
    else {
        return false;
    };
    let Some(nearest) = path.ancestors().find(|folder| folder.exists()) else { return false };
    rustix::fs::statfs(nearest).is_ok_and(|stat| stat.f_type == libc::TMPFS_MAGIC)
        && rustix::fs::statvfs(nearest)
            .is_ok_and(|stat| stat.f_flag.contains(StatVfsMountFlags::RDONLY))
}
