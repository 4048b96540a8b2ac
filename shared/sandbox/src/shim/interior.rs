//! The shim's work inside an `mxc` sandbox, before it confines the program.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::{fs, io};

use rustix::fs::{AtFlags, StatVfsMountFlags, StatxAttributes, StatxFlags};
use rustix::mount::MountFlags;

use crate::backend::is_root;
use crate::backend::mounts::Interior;
use crate::grant;

/// These are the host's own, and root could change their modes there.
const SHARED: [&str; 7] =
    ["/dev/full", "/dev/null", "/dev/random", "/dev/tty", "/dev/urandom", "/dev/zero", "/proc"];

pub(super) fn furnish(interior: &Interior, cwd: &Path) -> io::Result<()> {
    for (path, identity) in &interior.mounts {
        check(path, *identity)?;
    }
    for (link, target) in &interior.links {
        if link.symlink_metadata().is_err() {
            link.parent().map(fs::create_dir_all).transpose()?;
            symlink(target, link)?;
        }
    }
    // A working directory need not be granted.
    fs::create_dir_all(cwd)?;
    if is_root() {
        SHARED.iter().try_for_each(|path| seal(path))?;
    }
    Ok(())
}

/// Bubblewrap follows links, and another sandbox may have swapped one in since the plan was made.
fn check(path: &Path, identity: Option<(u64, u64)>) -> io::Result<()> {
    let file = grant::open(path)?;
    let found = rustix::fs::fstat(&file)?;
    let details = rustix::fs::statx(&file, "", AtFlags::EMPTY_PATH, StatxFlags::empty())?;
    let is_same = identity.is_none_or(|identity| identity == (found.st_dev, found.st_ino));
    match is_same && details.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) {
        true => Ok(()),
        false => Err(io::Error::other(format!("{} changed during the launch", path.display()))),
    }
}

/// A device can still be written on a read-only mount.
fn seal(path: &str) -> io::Result<()> {
    let mut flags = MountFlags::BIND | MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NOEXEC;
    let had = rustix::fs::statvfs(path)?.f_flag;
    flags.set(MountFlags::NODEV, had.contains(StatVfsMountFlags::NODEV));
    rustix::mount::mount_remount(path, flags, "")
        .map_err(|error| io::Error::other(format!("sealing {path}: {error}")))
}
