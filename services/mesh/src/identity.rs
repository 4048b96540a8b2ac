//! How a home gets its identity: by making a mesh, or by joining one.

use std::path::Path;
use std::{fs, io};

use outrigger_transport::{Channel, Directory, IdentityFolder, Peer, files, tls};
use outrigger_wire::v1::mesh_service_client::MeshServiceClient;
use outrigger_wire::v1::{EnrollRequest, EnrollResponse, Machine, MachineRole};
use outrigger_wire::{Code, Error, Operation};
use rcgen::{CertificateParams, KeyPair};
use tempfile::TempDir;
use uuid::Uuid;

use crate::authority::Authority;
use crate::token::{self, Token};
use crate::{check_name, disk_fault};

/// The first machine of a mesh.
#[derive(Clone, Copy, Debug)]
pub struct Founder<'a> {
    pub name: &'a str,
    pub user: &'a str,
}

/// Makes a new mesh, with this home as its admin. If another process of the home has just done
/// so, that mesh stands.
pub fn found(home: &Path, founder: Founder<'_>) -> Result<(), Error> {
    check_name("machine", founder.name)?;
    check_name("user", founder.user)?;
    let identity = Peer {
        mesh: Uuid::new_v4().simple().to_string(),
        user: founder.user.into(),
        machine_id: Uuid::new_v4().to_string(),
        role: MachineRole::Admin,
    };
    let machine = Machine {
        id: identity.machine_id.clone(),
        name: founder.name.into(),
        user: identity.user.clone(),
        role: identity.role.into(),
        presence: None,
        holds_ca: true,
    };
    let make = || {
        let draft = Draft::new(home)?;
        let authority = Authority::create(&identity.mesh, &draft.folder())?;
        let certificate_pem = authority.issue(&identity, &draft.key)?;
        draft.finish(&EnrollResponse {
            certificate_pem,
            ca_pem: authority.pem,
            machines: vec![machine],
        })
    };
    match make() {
        Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => Ok(()),
        other => other.map_err(disk_fault),
    }
}

/// Enrols this home with an invitation. Its key never leaves it.
pub async fn join(home: &Path, token: &str) -> Result<(), Error> {
    let Token { address, machine_id, ca_fingerprint, secret } = Token::parse(token)?;
    let ca_fingerprint = ca_fingerprint.try_into().map_err(|_| token::malformed())?;
    if IdentityFolder::in_home(home).0.exists() {
        let message = "This home is already in a mesh, and this version cannot move it to another. \
                       Set `OUTRIGGER_HOME` to a new folder, and join from there.";
        return Err(Operation::Mesh.error(Code::Unsupported, message));
    }
    let draft = Draft::new(home).map_err(disk_fault)?;
    let request =
        CertificateParams::default().serialize_request(&draft.key).and_then(|csr| csr.pem());
    let certificate_request_pem = request.map_err(io::Error::other).map_err(disk_fault)?;

    let tls = tls::enrolling(ca_fingerprint).map_err(disk_fault)?;
    let dialled = address.clone();
    let mut mesh =
        MeshServiceClient::new(Channel::dial(tls, &machine_id, move || Ok(dialled.clone())));
    let enrolled =
        mesh.enroll(EnrollRequest { secret: secret.into(), certificate_request_pem }).await;
    let enrolled =
        enrolled.map_err(|status| Error::from_call(&status, Operation::Mesh, &address))?;
    draft.finish(enrolled.get_ref()).map_err(disk_fault)
}

/// An identity folder that is not in its place yet.
struct Draft<'a> {
    home: &'a Path,
    temporary: TempDir,
    key: KeyPair,
}

impl<'a> Draft<'a> {
    fn new(home: &'a Path) -> io::Result<Self> {
        let key = KeyPair::generate().map_err(io::Error::other)?;
        Ok(Self { home, temporary: TempDir::with_prefix_in("identity.", home)?, key })
    }

    fn folder(&self) -> IdentityFolder {
        IdentityFolder(self.temporary.path().into())
    }

    fn finish(mut self, issued: &EnrollResponse) -> io::Result<()> {
        let folder = self.folder();
        files::replace(&folder.key_file(), self.key.serialize_pem())?;
        files::replace(&folder.cert_file(), &issued.certificate_pem)?;
        files::replace(&folder.ca_file(), &issued.ca_pem)?;
        Directory::write(&folder.machines_file(), &issued.machines)?;
        fs::rename(&folder.0, IdentityFolder::in_home(self.home).0)?;
        self.temporary.disable_cleanup(true);
        fs::File::open(self.home)?.sync_all()
    }
}
