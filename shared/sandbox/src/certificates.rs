//! Makes a contained process trust one more CA, beside the roots that it trusts anyway.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};

use crate::Policy;

/// The variables that name the certificates which a program trusts.
pub(crate) const VARIABLES: [&str; 7] = [
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    ADDITIVE_VARIABLE,
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    GENERAL_VARIABLE,
];
/// Node adds these to its own roots. Each other variable replaces a program's.
const ADDITIVE_VARIABLE: &str = "NODE_EXTRA_CA_CERTS";
const GENERAL_VARIABLE: &str = "SSL_CERT_FILE";
/// Where distributions keep the system's roots.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const MAX_BUNDLE_BYTES: u64 = 8 << 20;

/// What a process trusts before the CA is added.
pub(crate) struct TrustedRoots<'a> {
    pub(crate) policy: &'a Policy,
    pub(crate) env: &'a BTreeMap<String, String>,
    pub(crate) cwd: &'a Path,
}

impl TrustedRoots<'_> {
    /// Writes bundles that also hold `ca` into a new `folder`. Returns the file for each variable.
    pub(crate) fn write_with(
        &self,
        ca: &str,
        folder: &Path,
    ) -> io::Result<Vec<(&'static str, PathBuf)>> {
        fs::create_dir(folder)?;
        let system = || SYSTEM_BUNDLES.into_iter().find_map(|file| fs::read(file).ok());
        let general = self.named_by(GENERAL_VARIABLE).or_else(system).unwrap_or_default();
        let mut written: Vec<Vec<u8>> = Vec::new();
        let mut files = Vec::new();
        for variable in VARIABLES {
            let unset = || if variable == ADDITIVE_VARIABLE { Vec::new() } else { general.clone() };
            let roots = self.named_by(variable).unwrap_or_else(unset);
            let index = written.iter().position(|same| *same == roots).unwrap_or(written.len());
            let file = folder.join(format!("{index}.pem"));
            if index == written.len() {
                fs::write(&file, [ca.as_bytes(), &roots].concat())?;
                written.push(roots);
            }
            files.push((variable, file));
        }
        Ok(files)
    }

    /// A caller can set the variable, so only a file that the process may read itself is copied.
    fn named_by(&self, variable: &str) -> Option<Vec<u8>> {
        let path = self.cwd.join(self.env.get(variable)?).canonicalize().ok()?;
        let is_readable = self.policy.is_granted(&path)
            && !crate::system::is_virtual(&path)
            && !self.policy.hidden().any(|hidden| path.starts_with(hidden));
        if !is_readable {
            return None;
        }
        read_plain_file(&path)
            .inspect_err(|error| tracing::warn!(variable, %error, "certificates could not be read"))
            .ok()
    }
}

/// Another sandbox may have put a link or a FIFO there since the path was checked.
fn read_plain_file(path: &Path) -> io::Result<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let opened = rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    let file = File::from(opened?);
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    let mut bytes = Vec::new();
    file.take(MAX_BUNDLE_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}
