//! Open invitations: one file each, named by the public half of its token's key.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use outrigger_transport::{IdentityFolder, files};
use outrigger_wire::v1::EnrollRequest;
use serde::{Deserialize, Serialize};

pub(crate) const LIFETIME: Duration = Duration::from_secs(60 * 60);
const KEY_BYTES: usize = 32;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Invitation {
    pub(crate) name: String,
    pub(crate) user: String,
    /// The number of a `MachineRole`.
    pub(crate) role: i32,
    pub(crate) expires: SystemTime,
    /// The inviting admin's machine id. Revoking that machine voids the invitation.
    pub(crate) inviter: String,
    /// The certificate's lifetime, if the invitation is for a temporary client.
    pub(crate) ttl: Option<Duration>,
    /// The id of an existing machine that this invitation lets back in.
    pub(crate) rejoins: Option<String>,
}

fn signed_text(request: &EnrollRequest) -> String {
    format!("{}\n{}", request.machine_id, request.certificate_request_pem)
}

/// Signs a request with a token's key. Returns `None` if `seed` is not a valid key.
pub(crate) fn sign(seed: &[u8], mut request: EnrollRequest) -> Option<EnrollRequest> {
    let key = Ed25519KeyPair::from_seed_unchecked(seed).ok()?;
    request.invitation = key.public_key().as_ref().to_vec().into();
    request.signature = key.sign(signed_text(&request).as_bytes()).as_ref().to_vec().into();
    Some(request)
}

/// Whether the request was signed with its invitation's token, and not changed since.
pub(crate) fn is_signed(request: &EnrollRequest) -> bool {
    let key = UnparsedPublicKey::new(&ED25519, &request.invitation);
    request.invitation.len() == KEY_BYTES
        && !request.machine_id.contains('\n')
        && key.verify(signed_text(request).as_bytes(), &request.signature).is_ok()
}

pub(crate) struct Invitations(PathBuf);

impl Invitations {
    pub(crate) fn in_folder(folder: &IdentityFolder) -> Self {
        Self(folder.0.join("invitations"))
    }

    /// Stores an invitation and returns the seed of its key, which is not stored.
    pub(crate) fn add(&self, invitation: &Invitation) -> io::Result<Vec<u8>> {
        fs::create_dir_all(&self.0)?;
        for entry in fs::read_dir(&self.0)? {
            let remove_if_expired =
                |entry: fs::DirEntry| match entry.metadata()?.modified()?.elapsed() {
                    Ok(age) if age > LIFETIME => fs::remove_file(entry.path()),
                    _ => Ok(()),
                };
            match entry.and_then(remove_if_expired) {
                // Another call has just redeemed or removed it.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                other => other?,
            }
        }
        let mut seed = vec![0; KEY_BYTES];
        aws_lc_rs::rand::fill(&mut seed).map_err(io::Error::other)?;
        let key = Ed25519KeyPair::from_seed_unchecked(&seed).map_err(io::Error::other)?;
        files::replace(&self.file(key.public_key().as_ref()), serde_json::to_vec(invitation)?)?;
        Ok(seed)
    }

    /// The invitation with this public key, if it is still open.
    pub(crate) fn get(&self, key: &[u8], now: SystemTime) -> io::Result<Option<Invitation>> {
        let stored = match fs::read(self.file(key)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        let invitation: Invitation = serde_json::from_slice(&stored)?;
        Ok((now < invitation.expires).then_some(invitation))
    }

    pub(crate) fn redeem(&self, key: &[u8]) -> io::Result<()> {
        fs::remove_file(self.file(key))?;
        fs::File::open(&self.0)?.sync_all()
    }

    fn file(&self, key: &[u8]) -> PathBuf {
        self.0.join(hex::encode(key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_invitation_works_once_and_only_in_time() {
        let folder = tempfile::tempdir().unwrap();
        let invitations = Invitations(folder.path().into());
        let now = SystemTime::now();
        let invitation = Invitation {
            name: "n".into(),
            user: "u".into(),
            role: 1,
            expires: now + LIFETIME,
            inviter: "1".into(),
            ttl: None,
            rejoins: None,
        };
        let seed = invitations.add(&invitation).unwrap();
        let key = sign(&seed, EnrollRequest::default()).unwrap().invitation;

        assert_eq!(invitations.get(&seed, now).unwrap(), None);
        assert_eq!(invitations.get(&key, now + LIFETIME).unwrap(), None);
        assert_eq!(invitations.get(&key, now).unwrap(), Some(invitation));
        invitations.redeem(&key).unwrap();
        assert_eq!(invitations.get(&key, now).unwrap(), None);
    }

    #[test]
    fn whoever_passes_a_request_on_can_change_nothing_in_it() {
        let request =
            EnrollRequest { certificate_request_pem: "a\nb".into(), ..Default::default() };
        let signed = sign(&[7; KEY_BYTES], request.clone()).unwrap();
        assert!(is_signed(&signed));
        let theirs = sign(&[8; KEY_BYTES], request).unwrap();
        for changed in [
            EnrollRequest { certificate_request_pem: "another key".into(), ..signed.clone() },
            EnrollRequest { machine_id: "1".into(), ..signed.clone() },
            EnrollRequest {
                machine_id: "\na".into(),
                certificate_request_pem: "b".into(),
                ..signed.clone()
            },
            EnrollRequest { signature: theirs.signature, ..signed.clone() },
        ] {
            assert!(!is_signed(&changed));
        }
    }
}
