//! Where a home keeps its identity.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::{CredentialFiles, Credentials, files};

/// The `identity` folder of a home. It appears whole or not at all.
#[derive(Clone, Debug)]
pub struct IdentityFolder(pub PathBuf);

impl IdentityFolder {
    pub fn in_home(home: &Path) -> Self {
        Self(home.join("identity"))
    }

    /// The mesh's own CA. It signs the revocations even where another issues the certificates.
    pub fn ca_file(&self) -> PathBuf {
        self.0.join("ca.pem")
    }

    pub fn cert_file(&self) -> PathBuf {
        self.0.join("cert.pem")
    }

    pub fn key_file(&self) -> PathBuf {
        self.0.join("key.pem")
    }

    pub fn machines_file(&self) -> PathBuf {
        self.0.join("machines.json")
    }

    pub fn revocations_file(&self) -> PathBuf {
        self.0.join("revocations.json")
    }

    pub fn bundles_file(&self) -> PathBuf {
        self.0.join("trust-bundles.json")
    }

    pub fn files(&self) -> CredentialFiles {
        CredentialFiles { ca: self.ca_file(), cert: self.cert_file(), key: self.key_file() }
    }

    /// Waits until no other thread or process is changing `what`. Dropping the result unlocks.
    pub fn lock(&self, what: &str) -> io::Result<File> {
        let lock = File::create(self.0.join(what).with_extension("lock"))?;
        lock.lock().map(|()| lock)
    }

    /// Puts in a new certificate and its key, both in PEM, if they work together.
    ///
    /// Two files cannot change at once. So the key's file has both keys until the certificate has
    /// changed, and a reader takes the one that fits: a crash at any point leaves a working pair.
    pub fn replace_credentials(&self, certificate: &str, key: &str) -> io::Result<()> {
        Credentials::parse([&fs::read(self.ca_file())?, certificate.as_bytes(), key.as_bytes()])?;
        let _alone = self.lock("credentials")?;
        let old = match fs::read(self.key_file()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            other => other?,
        };
        files::replace(&self.key_file(), [&old, &b"\n"[..], key.as_bytes()].concat())?;
        files::replace(&self.cert_file(), certificate)?;
        files::replace(&self.key_file(), key)
    }
}
