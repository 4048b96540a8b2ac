//! What only the machine that holds the CA does. All of it blocks on the disk.

mod enrol;
mod invite;
mod revoke;

use std::time::{Duration, SystemTime};

use outrigger_transport::{Directory, Network, Peer};
use outrigger_wire::v1::Machine;
use outrigger_wire::{Code, Error, limits};
use rcgen::{CertificateSigningRequestParams, PublicKey, PublicKeyData};

pub(crate) use self::enrol::uninvited;
use crate::authority::Authority;
use crate::invitations::Invitations;
use crate::roster::Roster;
use crate::{disk_fault, refusal};

pub(crate) struct Registrar {
    network: Network,
    authority: Authority,
    invitations: Invitations,
    roster: Roster,
    /// Of each certificate, but for a temporary client's.
    life: Duration,
}

impl Registrar {
    /// `None` on a machine that does not hold the CA.
    pub(crate) fn open(network: &Network, life: Duration) -> Result<Option<Self>, Error> {
        let authority = Authority::load(network.folder()).map_err(disk_fault)?;
        Ok(authority.map(|authority| Self {
            network: network.clone(),
            authority,
            invitations: Invitations::in_folder(network.folder()),
            roster: Roster(network.clone()),
            life,
        }))
    }

    /// A certificate for a machine's new key.
    pub(crate) fn renew(&self, caller: &Peer, key: &impl PublicKeyData) -> Result<String, Error> {
        if self.network.has_outside_ca() {
            let message = "An outside CA issues this mesh's certificates. Ask it for a new one.";
            return Err(refusal(Code::Unsupported, message));
        }
        self.roster.change(|machines| {
            let machine = machines.iter_mut().find(|machine| self.identity(machine) == *caller);
            let machine = machine.filter(|machine| !machine.temporary).ok_or_else(|| {
                let message = "This certificate is not one that is renewed. Ask for an invitation.";
                refusal(Code::Unauthorized, message)
            })?;
            self.certify(machine, key, self.life)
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

    /// Issues a certificate, and notes its end in the machine's record.
    fn certify(
        &self,
        machine: &mut Machine,
        key: &impl PublicKeyData,
        life: Duration,
    ) -> Result<String, Error> {
        let identity = self.identity(machine);
        let (pem, end) = self.authority.issue(&identity, key, life).map_err(disk_fault)?;
        machine.expire_time = Some(end.into());
        tracing::info!(%identity, "issued a certificate to `{}`", machine.name);
        Ok(pem)
    }

    /// Checks that one more machine may have this name, after dropping the records that can go.
    fn make_room(&self, machines: &mut Vec<Machine>, name: &str) -> Result<(), Error> {
        let revoked = self.network.revocations().current();
        let now = SystemTime::now();
        let has_ended = |machine: &Machine| {
            machine
                .expire_time
                .is_some_and(|end| SystemTime::try_from(end).is_ok_and(|end| end < now))
        };
        machines.retain(|machine| !(machine.temporary && has_ended(machine)));
        if machines.len() >= limits::MACHINES {
            machines.retain(|machine| !revoked.names.contains_key(&machine.id));
        }
        if revoked.find(name).is_some() {
            let message = format!(
                "`{name}` was revoked, and that name is not given out again. Choose another."
            );
            return Err(refusal(Code::Conflict, message));
        }
        if Directory::find_among(machines, name).is_some() {
            let message = format!(
                "A machine is already called `{name}`. Choose another name, or let that one back \
                 in with `outrigger invite {name} --rejoin`."
            );
            return Err(refusal(Code::Conflict, message));
        }
        if machines.len() >= limits::MACHINES {
            let message = "The mesh is at its limit of 1,024 machines. Revoke one that is gone.";
            return Err(refusal(Code::LimitExceeded, message));
        }
        Ok(())
    }
}

/// The key in a certificate request, whose signature shows that the caller has it.
pub(crate) fn requested_key(pem: &str) -> Result<PublicKey, Error> {
    CertificateSigningRequestParams::from_pem(pem).map(|read| read.public_key).map_err(|error| {
        let message = "The certificate request is not valid PKCS #10 in PEM.";
        refusal(Code::InvalidRequest, message).because(&error)
    })
}
