//! The machines that are shut out. The list is signed, so it may come from anyone.

mod revoked;

use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use aws_lc_rs::signature::{ECDSA_P384_SHA384_ASN1, UnparsedPublicKey};
use outrigger_wire::v1::SignedRevocations;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

pub use self::revoked::Revoked;
use crate::watched::Watched;
use crate::{IdentityFolder, files};

/// How soon an open connection notices a list that another process has stored.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// The number of lists is capped, since each costs a signature check.
const MAX_LISTS: usize = 64;

/// All the revocations that a home has heard of. Its processes share them through a file.
pub struct Revocations {
    source: Source,
    watched: Watched<Revoked>,
}

struct Source {
    folder: IdentityFolder,
    /// The public key of the mesh's CA, which serves this mesh alone.
    key: Vec<u8>,
}

impl Source {
    fn verify(&self, lists: Vec<SignedRevocations>) -> io::Result<Revoked> {
        let key = UnparsedPublicKey::new(&ECDSA_P384_SHA384_ASN1, &self.key);
        let is_signed = |signed: &SignedRevocations| {
            key.verify(&Revoked::signed_bytes(&signed.list), &signed.signature).is_ok()
        };
        if lists.len() > MAX_LISTS || !lists.iter().all(is_signed) {
            return Err(io::Error::other("the mesh's CA did not sign the list of revocations"));
        }
        Ok(Revoked::decode(lists)?)
    }

    fn read(&self) -> io::Result<Revoked> {
        let file = self.folder.revocations_file();
        let read = || {
            let lists: Vec<_> = serde_json::from_slice(&fs::read(&file)?)?;
            self.verify(lists.into_iter().map(outrigger_wire::from_json).collect::<Result<_, _>>()?)
        };
        match read() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Revoked::default()),
            other => other.map_err(|error| {
                let remedy = "copy that file from another machine of the mesh";
                io::Error::other(format!("{}: {error}; {remedy}", file.display()))
            }),
        }
    }
}

impl Revocations {
    pub fn open(folder: &IdentityFolder) -> io::Result<Self> {
        let ca = CertificateDer::from_pem_file(folder.ca_file()).map_err(io::Error::other)?;
        let (_, ca) = x509_parser::parse_x509_certificate(&ca).map_err(io::Error::other)?;
        let key = ca.public_key().subject_public_key.data.to_vec();
        let source = Source { folder: folder.clone(), key };
        let watched = Watched::open(vec![folder.revocations_file()], || source.read())?;
        Ok(Self { source, watched })
    }

    pub fn current(&self) -> Arc<Revoked> {
        self.watched.get(|old| Ok(old.with(&self.source.read()?)))
    }

    /// Checks that the mesh's CA signed each list.
    pub fn verify(&self, lists: Vec<SignedRevocations>) -> io::Result<Arc<Revoked>> {
        self.source.verify(lists).map(Arc::new)
    }

    /// Merges `heard` in, blocking on the disk. This process obeys them even if they cannot be
    /// stored.
    pub fn adopt(&self, heard: &Revoked) -> io::Result<()> {
        self.watched.update(|old| old.with(heard));
        let unstored = || {
            // A corrupt file is overwritten.
            let stored = Arc::new(self.source.read().unwrap_or_default());
            Some(stored.with(&self.current())).filter(|all| !Arc::ptr_eq(all, &stored))
        };
        let alone = unstored().map(|_| self.source.folder.lock("revocations")).transpose()?;
        let Some(all) = alone.as_ref().and_then(|_| unstored()) else { return Ok(()) };
        tracing::info!(number = all.number, "has a new list of revocations");
        let lists =
            all.signed().iter().map(outrigger_wire::to_json).collect::<Result<Vec<_>, _>>()?;
        files::replace(&self.source.folder.revocations_file(), serde_json::to_vec(&lists)?)
    }

    pub fn has(&self, machine_id: &str) -> bool {
        self.current().names.contains_key(machine_id)
    }

    /// Waits until this machine is revoked.
    pub(crate) async fn until(self: Arc<Self>, machine_id: String) {
        while !self.has(&machine_id) {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

#[cfg(test)]
mod tests;
