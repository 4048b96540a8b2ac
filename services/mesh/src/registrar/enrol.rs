//! Redeeming an invitation. A request that is refused does not spend it.

use std::time::SystemTime;

use outrigger_transport::{Directory, Peer};
use outrigger_wire::v1::{EnrollRequest, EnrollResponse, Machine};
use outrigger_wire::{Code, Error};
use uuid::Uuid;

use super::{Registrar, requested_key};
use crate::invitations::{self, Invitation};
use crate::{disk_fault, refusal};

pub(crate) fn uninvited() -> Error {
    refusal(Code::Unauthorized, "The invitation is used, expired or unknown. Ask for a new one.")
}

impl Registrar {
    /// `caller` is there if it showed a certificate.
    pub(crate) fn enroll(
        &self,
        caller: Option<&Peer>,
        request: &EnrollRequest,
    ) -> Result<EnrollResponse, Error> {
        if !invitations::is_signed(request) {
            return Err(uninvited());
        }
        let certificate_pem = self.roster.change(|machines| {
            let open = self.invitations.get(&request.invitation, SystemTime::now());
            let is_void = |it: &Invitation| self.network.revocations().has(&it.inviter);
            let invitation = open.map_err(disk_fault)?.filter(|it| !is_void(it));
            let invitation = invitation.ok_or_else(uninvited)?;
            let mut machine = self.record(machines, &invitation, &request.machine_id)?;
            let certificate_pem = if self.network.has_outside_ca() {
                self.check_shown(caller, &machine, request)?;
                String::new()
            } else {
                let key = requested_key(&request.certificate_request_pem)?;
                machine.temporary = invitation.ttl.is_some();
                self.certify(&mut machine, &key, invitation.ttl.unwrap_or(self.life))?
            };
            self.invitations.spend(&request.invitation).map_err(disk_fault)?;
            tracing::info!(identity = %self.identity(&machine), "enrolled `{}`", machine.name);
            machines.retain(|old| old.id != machine.id);
            machines.push(machine);
            Ok(certificate_pem)
        })?;
        Ok(EnrollResponse {
            certificate_pem,
            ca_pem: self.authority.pem.clone(),
            machines: self.network.known_machines()?,
            revocations: self.network.revocations().current().signed(),
        })
    }

    /// The record of the invited machine, whose home has the id `kept`, or none.
    fn record(
        &self,
        machines: &mut Vec<Machine>,
        invitation: &Invitation,
        kept: &str,
    ) -> Result<Machine, Error> {
        let revoked = self.network.revocations().current();
        let Invitation { name, user, role, rejoins, .. } = invitation;
        if let Some(id) = rejoins {
            if !kept.is_empty() && kept != id {
                let message = format!(
                    "That invitation is for `{name}`, and this home is another machine's. Use it there, or in a new home."
                );
                return Err(refusal(Code::Conflict, message));
            }
            let known = machines.iter().find(|known| known.id == *id && revoked.find(id).is_none());
            return known.cloned().ok_or_else(uninvited);
        }
        self.make_room(machines, name)?;
        let id = if kept.is_empty() { Uuid::new_v4().to_string() } else { kept.into() };
        if revoked.find(&id).is_some() {
            let message = "This home's machine was revoked. Join from a new home.";
            return Err(refusal(Code::Unauthorized, message));
        }
        if let Some(known) = Directory::find_among(machines, &id) {
            let message = format!(
                "This home is in the mesh already. If its certificate has ended, ask for \
                 `outrigger invite {} --rejoin`.",
                known.name
            );
            return Err(refusal(Code::Conflict, message));
        }
        // An id that looked like a name could stand in for a machine that joins later.
        let is_uuid = Uuid::try_parse(&id).is_ok_and(|read| read.to_string() == id);
        if !is_uuid && !self.network.has_outside_ca() {
            return Err(refusal(Code::InvalidRequest, "A machine's id is a UUID, in lower case."));
        }
        Ok(Machine {
            id,
            name: name.clone(),
            user: user.clone(),
            role: *role,
            ..Default::default()
        })
    }

    /// An outside CA has settled the identity, so the invitation can only agree with it.
    fn check_shown(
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
        Err(refusal(Code::Unauthorized, message))
    }
}
