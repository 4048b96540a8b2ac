//! Open invitations: one file each, named by the public half of its token's key.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use outrigger_transport::{IdentityFolder, files};
use outrigger_wire::v1::EnrollRequest;
use serde::{Deserialize, Serialize};
use serde_json::Value;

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
    /// If this is set, `name` is a pool's.
    #[serde(default)]
    pub(crate) pool: Option<PoolTerms>,
}

/// What an invitation for a pool's workers allows, and who has used it.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct PoolTerms {
    pub(crate) uses: usize,
    pub(crate) is_ephemeral: bool,
    /// The ids of the workers that count against `uses`.
    pub(crate) members: Vec<String>,
    /// The records of ephemeral workers that have left the list, until their certificates end.
    pub(crate) departed: Vec<Value>,
}

fn signed_text(request: &EnrollRequest) -> String {
    let EnrollRequest { machine_id, name, certificate_request_pem, .. } = request;
    let space = if name.is_empty() { "" } else { " " };
    format!("{machine_id}{space}{name}\n{certificate_request_pem}")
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
        && !request.machine_id.contains(['\n', ' '])
        && !request.name.contains('\n')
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
        self.remove(|old| old.expires < SystemTime::now())?;
        let mut seed = vec![0; KEY_BYTES];
        aws_lc_rs::rand::fill(&mut seed).map_err(io::Error::other)?;
        let key = Ed25519KeyPair::from_seed_unchecked(&seed).map_err(io::Error::other)?;
        self.save(key.public_key().as_ref(), invitation).map(|()| seed)
    }

    pub(crate) fn save(&self, key: &[u8], invitation: &Invitation) -> io::Result<()> {
        files::replace(&self.file(key), serde_json::to_vec(invitation)?)
    }

    /// Returns each with its key, even if it has expired.
    pub(crate) fn all(&self) -> io::Result<Vec<(Vec<u8>, Invitation)>> {
        let mut all = Vec::new();
        for entry in self.0.read_dir().into_iter().flatten() {
            let Ok(key) = hex::decode(entry?.file_name().as_encoded_bytes()) else { continue };
            all.extend(self.get(&key, SystemTime::UNIX_EPOCH)?.map(|invitation| (key, invitation)));
        }
        Ok(all)
    }

    /// Returns how many it has removed.
    pub(crate) fn remove(&self, is_unwanted: impl Fn(&Invitation) -> bool) -> io::Result<usize> {
        let mut unwanted = self.all()?;
        unwanted.retain(|(_, invitation)| is_unwanted(invitation));
        unwanted.iter().try_for_each(|(key, _)| self.redeem(key)).map(|()| unwanted.len())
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
            pool: None,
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
            EnrollRequest { name: "n".into(), ..signed.clone() },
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
