//! Creating a home's identity folder, and founding a mesh.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use outrigger_transport::{CredentialFiles, Credentials, Directory, IdentityFolder, Peer};
use outrigger_wire::v1::{Machine, MachineRole};
use outrigger_wire::{Code, Error};
use rcgen::KeyPair;
use rustix::fs::{CWD, RenameFlags};
use tempfile::TempDir;
use uuid::Uuid;

use crate::authority::Authority;
use crate::{check_name, disk_error, mesh_error};

/// The first machine of a mesh.
#[derive(Clone, Copy, Debug)]
pub struct Founder<'a> {
    pub name: &'a str,
    pub user: &'a str,
    pub certificate_life: Duration,
    /// Credentials from an outside CA. They determine the mesh, the user and the machine's id.
    pub outside: Option<&'a CredentialFiles>,
}

/// Creates a mesh with this home as its admin. If another process has just done so for the same
/// home, that mesh is kept.
pub fn create_mesh(home: &Path, founder: Founder<'_>) -> Result<(), Error> {
    check_name("machine", founder.name)?;
    check_name("user", founder.user)?;
    let identity = match founder.outside {
        Some(files) => read_outside_credentials(files)?.certificate.identity,
        None => Peer {
            mesh: Uuid::new_v4().simple().to_string(),
            user: founder.user.into(),
            machine_id: Uuid::new_v4().to_string(),
            role: MachineRole::Admin,
        },
    };
    if identity.role != MachineRole::Admin {
        let message = "Only an `admin` makes a mesh, and the certificate under `[tls]` has another \
                       role. Run `outrigger join TOKEN` first.";
        return Err(mesh_error(Code::Unauthorized, message));
    }
    let mut machine = Machine {
        id: identity.machine_id.clone(),
        name: founder.name.into(),
        user: identity.user.clone(),
        role: identity.role.into(),
        holds_ca: true,
        ..Default::default()
    };
    let create = || {
        let staged = StagedIdentity::new(home)?;
        let folder = staged.folder();
        let authority = Authority::create(&identity.mesh, &folder)?;
        if founder.outside.is_none() {
            let key = KeyPair::generate().map_err(io::Error::other)?;
            let (certificate, expiry) =
                authority.issue(&identity, &key, founder.certificate_life)?;
            folder.replace_credentials(&certificate, &key.serialize_pem())?;
            machine.expire_time = Some(expiry.into());
        }
        Directory::write(&folder.machines_file(), &[machine])?;
        staged.commit()
    };
    match create() {
        Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => Ok(()),
        other => other.map_err(disk_error),
    }
}

pub(crate) fn read_outside_credentials(files: &CredentialFiles) -> Result<Credentials, Error> {
    files.read().map_err(|error| {
        let message = "The files under `[tls]` in config.toml cannot be used. Fix them.";
        mesh_error(Code::InvalidRequest, message).because(&error)
    })
}

/// An identity folder that is built in a temporary directory and then moved into the home.
pub(crate) struct StagedIdentity {
    home: PathBuf,
    temporary: TempDir,
}

impl StagedIdentity {
    pub(crate) fn new(home: &Path) -> io::Result<Self> {
        Ok(Self { home: home.into(), temporary: TempDir::with_prefix_in("identity.", home)? })
    }

    pub(crate) fn folder(&self) -> IdentityFolder {
        IdentityFolder(self.temporary.path().into())
    }

    /// Fails if the home has an identity.
    pub(crate) fn commit(mut self) -> io::Result<()> {
        fs::rename(self.temporary.path(), IdentityFolder::in_home(&self.home).0)?;
        self.temporary.disable_cleanup(true);
        fs::File::open(&self.home)?.sync_all()
    }

    /// Atomically swaps this folder with the home's identity folder, and removes the old one.
    pub(crate) fn commit_replacing(self) -> io::Result<()> {
        let new = self.temporary.path();
        let old = IdentityFolder::in_home(&self.home).0;
        rustix::fs::renameat_with(CWD, new, CWD, old, RenameFlags::EXCHANGE)?;
        fs::File::open(&self.home)?.sync_all()?;
        self.temporary.close()
    }
}
