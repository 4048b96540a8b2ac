//! What a certificate says: an identity, and its dates.

use std::time::{Duration, SystemTime};

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use x509_parser::extensions::GeneralName;

use crate::Peer;
use crate::guarded::PeerCertificate;

/// The mesh's CA dates each certificate back by this much, for clocks that are behind its own.
pub const CLOCK_SKEW: Duration = Duration::from_secs(5 * 60);

/// A certificate's identity and dates. Parsing one checks no signature.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    pub identity: Peer,
    pub not_before: SystemTime,
    pub not_after: SystemTime,
    /// The SHA-256 of its `SubjectPublicKeyInfo`.
    pub key: [u8; 32],
}

impl Certificate {
    /// Returns `None` unless the certificate has exactly one URI, which is an identity.
    pub(crate) fn from_der(der: &[u8]) -> Option<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
        let names = &certificate.subject_alternative_name().ok()??.value.general_names;
        let mut uris = names.iter().filter(|name| matches!(name, GeneralName::URI(_)));
        let (Some(GeneralName::URI(uri)), None) = (uris.next(), uris.next()) else { return None };
        let dates = certificate.validity();
        Some(Self {
            identity: Peer::parse(uri)?,
            not_before: dates.not_before.to_datetime().into(),
            not_after: dates.not_after.to_datetime().into(),
            key: crate::tls::fingerprint(certificate.public_key().raw),
        })
    }

    pub fn from_pem(pem: &str) -> Option<Self> {
        Self::from_der(&CertificateDer::from_pem_slice(pem.as_bytes()).ok()?)
    }

    /// Returns the certificate that a request came with. A call inside one process has none.
    pub fn of<T>(request: &tonic::Request<T>) -> Option<Self> {
        let PeerCertificate(standing) = request.extensions().get()?;
        Some(standing.as_ref()?.shown().certificate.clone())
    }

    pub fn is_current(&self) -> bool {
        (self.not_before..=self.not_after).contains(&SystemTime::now())
    }

    /// Returns the time from the certificate's issue to its expiry.
    pub fn life(&self) -> Duration {
        let dated = self.not_after.duration_since(self.not_before).unwrap_or_default();
        dated.checked_sub(CLOCK_SKEW).unwrap_or(dated)
    }

    /// Whether half of its life is over, which is when it is renewed.
    pub fn is_due(&self) -> bool {
        self.not_after - self.life() / 2 <= SystemTime::now()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_life_is_counted_from_the_issue_and_not_from_the_earlier_date() {
        let minutes = |count: u64| Duration::from_secs(count * 60);
        let issued = |ago, life| {
            let at = SystemTime::now() - minutes(ago);
            let identity = Peer::parse("spiffe://m/user/u/machine/1/role/member").unwrap();
            Certificate {
                identity,
                not_before: at - CLOCK_SKEW,
                not_after: at + minutes(life),
                key: [0; 32],
            }
        };
        let states = [issued(0, 4), issued(1, 4), issued(3, 4), issued(5, 4)];
        assert_eq!(
            states.map(|state| (state.is_due(), state.is_current())),
            [(false, true), (false, true), (true, true), (true, false)]
        );
    }
}
