//! The mesh's certificate authority.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use outrigger_transport::{CLOCK_SKEW, IdentityFolder, Peer, Revoked, files, server_name, tls};
use outrigger_wire::v1::{RevocationList, SignedRevocations};
use prost::Message;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData, SanType, SigningKey,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

const CA_LIFETIME: Duration = Duration::from_secs(20 * 365 * 24 * 60 * 60);

pub(crate) struct Authority {
    issuer: Issuer<'static, KeyPair>,
    pub(crate) pem: String,
}

/// A CA's certificate and its key, both in PEM.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct NewCa {
    pub(crate) pem: String,
    key: String,
}

impl NewCa {
    pub(crate) fn generate(mesh: &str) -> io::Result<Self> {
        // Two CAs of one mesh are trusted side by side during a rotation, so their names differ.
        let mut params =
            params(&format!("Outrigger mesh {mesh} {:08x}", fastrand::u32(..)), CA_LIFETIME);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        // Every node checks revocations with this algorithm.
        let key =
            KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).map_err(io::Error::other)?;
        let pem = params.self_signed(&key).map_err(io::Error::other)?.pem();
        Ok(Self { pem, key: key.serialize_pem() })
    }

    pub(crate) fn store_key(&self, folder: &IdentityFolder) -> io::Result<()> {
        files::replace(&key_file(folder), &self.key)
    }
}

impl Authority {
    /// Creates a CA and stores it in `folder`.
    pub(crate) fn create(mesh: &str, folder: &IdentityFolder) -> io::Result<Self> {
        let new = NewCa::generate(mesh)?;
        new.store_key(folder)?;
        files::replace(&folder.ca_file(), &new.pem)?;
        Self::load(folder)
    }

    /// Loads the first CA that the home trusts, whose key it must have.
    pub(crate) fn load(folder: &IdentityFolder) -> io::Result<Self> {
        let all = fs::read_to_string(folder.ca_file())?;
        let pem = all
            .split_inclusive("-----END CERTIFICATE-----\n")
            .next()
            .unwrap_or_default()
            .to_owned();
        let key = fs::read_to_string(key_file(folder))?;
        let issuer = KeyPair::from_pem(&key).and_then(|key| Issuer::from_ca_cert_pem(&pem, key));
        Ok(Self { issuer: issuer.map_err(io::Error::other)?, pem })
    }

    pub(crate) fn sign(&self, list: &RevocationList) -> io::Result<SignedRevocations> {
        let list = list.encode_to_vec();
        let signature = self.issuer.key().sign(&Revoked::signed_bytes(&list));
        Ok(SignedRevocations {
            list: list.into(),
            signature: signature.map_err(io::Error::other)?.into(),
        })
    }

    /// Returns a PEM certificate that binds `key` to `identity`, and its expiry time.
    pub(crate) fn issue(
        &self,
        identity: &Peer,
        key: &impl PublicKeyData,
        lifetime: Duration,
    ) -> io::Result<(String, SystemTime)> {
        let mut params = params(&identity.machine_id, lifetime);
        let expiry = params.not_after.into();
        let mut sign = || {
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
        Ok((sign().map_err(io::Error::other)?.pem(), expiry))
    }
}

/// Returns the fingerprint of a PEM CA certificate, which invitations pin.
pub(crate) fn fingerprint(pem: &str) -> io::Result<Vec<u8>> {
    let der = CertificateDer::from_pem_slice(pem.as_bytes()).map_err(io::Error::other)?;
    Ok(tls::fingerprint(&der).into())
}

pub(crate) fn key_file(folder: &IdentityFolder) -> PathBuf {
    folder.0.join("ca-key.pem")
}

fn params(common_name: &str, lifetime: Duration) -> CertificateParams {
    let now = OffsetDateTime::now_utc().truncate_to_second();
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.serial_number = Some(uuid::Uuid::new_v4().as_bytes().to_vec().into());
    params.not_before = now - CLOCK_SKEW;
    params.not_after = now + lifetime;
    params
}
