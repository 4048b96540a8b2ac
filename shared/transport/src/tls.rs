//! TLS 1.3 settings. The mesh's CA is the only root.

use std::io;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::version::TLS13;
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore,
    ServerConfig, SignatureScheme, WantsVerifier,
};
use sha2::{Digest, Sha256};

use crate::Credentials;

const HTTP2: &[u8] = b"h2";

fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

fn roots(ca: &CertificateDer<'_>) -> Result<Arc<RootCertStore>, rustls::Error> {
    let mut roots = RootCertStore::empty();
    roots.add(ca.clone())?;
    Ok(Arc::new(roots))
}

fn client_builder() -> io::Result<ConfigBuilder<ClientConfig, WantsVerifier>> {
    let builder = ClientConfig::builder_with_provider(provider());
    builder.with_protocol_versions(&[&TLS13]).map_err(io::Error::other)
}

fn finish(mut config: ClientConfig) -> Arc<ClientConfig> {
    config.alpn_protocols = vec![HTTP2.into()];
    Arc::new(config)
}

/// What an invitation pins.
pub fn fingerprint(ca: &[u8]) -> [u8; 32] {
    Sha256::digest(ca).into()
}

/// A client that shows its certificate.
pub fn client(credentials: &Credentials) -> io::Result<Arc<ClientConfig>> {
    let Credentials { ca, certificate, key, .. } = credentials;
    let config = client_builder()?
        .with_root_certificates(roots(ca).map_err(io::Error::other)?)
        .with_client_auth_cert(vec![certificate.clone()], key.clone_key());
    config.map(finish).map_err(io::Error::other)
}

/// A client with no certificate yet, which knows the CA only by its fingerprint.
pub fn enrolling(ca_fingerprint: [u8; 32]) -> io::Result<Arc<ClientConfig>> {
    let verifier = Arc::new(PinnedCa(ca_fingerprint));
    let builder = client_builder()?.dangerous().with_custom_certificate_verifier(verifier);
    Ok(finish(builder.with_no_client_auth()))
}

/// A certificate that is shown must be the mesh's. With none, the peer layer admits only enrolment.
pub(crate) fn server(credentials: &Credentials) -> io::Result<Arc<ServerConfig>> {
    let Credentials { ca, certificate, key, .. } = credentials;
    let roots = roots(ca).map_err(io::Error::other)?;
    let verifier = WebPkiClientVerifier::builder_with_provider(roots, provider());
    let verifier = verifier.allow_unauthenticated().build().map_err(io::Error::other)?;
    // The chain has the CA in it for a machine that enrols.
    let chain = vec![certificate.clone(), ca.clone()];
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])
        .and_then(|tls| {
            tls.with_client_cert_verifier(verifier).with_single_cert(chain, key.clone_key())
        })
        .map_err(io::Error::other)?;
    config.alpn_protocols = vec![HTTP2.into()];
    Ok(Arc::new(config))
}

/// Finds the pinned CA in the server's chain, then verifies as usual with that as the root.
#[derive(Debug)]
struct PinnedCa([u8; 32]);

impl ServerCertVerifier for PinnedCa {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let ca = chain.iter().find(|ca| fingerprint(ca) == self.0);
        let roots = roots(ca.ok_or(CertificateError::UnknownIssuer)?)?;
        let verifier = WebPkiServerVerifier::builder_with_provider(roots, provider()).build();
        let verifier = verifier.map_err(|error| rustls::Error::General(error.to_string()))?;
        verifier.verify_server_cert(certificate, &[], name, ocsp, now)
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
