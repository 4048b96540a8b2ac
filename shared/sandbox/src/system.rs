//! The system's own files and programs, which every contained process gets.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::grant::Grant;

/// Where `bwrap` and `git` are looked for. A sandbox may be able to write in the host's `PATH`.
pub(crate) const SEARCH_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/run/current-system/sw/bin";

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

/// Grants the listed paths that this host has.
pub(crate) fn grants() -> impl Iterator<Item = Grant> {
    let present = |paths: &'static [&str]| paths.iter().flat_map(fs::canonicalize);
    present(READABLE).map(Grant::read).chain(present(WRITABLE).map(Grant::write))
}

/// Grants all of `/etc` that any user may read, since toolchains keep settings there.
pub(crate) fn public_settings() -> impl Iterator<Item = Grant> {
    let mut found = Vec::new();
    add_public("/etc".into(), &mut found);
    found.into_iter().map(Grant::read)
}

/// Adds the fewest paths that cover what is public at or below `path`. Returns whether all is.
fn add_public(path: PathBuf, found: &mut Vec<PathBuf>) -> bool {
    let Ok(metadata) = path.symlink_metadata() else { return true };
    if metadata.is_symlink() {
        return true;
    }
    let needed = if metadata.is_dir() { 0o005 } else { 0o004 };
    if metadata.mode() & needed != needed || path.to_str().is_none() {
        return false;
    }
    let before = found.len();
    let mut is_all_public = true;
    if metadata.is_dir() {
        let Ok(entries) = path.read_dir() else { return false };
        for entry in entries {
            is_all_public &= entry.is_ok_and(|entry| {
                entry.file_type().is_ok_and(|kind| kind.is_symlink())
                    || add_public(entry.path(), found)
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

/// Converts the return value of a C call, which is -1 on failure.
pub(crate) fn os_result<T: PartialEq + From<i8>>(value: T) -> io::Result<T> {
    if value == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(value) }
}

pub(crate) fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Whether bubblewrap puts its own in place of this path.
pub(crate) fn is_virtual(path: &Path) -> bool {
    path.starts_with("/dev") || path.starts_with("/proc")
}

/// Whether the kernel makes this file, so that no image has it.
pub(crate) fn is_kernels(path: &Path) -> bool {
    is_virtual(path) || path.starts_with("/sys")
}
