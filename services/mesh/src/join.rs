//! Joining a mesh: from a new home, from one that was alone in its own mesh, or to rejoin.

mod request;

use std::path::{Path, PathBuf};
use std::{fs, io};

use outrigger_transport::{
    Certificate, CredentialFiles, Directory, IdentityFolder, Revocations, files,
};
use outrigger_wire::v1::{EnrollRequest, EnrollResponse, Machine};
use outrigger_wire::{Code, Error};

use crate::authority::{fingerprint, key_file};
use crate::identity::{StagedIdentity, read_outside_credentials};
use crate::new_key::NewKey;
use crate::token::{self, Token};
use crate::{disk_error, invitations, mesh_error};

/// What a home was when it joined.
pub enum PreviousIdentity {
    /// It had no identity.
    Nothing,
    /// It was this machine, alone in a mesh of its own. Its node must stop before the change.
    Alone(Box<Machine>),
    /// It was already a machine of this mesh. Its node may keep running.
    Member,
}

/// An enrolment that the mesh has accepted, but that is not yet installed in the home.
pub struct Enrolled {
    pub before: PreviousIdentity,
    /// The hub at which the home's node should listen.
    pub hub_url: Option<String>,
    home: PathBuf,
    staged: StagedIdentity,
    /// There is no new key if an outside CA issues the certificates.
    key: Option<NewKey>,
    issued: EnrollResponse,
}

/// Redeems an invitation. The home's private key is never sent, and it keeps its id if it has one.
/// `name` is what it calls itself in a pool.
pub async fn enrol(
    home: &Path,
    token: &str,
    name: &str,
    outside: Option<&CredentialFiles>,
) -> Result<Enrolled, Error> {
    let token = Token::parse(token)?;
    if token.has_outside_ca != outside.is_some() {
        let message = if token.has_outside_ca {
            "An outside CA issues that mesh's certificates. Name this machine's files under `[tls]` in config.toml."
        } else {
            "That mesh issues its own certificates. Remove `[tls]` from config.toml."
        };
        return Err(mesh_error(Code::InvalidRequest, message));
    }
    let credentials = outside.map(read_outside_credentials).transpose()?;
    let outside_id = credentials.map(|credentials| credentials.certificate.identity.machine_id);
    let (before, existing_id) = inspect_home(home, &token, outside_id.as_deref())?;
    let staged = StagedIdentity::new(home).map_err(disk_error)?;
    let key = outside.is_none().then(NewKey::generate).transpose().map_err(disk_error)?;
    let request = EnrollRequest {
        certificate_request_pem: key.as_ref().map(|key| key.csr_pem.clone()).unwrap_or_default(),
        name: if token.is_for_pool { name.into() } else { String::new() },
        machine_id: existing_id.or(outside_id).unwrap_or_default(),
        ..Default::default()
    };
    let request = invitations::sign(&token.seed, request).ok_or_else(token::malformed)?;
    let issued = request::enroll(&token, request, outside).await?;
    let hub_url = Some(token.hub_url).filter(|url| !url.is_empty());
    Ok(Enrolled { before, hub_url, home: home.into(), staged, key, issued })
}

/// Whether this is a pool's token, of the mesh that the home has joined.
pub fn has_joined_with(home: &Path, token: &str) -> bool {
    let ca = fs::read_to_string(IdentityFolder::in_home(home).ca_file())
        .and_then(|pem| fingerprint(&pem));
    Token::parse(token)
        .is_ok_and(|token| token.is_for_pool && ca.is_ok_and(|ca| ca == token.ca_fingerprint))
}

/// Returns what the home is now, and its machine id if it has one. `outside_id` is the id in its
/// certificate from an outside CA.
fn inspect_home(
    home: &Path,
    token: &Token,
    outside_id: Option<&str>,
) -> Result<(PreviousIdentity, Option<String>), Error> {
    let folder = IdentityFolder::in_home(home);
    if !folder.0.exists() {
        return Ok((PreviousIdentity::Nothing, None));
    }
    let ca = fs::read_to_string(folder.ca_file()).and_then(|pem| fingerprint(&pem));
    let own =
        fs::read_to_string(folder.cert_file()).ok().and_then(|pem| Certificate::from_pem(&pem));
    let own = own.map(|certificate| certificate.identity);
    let has_missed_rotation = own.as_ref().is_some_and(|own| own.mesh == token.rejoined_mesh)
        && !key_file(&folder).exists();
    if ca.map_err(disk_error)? == token.ca_fingerprint || has_missed_rotation {
        let id = outside_id.map(Into::into).or(own.map(|own| own.machine_id));
        let id = id.ok_or_else(|| disk_error(io::Error::other("cert.pem has no identity")))?;
        return Ok((PreviousIdentity::Member, Some(id)));
    }
    let revocations = Revocations::open(&folder).map_err(disk_error)?;
    let mut machines = Directory::in_home(home).machines().map_err(disk_error)?;
    machines.retain(|machine| !revocations.has(&machine.id));
    match machines.pop().filter(|last| last.holds_ca && machines.is_empty()) {
        Some(own) if outside_id.is_some_and(|id| id != own.id) => {
            let message = format!(
                "This home's sessions belong to the machine id {}. Have the certificate under \
                 `[tls]` issued for that id.",
                own.id
            );
            Err(mesh_error(Code::Conflict, message))
        }
        Some(own) => Ok((PreviousIdentity::Alone(own.clone().into()), Some(own.id))),
        None => {
            let message = "This home is in another mesh, with other machines. If it made that mesh, \
                           revoke them first. Otherwise set `OUTRIGGER_HOME` to a new folder.";
            Err(mesh_error(Code::Conflict, message))
        }
    }
}

impl Enrolled {
    /// Writes the new identity into the home.
    pub fn install(self) -> Result<(), Error> {
        let Self { before, home, staged, key, issued, .. } = self;
        let install = || -> io::Result<()> {
            let folder = match before {
                PreviousIdentity::Member => IdentityFolder::in_home(&home),
                _ => staged.folder(),
            };
            // The chain may have been left behind, and an old CA's revocations cannot be checked.
            let has_new_ca =
                fs::read_to_string(folder.ca_file()).is_ok_and(|old| old != issued.ca_pem);
            for stale in [folder.bundles_file()]
                .into_iter()
                .chain(has_new_ca.then(|| folder.revocations_file()))
            {
                if stale.exists() {
                    fs::remove_file(stale)?;
                }
            }
            files::replace(&folder.ca_file(), &issued.ca_pem)?;
            let revocations = Revocations::open(&folder)?;
            revocations.adopt(&*revocations.verify(issued.revocations)?)?;
            if let Some(key) = key {
                key.install(&folder, &issued.certificate_pem)?;
            }
            let _lock = folder.lock("machines")?;
            Directory::write(&folder.machines_file(), &issued.machines)?;
            match before {
                PreviousIdentity::Nothing => staged.commit(),
                PreviousIdentity::Alone(_) => staged.commit_replacing(),
                PreviousIdentity::Member => Ok(()),
            }
        };
        install().map_err(disk_error)
    }
}
