//! The operations that only the CA's machine performs. All of them block on the disk.

mod enrol;
mod invite;
mod pools;
mod revoke;
mod rotate;

use std::time::{Duration, SystemTime};

use outrigger_transport::{Directory, Network, Peer, tls};
use outrigger_wire::v1::{Machine, RotationStep};
use outrigger_wire::{Code, Error, limits};
use rcgen::{CertificateSigningRequestParams, PublicKey, PublicKeyData};

pub(crate) use self::enrol::invalid_invitation;
use crate::attendance::Attendance;
use crate::authority::{Authority, key_file};
use crate::invitations::Invitations;
use crate::roster::Roster;
use crate::trust::newest_bundle;
use crate::{disk_error, mesh_error};

/// A machine can crash between the issue of a certificate and its use, and two commands can renew at once.
const RECORDED_KEYS: usize = 3;
/// An ephemeral worker's certificate lasts no longer, since nobody revokes one that has gone.
const EPHEMERAL_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);

pub(crate) struct Registrar {
    network: Network,
    invitations: Invitations,
    roster: Roster,
    /// Temporary clients get their invitation's lifetime instead.
    lifetime: Duration,
    attendance: Attendance,
}

/// Who makes a call. A thief of the CA's key can show any identity, but not that machine's key.
pub(crate) struct Caller {
    pub(crate) peer: Peer,
    /// A call from inside this process has none.
    pub(crate) key: Option<[u8; 32]>,
}

pub(crate) fn has_key(machine: &Machine, key: &[u8]) -> bool {
    machine.keys.iter().any(|recorded| recorded == key)
}

fn has_expired(machine: &Machine) -> bool {
    let expiry = machine.expire_time.and_then(|expiry| SystemTime::try_from(expiry).ok());
    expiry.is_some_and(|expiry| expiry < SystemTime::now())
}

impl Registrar {
    pub(crate) fn new(network: &Network, lifetime: Duration) -> Self {
        Self {
            network: network.clone(),
            invitations: Invitations::in_folder(network.folder()),
            roster: Roster(network.clone()),
            lifetime,
            attendance: Attendance::default(),
        }
    }

    /// Whether this machine holds the CA now. Only then may any other method be called.
    pub(crate) fn is_holder(&self) -> bool {
        key_file(self.network.folder()).exists()
    }

    fn authority(&self) -> Result<Authority, Error> {
        Authority::load(self.network.folder()).map_err(disk_error)
    }

    fn step(&self) -> Result<RotationStep, Error> {
        Ok(newest_bundle(&self.network)?.unwrap_or_default().step())
    }

    /// Whether the caller has a key that is on record for it. A machine that joined under a version which
    /// recorded none gets its first here, unless the CA is being replaced.
    fn is_on_record(&self, machines: &mut [Machine], caller: &Caller) -> Result<bool, Error> {
        let Some(key) = caller.key.filter(|_| !self.network.has_outside_ca()) else {
            return Ok(true);
        };
        let Some(machine) =
            machines.iter_mut().find(|machine| self.identity(machine) == caller.peer)
        else {
            return Ok(false);
        };
        if machine.keys.is_empty() && self.step()? == RotationStep::Unspecified {
            machine.keys.push(key.to_vec().into());
        }
        Ok(has_key(machine, &key) || key == self.network.credentials().certificate.key)
    }

    /// Refuses a caller whose key is not on record.
    pub(crate) fn check_on_record(&self, caller: &Caller) -> Result<(), Error> {
        let is_on_record = self.has_recorded_key(caller)
            || self.roster.update(|machines| self.is_on_record(machines, caller))?;
        is_on_record.then_some(()).ok_or_else(off_record)
    }

    /// The usual case, which every node's poll meets. It neither locks nor copies the list.
    fn has_recorded_key(&self, caller: &Caller) -> bool {
        let listed = self.network.directory().find(&caller.peer.machine_id).ok().flatten();
        listed.zip(caller.key).is_some_and(|(machine, key)| {
            self.identity(&machine) == caller.peer && has_key(&machine, &key)
        })
    }

    /// Issues a certificate for a machine's new key.
    ///
    /// After this machine was restored from a backup, honest keys are off the record. So such a machine is
    /// still renewed by the same CA, but its new key is not recorded.
    pub(crate) fn renew(&self, caller: &Caller, key: &impl PublicKeyData) -> Result<String, Error> {
        if self.network.has_outside_ca() {
            let message = "An outside CA issues this mesh's certificates. Ask it for a new one.";
            return Err(mesh_error(Code::Unsupported, message));
        }
        self.roster.update(|machines| {
            let is_on_record = self.is_on_record(machines, caller)?;
            let machine = machines.iter_mut().find(|machine| self.identity(machine) == caller.peer);
            let machine = machine.filter(|machine| !machine.temporary).ok_or_else(|| {
                let message = "This certificate is not one that is renewed. Ask for an invitation.";
                mesh_error(Code::Unauthorized, message)
            })?;
            if !is_on_record {
                if self.step()? != RotationStep::Unspecified {
                    return Err(off_record());
                }
                let recorded = machine.keys.clone();
                return self
                    .certify(machine, key, self.lifetime)
                    .inspect(|_| machine.keys = recorded);
            }
            // The key that is in use must stay, however often its renewal is cut short.
            machine.keys.sort_by_key(|recorded| caller.key.is_none_or(|key| *recorded != key[..]));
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

    /// Issues a certificate, and stores its expiry time and its key in the machine's record.
    fn certify(
        &self,
        machine: &mut Machine,
        key: &impl PublicKeyData,
        lifetime: Duration,
    ) -> Result<String, Error> {
        let identity = self.identity(machine);
        let lifetime = if machine.ephemeral { lifetime.min(EPHEMERAL_LIFETIME) } else { lifetime };
        let (pem, expiry) =
            self.authority()?.issue(&identity, key, lifetime).map_err(disk_error)?;
        machine.keys.insert(0, tls::fingerprint(&key.subject_public_key_info()).to_vec().into());
        machine.keys.truncate(RECORDED_KEYS);
        machine.expire_time = Some(expiry.into());
        tracing::info!(%identity, "issued a certificate to `{}`", machine.name);
        Ok(pem)
    }

    /// Drops obsolete records, and checks that one more machine may join under this name.
    fn check_vacancy(&self, machines: &mut Vec<Machine>, name: &str) -> Result<(), Error> {
        let revoked = self.network.revocations().current();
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

fn off_record() -> Error {
    let message = "This machine's key is not the one on record. Have an admin run `outrigger invite NAME --rejoin` for it.";
    mesh_error(Code::Unauthorized, message)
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
