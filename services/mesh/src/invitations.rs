//! Open invitations: one file each, named by the hash of its secret.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use outrigger_transport::{IdentityFolder, files};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub(crate) const LIFE: Duration = Duration::from_secs(60 * 60);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Invitation {
    pub(crate) name: String,
    pub(crate) user: String,
    /// A `MachineRole`.
    pub(crate) role: i32,
    pub(crate) expires: SystemTime,
}

pub(crate) struct Invitations(PathBuf);

impl Invitations {
    pub(crate) fn in_folder(folder: &IdentityFolder) -> Self {
        Self(folder.0.join("invitations"))
    }

    /// Stores an invitation, and gives its secret.
    pub(crate) fn add(&self, invitation: &Invitation) -> io::Result<Vec<u8>> {
        fs::create_dir_all(&self.0)?;
        for entry in fs::read_dir(&self.0)? {
            let entry = entry?;
            if entry.metadata()?.modified()?.elapsed().is_ok_and(|age| age > LIFE) {
                fs::remove_file(entry.path())?;
            }
        }
        let mut secret = vec![0; 32];
        let random = rustls::crypto::aws_lc_rs::default_provider().secure_random;
        random.fill(&mut secret).map_err(|_| io::Error::other("no randomness"))?;
        files::replace(&self.file(&secret), serde_json::to_vec(invitation)?)?;
        Ok(secret)
    }

    /// Spends the invitation that has this secret, if it is still open.
    pub(crate) fn take(&self, secret: &[u8], now: SystemTime) -> io::Result<Option<Invitation>> {
        let stored = match fs::read(self.file(secret)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        fs::remove_file(self.file(secret))?;
        fs::File::open(&self.0)?.sync_all()?;
        let invitation: Invitation = serde_json::from_slice(&stored)?;
        Ok((now < invitation.expires).then_some(invitation))
    }

    fn file(&self, secret: &[u8]) -> PathBuf {
        self.0.join(hex::encode(Sha256::digest(secret)))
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
        let invitation =
            Invitation { name: "n".into(), user: "u".into(), role: 1, expires: now + LIFE };
        let (first, second) =
            (invitations.add(&invitation).unwrap(), invitations.add(&invitation).unwrap());

        assert_eq!(invitations.take(b"guess", now).unwrap(), None);
        assert_eq!(invitations.take(&first, now).unwrap(), Some(invitation));
        assert_eq!(invitations.take(&first, now).unwrap(), None);
        assert_eq!(invitations.take(&second, now + LIFE).unwrap(), None);
    }
}
