//! A machine's certificate and key, and where they are kept.

use std::io;
use std::path::{Path, PathBuf};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::Peer;

/// The `identity` folder of a home. It appears whole or not at all.
#[derive(Clone, Debug)]
pub struct IdentityFolder(pub PathBuf);

impl IdentityFolder {
    pub fn in_home(home: &Path) -> Self {
        Self(home.join("identity"))
    }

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

    pub fn credentials(&self) -> io::Result<Credentials> {
        Credentials::read([&self.ca_file(), &self.cert_file(), &self.key_file()])
    }
}

/// What one end of a connection proves, and whom it trusts.
pub struct Credentials {
    pub(crate) ca: CertificateDer<'static>,
    pub(crate) certificate: CertificateDer<'static>,
    pub(crate) key: PrivateKeyDer<'static>,
    pub identity: Peer,
    /// The certificate was within its dates when it was read.
    pub is_current: bool,
}

impl Credentials {
    /// Reads the PEM files of the CA, the certificate and the key.
    pub fn read([ca, certificate, key]: [&Path; 3]) -> io::Result<Self> {
        let certificate: CertificateDer<'_> = pem(certificate)?;
        let (identity, is_current) = Peer::read_certificate(&certificate)
            .ok_or_else(|| io::Error::other("the certificate holds no Outrigger identity"))?;
        Ok(Self { ca: pem(ca)?, certificate, key: pem(key)?, identity, is_current })
    }
}

fn pem<T: PemObject>(path: &Path) -> io::Result<T> {
    T::from_pem_file(path).map_err(|error| io::Error::other(format!("{}: {error}", path.display())))
}
