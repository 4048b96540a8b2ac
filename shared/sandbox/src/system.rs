//! What every contained process gets, because ordinary programs need it.

use std::fs;
use std::path::Path;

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
    "/etc/resolv.conf",
    "/etc/services",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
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

pub(crate) fn is_listed(path: &Path) -> bool {
    READABLE.iter().chain(WRITABLE).any(|listed| path == *listed)
}
