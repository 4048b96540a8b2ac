//! Joining a mesh: as a new home, as one that was alone in its own, or as one that is back.

mod call;

use std::path::{Path, PathBuf};
use std::{fs, io};

use outrigger_transport::{CredentialFiles, Directory, IdentityFolder, Revocations, files};
use outrigger_wire::v1::{EnrollRequest, EnrollResponse, Machine};
use outrigger_wire::{Code, Error};

use crate::authority::fingerprint;
use crate::identity::{Draft, read_outside};
use crate::renewal::NewKey;
use crate::token::{self, Token};
use crate::{disk_fault, invitations, refusal};

/// What a home was when it joined.
pub enum Before {
    /// It had no identity.
    Nothing,
    /// This machine, alone in a mesh of its own. Its node must stop before the change.
    Alone(Box<Machine>),
    /// The same machine of the same mesh. Its node may go on running.
    Member,
}

/// An enrolment that the mesh has accepted, and the home does not have yet.
pub struct Enrolled {
    pub before: Before,
    /// For the home's node to dial.
    pub hub_url: Option<String>,
    home: PathBuf,
    draft: Draft,
    /// `None` with an outside CA.
    key: Option<NewKey>,
    issued: EnrollResponse,
}

/// Redeems an invitation for this home. Its key never leaves it, and it keeps its id if it has one.
pub async fn enrol(
    home: &Path,
    token: &str,
    outside: Option<&CredentialFiles>,
) -> Result<Enrolled, Error> {
    let token = Token::parse(token)?;
    if token.has_outside_ca != outside.is_some() {
        let message = match token.has_outside_ca {
            true => {
                "An outside CA issues that mesh's certificates. Name this machine's files under `[tls]` in config.toml."
            }
            false => "That mesh issues its own certificates. Remove `[tls]` from config.toml.",
        };
        return Err(refusal(Code::InvalidRequest, message));
    }
    let shown = outside.map(read_outside).transpose()?.map(|it| it.certificate.identity.machine_id);
    let (before, kept) = before(home, &token, shown.as_deref())?;
    let draft = Draft::new(home).map_err(disk_fault)?;
    let key = outside.is_none().then(NewKey::generate).transpose().map_err(disk_fault)?;
    let request = EnrollRequest {
        certificate_request_pem: key.as_ref().map(|key| key.request.clone()).unwrap_or_default(),
        machine_id: kept.or(shown).unwrap_or_default(),
        ..Default::default()
    };
    let request = invitations::sign(&token.seed, request).ok_or_else(token::malformed)?;
    let issued = call::enroll(&token, request, outside).await?;
    let hub_url = Some(token.hub_url).filter(|url| !url.is_empty());
    Ok(Enrolled { before, hub_url, home: home.into(), draft, key, issued })
}

/// Also gives the id that the home has. `shown` is that of its certificate from an outside CA.
fn before(
    home: &Path,
    token: &Token,
    shown: Option<&str>,
) -> Result<(Before, Option<String>), Error> {
    let folder = IdentityFolder::in_home(home);
    if !folder.0.exists() {
        return Ok((Before::Nothing, None));
    }
    let ca = fs::read_to_string(folder.ca_file()).and_then(|pem| fingerprint(&pem));
    if ca.map_err(disk_fault)? == token.ca_fingerprint {
        let own = || folder.files().read().map(|own| own.certificate.identity.machine_id);
        return Ok((
            Before::Member,
            Some(shown.map_or_else(own, |id| Ok(id.into())).map_err(disk_fault)?),
        ));
    }
    let revocations = Revocations::open(&folder).map_err(disk_fault)?;
    let mut machines = Directory::in_home(home).machines().map_err(disk_fault)?;
    machines.retain(|machine| !revocations.has(&machine.id));
    match machines.pop().filter(|last| last.holds_ca && machines.is_empty()) {
        Some(own) if shown.is_some_and(|id| id != own.id) => {
            let message = format!(
                "This home's sessions belong to the machine id {}. Have the certificate under \
                 `[tls]` issued for that id.",
                own.id
            );
            Err(refusal(Code::Conflict, message))
        }
        Some(own) => Ok((Before::Alone(own.clone().into()), Some(own.id))),
        None => {
            let message = "This home is in another mesh, with other machines. If it made that mesh, \
                           revoke them first. Otherwise set `OUTRIGGER_HOME` to a new folder.";
            Err(refusal(Code::Conflict, message))
        }
    }
}

impl Enrolled {
    /// Gives the home its identity.
    pub fn install(self) -> Result<(), Error> {
        let Self { before, home, draft, key, issued, .. } = self;
        let install = || -> io::Result<()> {
            let folder = match before {
                Before::Member => IdentityFolder::in_home(&home),
                _ => draft.folder(),
            };
            files::replace(&folder.ca_file(), &issued.ca_pem)?;
            let revocations = Revocations::open(&folder)?;
            revocations.adopt(&*revocations.verify(issued.revocations)?)?;
            if let Some(key) = key {
                key.install(&folder, &issued.certificate_pem)?;
            }
            let _alone = folder.lock("machines")?;
            Directory::write(&folder.machines_file(), &issued.machines)?;
            match before {
                Before::Nothing => draft.place(),
                Before::Alone(_) => draft.displace(),
                Before::Member => Ok(()),
            }
        };
        install().map_err(disk_fault)
    }
}
