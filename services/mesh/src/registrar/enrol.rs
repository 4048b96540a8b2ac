//! Redeeming an invitation. A refused request does not use it up.

use std::time::SystemTime;

use outrigger_transport::{Directory, Peer};
use outrigger_wire::v1::{EnrollRequest, EnrollResponse, Machine};
use outrigger_wire::{Code, Error};
use uuid::Uuid;

use super::{Registrar, requested_key};
use crate::invitations::{self, Invitation};
use crate::{disk_error, mesh_error};

pub(crate) fn invalid_invitation() -> Error {
    mesh_error(Code::Unauthorized, "The invitation is used, expired or unknown. Ask for a new one.")
}

impl Registrar {
    /// `caller` is `None` unless it presented a certificate.
    pub(crate) fn enroll(
        &self,
        caller: Option<&Peer>,
        request: &EnrollRequest,
    ) -> Result<EnrollResponse, Error> {
        if !invitations::is_signed(request) {
            return Err(invalid_invitation());
        }
        let certificate_pem = self.roster.update(|machines| {
            let stored = self.invitations.get(&request.invitation, SystemTime::now());
            let is_void =
                |invitation: &Invitation| self.network.revocations().has(&invitation.inviter);
            let invitation = stored.map_err(disk_error)?.filter(|invitation| !is_void(invitation));
            let mut invitation = invitation.ok_or_else(invalid_invitation)?;
            let mut machine = self.invited_machine(machines, &invitation, request)?;
            if let Some(terms) = &mut invitation.pool {
                terms.admit(machines, &machine.id)?;
            }
            machine.keys.clear();
            let certificate_pem = if self.network.has_outside_ca() {
                self.check_outside_certificate(caller, &machine, request)?;
                String::new()
            } else {
                let key = requested_key(&request.certificate_request_pem)?;
                machine.temporary = invitation.ttl.is_some();
                self.certify(&mut machine, &key, invitation.ttl.unwrap_or(self.lifetime))?
            };
            let spent = match invitation.pool {
                Some(_) => self.invitations.save(&request.invitation, &invitation),
                None => self.invitations.redeem(&request.invitation),
            };
            spent.map_err(disk_error)?;
            self.attendance.note(&machine.id, None);
            tracing::info!(identity = %self.identity(&machine), "enrolled `{}`", machine.name);
            machines.retain(|old| old.id != machine.id);
            machines.push(machine);
            Ok(certificate_pem)
        })?;
        Ok(EnrollResponse {
            certificate_pem,
            ca_pem: self.authority()?.pem,
            machines: self.network.known_machines()?,
            revocations: self.network.revocations().current().signed(),
        })
    }

    /// Finds or creates the invited machine's record.
    fn invited_machine(
        &self,
        machines: &mut Vec<Machine>,
        invitation: &Invitation,
        request: &EnrollRequest,
    ) -> Result<Machine, Error> {
        let revoked = self.network.revocations().current();
        let Invitation { name, user, role, rejoins, pool, .. } = invitation;
        let existing_id = &request.machine_id;
        if let Some(id) = rejoins {
            if !existing_id.is_empty() && existing_id != id {
                let message = format!(
                    "That invitation is for `{name}`, and this home is another machine's. Use it there, or in a new home."
                );
                return Err(mesh_error(Code::Conflict, message));
            }
            let known = machines.iter().find(|known| known.id == *id && revoked.find(id).is_none());
            return known.cloned().ok_or_else(invalid_invitation);
        }
        let own_name = if pool.is_some() {
            self.worker_name(machines, name, &request.name)
        } else {
            name.clone()
        };
        self.check_vacancy(machines, &own_name)?;
        let id =
            if existing_id.is_empty() { Uuid::new_v4().to_string() } else { existing_id.into() };
        if revoked.find(&id).is_some() {
            let message = "This home's machine was revoked. Join from a new home.";
            return Err(mesh_error(Code::Unauthorized, message));
        }
        if let Some(known) = Directory::find_among(machines, &id) {
            let message = format!(
                "This home is in the mesh already. If its certificate has expired, ask for \
                 `outrigger invite {} --rejoin`.",
                known.name
            );
            return Err(mesh_error(Code::Conflict, message));
        }
        // An id that looked like a name could stand in for a machine that joins later.
        let is_uuid = Uuid::try_parse(&id).is_ok_and(|uuid| uuid.to_string() == id);
        if !is_uuid && !self.network.has_outside_ca() {
            let message = "A machine's id is a UUID, in lower case.";
            return Err(mesh_error(Code::InvalidRequest, message));
        }
        Ok(Machine {
            id,
            name: own_name,
            pool: pool.as_ref().map(|_| name.clone()).unwrap_or_default(),
            ephemeral: pool.as_ref().is_some_and(|terms| terms.is_ephemeral),
            user: user.clone(),
            role: *role,
            ..Default::default()
        })
    }

    /// An outside CA has fixed the caller's identity, so the invitation must agree with it.
    fn check_outside_certificate(
        &self,
        caller: Option<&Peer>,
        machine: &Machine,
        request: &EnrollRequest,
    ) -> Result<(), Error> {
        if caller == Some(&self.identity(machine)) && request.certificate_request_pem.is_empty() {
            return Ok(());
        }
        let message = "The certificate under `[tls]` is not of this mesh, or not for the user and \
                       the role that were invited. Have one of them changed.";
        Err(mesh_error(Code::Unauthorized, message))
    }
}
