//! The machines that are shut out. The list is signed, so it may come from anyone.

mod revoked;

use std::sync::Arc;
use std::{fs, io};

use aws_lc_rs::signature::{ECDSA_P384_SHA384_ASN1, UnparsedPublicKey};
use outrigger_wire::v1::SignedRevocations;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

pub use self::revoked::Revoked;
use crate::watched::Watched;
use crate::{IdentityFolder, files};

/// The number of lists is capped, since each costs a signature check.
const MAX_LISTS: usize = 64;

/// All the revocations that a home has heard of. Its processes share them through a file.
pub struct Revocations {
    source: Source,
    watched: Watched<Revoked>,
}

struct Source {
    folder: IdentityFolder,
}

impl Source {
    /// Returns a test of whether a CA that is trusted now signed a list. Those serve this mesh alone.
    fn verifier(&self) -> io::Result<impl Fn(&SignedRevocations) -> bool> {
        let mut keys = Vec::new();
        for ca in CertificateDer::pem_file_iter(self.folder.ca_file()).map_err(io::Error::other)? {
            let ca = ca.map_err(io::Error::other)?;
            let (_, ca) = x509_parser::parse_x509_certificate(&ca).map_err(io::Error::other)?;
            let key = ca.public_key().subject_public_key.data.to_vec();
            keys.push(UnparsedPublicKey::new(&ECDSA_P384_SHA384_ASN1, key));
        }
        Ok(move |signed: &SignedRevocations| {
            let bytes = Revoked::signed_bytes(&signed.list);
            keys.iter().any(|key| key.verify(&bytes, &signed.signature).is_ok())
        })
    }

    fn verify(&self, lists: Vec<SignedRevocations>) -> io::Result<Revoked> {
        if lists.len() > MAX_LISTS || !lists.iter().all(self.verifier()?) {
            return Err(io::Error::other("the mesh's CA did not sign the list of revocations"));
        }
        Ok(Revoked::decode(lists)?)
    }

    fn write(&self, all: &Revoked) -> io::Result<()> {
        let lists =
            all.signed().iter().map(outrigger_wire::to_json).collect::<Result<Vec<_>, _>>()?;
        files::replace(&self.folder.revocations_file(), serde_json::to_vec(&lists)?)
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
        let source = Source { folder: folder.clone() };
        drop(source.verifier()?);
        let watched =
            Watched::open(vec![folder.revocations_file(), folder.ca_file()], || source.read())?;
        Ok(Self { source, watched })
    }

    /// What only a replaced CA has signed is forgotten.
    pub fn current(&self) -> Arc<Revoked> {
        self.watched.get(|old| Ok(old.only(self.source.verifier()?).with(&self.source.read()?)))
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
        self.source.write(&all)
    }

    /// Stores these lists alone, for when the CA of the others is about to go.
    pub fn replace(&self, lists: Vec<SignedRevocations>) -> io::Result<()> {
        let all = self.verify(lists)?;
        self.watched.update(|old| old.with(&all));
        let _alone = self.source.folder.lock("revocations")?;
        self.source.write(&all)
    }

    pub fn has(&self, machine_id: &str) -> bool {
        self.current().names.contains_key(machine_id)
    }
}

#[cfg(test)]
mod tests;
