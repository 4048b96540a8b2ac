//! The operations that only the CA's machine performs. All of them block on the disk.

mod enrol;
mod invite;
mod revoke;

use std::time::{Duration, SystemTime};

use outrigger_transport::{Directory, Network, Peer};
use outrigger_wire::v1::Machine;
use outrigger_wire::{Code, Error, limits};
use rcgen::{CertificateSigningRequestParams, PublicKey, PublicKeyData};

pub(crate) use self::enrol::invalid_invitation;
use crate::authority::Authority;
use crate::invitations::Invitations;
use crate::roster::Roster;
use crate::{disk_error, mesh_error};

pub(crate) struct Registrar {
    network: Network,
    authority: Authority,
    invitations: Invitations,
    roster: Roster,
    /// Temporary clients get their invitation's lifetime instead.
    lifetime: Duration,
}

impl Registrar {
    /// Returns `None` on a machine that does not hold the CA.
    pub(crate) fn open(network: &Network, lifetime: Duration) -> Result<Option<Self>, Error> {
        let authority = Authority::load(network.folder()).map_err(disk_error)?;
        Ok(authority.map(|authority| Self {
            network: network.clone(),
            authority,
            invitations: Invitations::in_folder(network.folder()),
            roster: Roster(network.clone()),
            lifetime,
        }))
    }

    /// Issues a certificate for a machine's new key.
    pub(crate) fn renew(&self, caller: &Peer, key: &impl PublicKeyData) -> Result<String, Error> {
        if self.network.has_outside_ca() {
            let message = "An outside CA issues this mesh's certificates. Ask it for a new one.";
            return Err(mesh_error(Code::Unsupported, message));
        }
        self.roster.update(|machines| {
            let machine = machines.iter_mut().find(|machine| self.identity(machine) == *caller);
            let machine = machine.filter(|machine| !machine.temporary).ok_or_else(|| {
                let message = "This certificate is not one that is renewed. Ask for an invitation.";
                mesh_error(Code::Unauthorized, message)
            })?;
            self.certify(machine, key, self.lifetime)
        })
    }

    fn identity(&self, machine: &Machine) -> Peer {
        Peer {
            mesh: self.network.me().mesh.clone(),
            user: machine.user.clone(),
            machine_id: machine.id.clone(),
            role: machine.role(),
        }
    }

    /// Issues a certificate, and stores its expiry time in the machine's record.
    fn certify(
        &self,
        machine: &mut Machine,
        key: &impl PublicKeyData,
        lifetime: Duration,
    ) -> Result<String, Error> {
        let identity = self.identity(machine);
        let (pem, expiry) = self.authority.issue(&identity, key, lifetime).map_err(disk_error)?;
        machine.expire_time = Some(expiry.into());
        tracing::info!(%identity, "issued a certificate to `{}`", machine.name);
        Ok(pem)
    }

    /// Drops obsolete records, and checks that one more machine may join under this name.
    fn check_vacancy(&self, machines: &mut Vec<Machine>, name: &str) -> Result<(), Error> {
        let revoked = self.network.revocations().current();
        let now = SystemTime::now();
        let has_expired = |machine: &Machine| {
            machine
                .expire_time
                .is_some_and(|expiry| SystemTime::try_from(expiry).is_ok_and(|expiry| expiry < now))
        };
        machines.retain(|machine| !(machine.temporary && has_expired(machine)));
        if machines.len() >= limits::MACHINES {
            machines.retain(|machine| !revoked.names.contains_key(&machine.id));
        }
        if revoked.find(name).is_some() {
            let message = format!(
                "`{name}` was revoked, and that name is not given out again. Choose another."
            );
            return Err(mesh_error(Code::Conflict, message));
        }
        if Directory::find_among(machines, name).is_some() {
            let message = format!(
                "A machine is already called `{name}`. Choose another name, or let that one back \
                 in with `outrigger invite {name} --rejoin`."
            );
            return Err(mesh_error(Code::Conflict, message));
        }
        if machines.len() >= limits::MACHINES {
            let message = "The mesh is at its limit of 1,024 machines. Revoke one that is gone.";
            return Err(mesh_error(Code::LimitExceeded, message));
        }
        Ok(())
    }
}

/// Returns the key in a certificate request, whose signature proves that the caller holds it.
pub(crate) fn requested_key(pem: &str) -> Result<PublicKey, Error> {
    CertificateSigningRequestParams::from_pem(pem).map(|request| request.public_key).map_err(
        |error| {
            let message = "The certificate request is not valid PKCS #10 in PEM.";
            mesh_error(Code::InvalidRequest, message).because(&error)
        },
    )
}
