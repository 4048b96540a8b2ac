//! TLS 1.3 settings. The mesh's CA is the only root, and a certificate's URI the only name.

use std::io;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, WantsClientCert, verify_server_cert_signed_by_trust_anchor};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::TLS13;
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore,
    ServerConfig, SignatureScheme,
};
use sha2::{Digest, Sha256};

const HTTP2: &[u8] = b"h2";

pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

/// The CAs that a machine trusts.
#[derive(Clone, Debug)]
pub(crate) struct Roots(Arc<RootCertStore>);

impl Roots {
    pub(crate) fn new(cas: &[CertificateDer<'_>]) -> Result<Self, rustls::Error> {
        let mut roots = RootCertStore::empty();
        cas.iter().try_for_each(|ca| roots.add(ca.clone()))?;
        Ok(Self(Arc::new(roots)))
    }

    /// Checks all but the name, which the caller reads from the URI.
    pub(crate) fn verify_server(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), rustls::Error> {
        let parsed = ParsedCertificate::try_from(certificate)?;
        let algorithms = provider().signature_verification_algorithms;
        verify_server_cert_signed_by_trust_anchor(&parsed, &self.0, chain, now, algorithms.all)
    }

    /// A certificate that is shown must be the mesh's. With none, the layers admit only enrolment.
    pub(crate) fn client_verifier(&self) -> io::Result<Arc<dyn ClientCertVerifier>> {
        let verifier = WebPkiClientVerifier::builder_with_provider(self.0.clone(), provider());
        verifier.allow_unauthenticated().build().map_err(io::Error::other)
    }
}

/// Returns the hash of a CA's certificate, which an invitation pins.
pub fn fingerprint(ca: &[u8]) -> [u8; 32] {
    Sha256::digest(ca).into()
}

fn trusting(trust: Trust) -> io::Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
    let builder = ClientConfig::builder_with_provider(provider());
    let builder = builder.with_protocol_versions(&[&TLS13]).map_err(io::Error::other)?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(trust)))
}

/// Selects HTTP/2, and disables resumption, which would keep replaced certificates in use.
fn finish(mut config: ClientConfig) -> Arc<ClientConfig> {
    config.alpn_protocols = vec![HTTP2.into()];
    config.resumption = Resumption::disabled();
    Arc::new(config)
}

/// Configures a client that presents its certificate.
pub(crate) fn client(roots: &Roots, own: CertifiedKey) -> io::Result<Arc<ClientConfig>> {
    let builder = trusting(Trust::Known(roots.clone()))?;
    Ok(finish(builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(own)))))
}

/// Configures a client with no certificate yet, which knows the CA only by its fingerprint.
pub fn enrolling(ca_fingerprint: [u8; 32]) -> io::Result<Arc<ClientConfig>> {
    Ok(finish(trusting(Trust::Pinned(ca_fingerprint))?.with_no_client_auth()))
}

pub(crate) fn server(roots: &Roots, own: CertifiedKey) -> io::Result<Arc<ServerConfig>> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])
        .map_err(io::Error::other)?
        .with_client_cert_verifier(roots.client_verifier()?)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(own)));
    config.alpn_protocols = vec![HTTP2.into()];
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config))
}

#[derive(Debug)]
enum Trust {
    Known(Roots),
    /// The CA with this fingerprint, which the server's chain must have in it.
    Pinned([u8; 32]),
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let roots = match self {
            Self::Known(roots) => roots.clone(),
            Self::Pinned(pin) => {
                let ca = chain.iter().find(|ca| fingerprint(ca) == *pin);
                Roots::new(std::slice::from_ref(ca.ok_or(CertificateError::UnknownIssuer)?))?
            }
        };
        roots.verify_server(certificate, chain, now).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = provider().signature_verification_algorithms;
        rustls::crypto::verify_tls13_signature(message, certificate, signature, &algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}
