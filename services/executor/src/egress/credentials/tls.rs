//! Both ends of TLS for the hosts of one launch's credentials.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use outrigger_trust::Destination;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::{PrivatePkcs8KeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
const HTTP_1: &[u8] = b"http/1.1";

pub(in crate::egress) struct Tls {
    /// Answers the process, with a certificate for all of the hosts.
    pub(in crate::egress) acceptor: TlsAcceptor,
    connector: TlsConnector,
}

fn bare_name(host: &Destination) -> String {
    host.host.trim_matches(['[', ']']).into()
}

impl Tls {
    /// Also returns the certificate of a new CA, in PEM. The CA signs once, and its key is then
    /// dropped. Blocks on the disk.
    pub(super) fn new<'a>(
        hosts: impl Iterator<Item = &'a Destination>,
    ) -> Result<(Self, String), Box<dyn std::error::Error>> {
        let mut params = CertificateParams::default();
        let name = format!("Outrigger sandbox {}", uuid::Uuid::new_v4().simple());
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let ca = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;

        let names: BTreeSet<_> = hosts.map(bare_name).collect();
        let mut params = CertificateParams::new(Vec::from_iter(names))?;
        params.distinguished_name.push(DnType::CommonName, "Outrigger proxy");
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let chain = vec![params.signed_by(&key, &ca)?.into()];

        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        server.alpn_protocols = vec![HTTP_1.into()];
        let mut client = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(node_roots())
            .with_no_client_auth();
        client.alpn_protocols = vec![HTTP_1.into()];
        let tls = Self { acceptor: Arc::new(server).into(), connector: Arc::new(client).into() };
        Ok((tls, ca.pem()))
    }

    /// Succeeds only if the other end of `stream` proves to be `to`.
    pub(in crate::egress) async fn connect(
        &self,
        to: &Destination,
        stream: TcpStream,
    ) -> io::Result<TlsStream<TcpStream>> {
        let name = ServerName::try_from(bare_name(to)).map_err(io::Error::other)?;
        tokio::time::timeout(HANDSHAKE_TIMEOUT, self.connector.connect(name, stream)).await?
    }
}

/// Reads the system's roots, or those that the node's `SSL_CERT_FILE` and `SSL_CERT_DIR` name.
fn node_roots() -> RootCertStore {
    let found = rustls_native_certs::load_native_certs();
    for error in found.errors {
        tracing::warn!(%error, "some of this machine's root certificates could not be read");
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    roots
}
