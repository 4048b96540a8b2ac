//! What every contained process gets, because ordinary programs need it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::grant::Grant;

const READABLE: &[&str] = &[
    "/bin",
    "/lib",
    "/lib32",
    "/lib64",
    "/sbin",
    "/usr",
    "/dev/random",
    "/dev/urandom",
    "/etc/alpine-release",
    "/etc/debian_version",
    "/etc/gai.conf",
    "/etc/gitconfig",
    "/etc/group",
    "/etc/host.conf",
    "/etc/hosts",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/mime.types",
    "/etc/nsswitch.conf",
    "/etc/os-release",
    "/etc/passwd",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/etc/pki/tls/openssl.cnf",
    "/etc/protocols",
    "/etc/redhat-release",
    "/etc/resolv.conf",
    "/etc/services",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
    "/etc/terminfo",
    "/etc/timezone",
    "/proc/cpuinfo",
    "/proc/meminfo",
    "/sys/devices/system/cpu",
];

const WRITABLE: &[&str] = &["/dev/full", "/dev/null", "/dev/zero"];

/// Those that this host has.
pub(crate) fn grants() -> impl Iterator<Item = Grant> {
    let present = |paths: &'static [&str]| paths.iter().flat_map(fs::canonicalize);
    present(READABLE).map(Grant::read).chain(present(WRITABLE).map(Grant::write))
}

/// All of `/etc` that any user of the machine may read, since toolchains keep settings there.
pub(crate) fn public_settings() -> impl Iterator<Item = Grant> {
    let mut found = Vec::new();
    add_public("/etc".into(), &mut found);
    found.into_iter().map(Grant::read)
}

/// Adds the fewest paths that cover what is public at or below `path`, and says whether all of it is.
fn add_public(path: PathBuf, found: &mut Vec<PathBuf>) -> bool {
    let Ok(metadata) = path.symlink_metadata() else { return true };
    if metadata.is_symlink() {
        return true;
    }
    let needed = if metadata.is_dir() { 0o005 } else { 0o004 };
    if metadata.mode() & needed != needed || path.to_str().is_none() {
        return false;
    }
    let (before, mut is_all_public) = (found.len(), true);
    if metadata.is_dir() {
        let Ok(entries) = path.read_dir() else { return false };
        for entry in entries {
            is_all_public &= entry.is_ok_and(|it| {
                it.file_type().is_ok_and(|kind| kind.is_symlink()) || add_public(it.path(), found)
            });
        }
    }
    // A private file may yet appear in `/etc` itself.
    if is_all_public && path != Path::new("/etc") {
        found.truncate(before);
        found.push(path);
    }
    is_all_public
}

pub(crate) fn is_listed(path: &Path) -> bool {
    READABLE.iter().chain(WRITABLE).any(|listed| path == *listed)
}
