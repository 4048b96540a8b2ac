//! A machine's next key.

use std::io;

use outrigger_transport::IdentityFolder;
use rcgen::{CertificateParams, KeyPair, PublicKeyData};

/// A key that has no certificate yet.
pub(crate) struct NewKey {
    key: KeyPair,
    /// The PKCS #10 certificate signing request.
    pub(crate) csr_pem: String,
}

impl NewKey {
    pub(crate) fn generate() -> io::Result<Self> {
        let key = KeyPair::generate().map_err(io::Error::other)?;
        let request =
            CertificateParams::default().serialize_request(&key).and_then(|csr| csr.pem());
        Ok(Self { csr_pem: request.map_err(io::Error::other)?, key })
    }

    pub(crate) fn public(&self) -> &impl PublicKeyData {
        &self.key
    }

    pub(crate) fn install(&self, folder: &IdentityFolder, certificate: &str) -> io::Result<()> {
        folder.replace_credentials(certificate, &self.key.serialize_pem())
    }
}
