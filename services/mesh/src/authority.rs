//! The mesh's certificate authority.

use std::path::PathBuf;
use std::{fs, io};

use outrigger_transport::{IdentityFolder, Peer, files, server_name, tls};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData, SanType,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use time::{Duration, OffsetDateTime};

const CA_LIFE: Duration = Duration::days(20 * 365);
const CERTIFICATE_LIFE: Duration = Duration::days(30);
const CLOCK_SKEW: Duration = Duration::minutes(5);

pub(crate) struct Authority {
    issuer: Issuer<'static, KeyPair>,
    pub(crate) pem: String,
}

impl Authority {
    /// Makes a CA, and keeps its key in `folder`.
    pub(crate) fn create(mesh: &str, folder: &IdentityFolder) -> io::Result<Self> {
        let mut params = params(&format!("Outrigger mesh {mesh}"), CA_LIFE);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let key = KeyPair::generate().map_err(io::Error::other)?;
        let pem = params.self_signed(&key).map_err(io::Error::other)?.pem();
        files::replace(&key_file(folder), key.serialize_pem())?;
        Ok(Self { issuer: Issuer::new(params, key), pem })
    }

    /// `None` on a machine that does not hold the CA.
    pub(crate) fn load(folder: &IdentityFolder) -> io::Result<Option<Self>> {
        if !key_file(folder).try_exists()? {
            return Ok(None);
        }
        let (key, pem) =
            (fs::read_to_string(key_file(folder))?, fs::read_to_string(folder.ca_file())?);
        let issuer = KeyPair::from_pem(&key).and_then(|key| Issuer::from_ca_cert_pem(&pem, key));
        Ok(Some(Self { issuer: issuer.map_err(io::Error::other)?, pem }))
    }

    pub(crate) fn fingerprint(&self) -> io::Result<[u8; 32]> {
        let der = CertificateDer::from_pem_slice(self.pem.as_bytes()).map_err(io::Error::other)?;
        Ok(tls::fingerprint(&der))
    }

    /// A certificate, in PEM, that binds `key` to `identity`.
    pub(crate) fn issue(&self, identity: &Peer, key: &impl PublicKeyData) -> io::Result<String> {
        let sign = || {
            let mut params = params(&identity.machine_id, CERTIFICATE_LIFE);
            params.subject_alt_names = vec![
                SanType::URI(identity.to_string().try_into()?),
                SanType::DnsName(server_name(&identity.machine_id).try_into()?),
            ];
            params.is_ca = IsCa::ExplicitNoCa;
            params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
            params.extended_key_usages =
                vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
            params.use_authority_key_identifier_extension = true;
            params.signed_by(key, &self.issuer)
        };
        Ok(sign().map_err(io::Error::other)?.pem())
    }
}

fn key_file(folder: &IdentityFolder) -> PathBuf {
    folder.0.join("ca-key.pem")
}

fn params(common_name: &str, life: Duration) -> CertificateParams {
    let now = OffsetDateTime::now_utc();
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.serial_number = Some(uuid::Uuid::new_v4().as_bytes().to_vec().into());
    (params.not_before, params.not_after) = (now - CLOCK_SKEW, now + life);
    params
}
