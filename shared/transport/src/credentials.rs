//! A machine's certificate and key, as they are now.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;
use std::{fs, io};

use outrigger_wire::v1::MachineRole;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, ServerConfig};

use crate::Certificate;
use crate::standing::Shown;
use crate::tls::{self, Roots};
use crate::watched::Watched;

/// Three PEM files. Two of them may be the same file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CredentialFiles {
    /// One root or several.
    pub ca: PathBuf,
    /// The certificate, and then any intermediates.
    pub cert: PathBuf,
    pub key: PathBuf,
}

/// What one end of a connection proves, and whom it trusts.
pub struct Credentials {
    pub certificate: Certificate,
    pub client: Arc<ClientConfig>,
    pub(crate) server: Arc<ServerConfig>,
    roots: Roots,
}

impl CredentialFiles {
    pub fn read(&self) -> io::Result<Credentials> {
        let read = |path: &PathBuf| {
            let named = |error| io::Error::other(format!("{}: {error}", path.display()));
            fs::read(path).map_err(named)
        };
        let once = || Credentials::parse([&read(&self.ca)?, &read(&self.cert)?, &read(&self.key)?]);
        // A renewal may have come between the certificate and the key.
        once().or_else(|_| once())
    }
}

fn all<T: PemObject>(pem: &[u8], what: &str) -> io::Result<Vec<T>> {
    let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem);
    match T::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(found) if !found.is_empty() => Ok(found),
        // The parser's own error is left out, since it could quote a key.
        _ => Err(io::Error::other(format!("the file of {what} does not hold it as PEM"))),
    }
}

impl Credentials {
    /// Parses the PEM of the CA, the certificate and the key. The certificate may be outside its
    /// dates.
    pub fn parse([ca, certificate, key]: [&[u8]; 3]) -> io::Result<Self> {
        let cas: Vec<CertificateDer<'_>> = all(ca, "the CA's certificate")?;
        let chain: Vec<CertificateDer<'_>> = all(certificate, "the certificate")?;
        let certificate = Certificate::from_der(&chain[0]).ok_or_else(|| {
            io::Error::other(
                "the certificate needs exactly one URI among its alternative names, of the form \
                 spiffe://MESH/user/U/machine/ID/role/R",
            )
        })?;
        let roots = Roots::new(&cas).map_err(io::Error::other)?;
        verify(&roots, &chain, &certificate)?;

        let fits = |key| CertifiedKey::from_der(chain.clone(), key, &tls::provider()).ok();
        let own = all::<PrivateKeyDer<'_>>(key, "the unencrypted key")?.into_iter().find_map(fits);
        let own = own.ok_or_else(|| io::Error::other("the key is not the certificate's"))?;
        // A machine that enrols finds the CA in the server's chain.
        let served = CertifiedKey::new([&chain, &cas[..1]].concat(), own.key.clone());
        let (client, server) = (tls::client(&roots, own)?, tls::server(&roots, served)?);
        Ok(Self { certificate, client, server, roots })
    }

    /// Whether these CAs vouch for a peer, whatever its dates.
    pub(crate) fn vouch_for(&self, peer: &Shown) -> bool {
        verify(&self.roots, &peer.chain, &peer.certificate).is_ok()
    }
}

/// Verifies the chain as a peer will, but ignores the certificate's own dates.
fn verify(roots: &Roots, chain: &[CertificateDer<'_>], dated: &Certificate) -> io::Result<()> {
    let when = SystemTime::now().min(dated.not_after).max(dated.not_before);
    let when = when.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let when = UnixTime::since_unix_epoch(when);
    let as_client = roots.client_verifier()?.verify_client_cert(&chain[0], &chain[1..], when);
    let verified = as_client.and_then(|_| match dated.identity.role {
        MachineRole::Client => Ok(()),
        _ => roots.verify_server(&chain[0], &chain[1..], when),
    });
    verified.map_err(|error| {
        io::Error::other(format!(
            "the CA does not vouch for the certificate as a TLS client and server ({error})"
        ))
    })
}

/// Credentials that follow their files.
pub struct Keyring {
    pub files: CredentialFiles,
    watched: Watched<Credentials>,
}

impl Keyring {
    pub fn open(files: CredentialFiles) -> io::Result<Self> {
        let CredentialFiles { ca, cert, key } = files.clone();
        let watched = Watched::open(vec![ca, cert, key], || files.read().inspect(report))?;
        Ok(Self { files, watched })
    }

    /// Returns the latest credentials that were valid. A process never changes its identity.
    pub fn current(&self) -> Arc<Credentials> {
        self.watched.get(|old| {
            let new = self.files.read()?;
            if new.certificate.identity != old.certificate.identity {
                return Err(io::Error::other("the certificate is for another identity"));
            }
            report(&new);
            Ok(Arc::new(new))
        })
    }
}

fn report(credentials: &Credentials) {
    outrigger_telemetry::metrics().certificate_expires(credentials.certificate.not_after);
}

#[cfg(test)]
mod tests;
