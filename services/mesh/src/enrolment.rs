//! Inviting and enrolling, on the machine that holds the CA. These block on the disk.

use std::time::SystemTime;

use outrigger_transport::{Peer, Service};
use outrigger_wire::v1::{
    EnrollRequest, EnrollResponse, InviteRequest, InviteResponse, Machine, MachineRole,
};
use outrigger_wire::{Code, Error, Operation, limits};
use rcgen::CertificateSigningRequestParams;

use crate::authority::Authority;
use crate::invitations::{self, Invitation, Invitations};
use crate::roster::Roster;
use crate::token::Token;
use crate::{check_name, disk_fault};

pub(crate) struct Registrar {
    pub(crate) authority: Authority,
    pub(crate) invitations: Invitations,
    pub(crate) roster: Roster,
}

impl Registrar {
    pub(crate) fn invite(
        &self,
        admin: &Peer,
        request: InviteRequest,
    ) -> Result<InviteResponse, Error> {
        let role = match request.role() {
            MachineRole::Unspecified => MachineRole::Member,
            MachineRole::Client => {
                let message = "This version has no `client` role. Invite a `member`.";
                return Err(Operation::Mesh.error(Code::Unsupported, message));
            }
            role => role,
        };
        let InviteRequest { name, user, .. } = request;
        let user = if user.is_empty() { admin.user.clone() } else { user };
        check_name("machine", &name)?;
        check_name("user", &user)?;
        let machines = self.roster.read()?;
        check_room(&machines, &name)?;

        let machine_id = self.roster.network.me().machine_id.clone();
        let own = machines.into_iter().find(|machine| machine.id == machine_id);
        let address = own.and_then(|own| own.presence?.addresses.remove(Service::Executor.name()));
        let starting = || Operation::Mesh.error(Code::Unavailable, "The node is still starting.");
        let address = address.ok_or_else(starting)?;

        let expires = SystemTime::now() + invitations::LIFE;
        let invitation = Invitation { name, user: user.clone(), role: role.into(), expires };
        let token = Token {
            address: address.clone(),
            machine_id,
            ca_fingerprint: self.authority.fingerprint().map_err(disk_fault)?.into(),
            secret: self.invitations.add(&invitation).map_err(disk_fault)?,
        };
        tracing::info!(?invitation, %admin, "made an invitation");
        Ok(InviteResponse {
            token: token.print(),
            address,
            expire_time: Some(expires.into()),
            user,
        })
    }

    pub(crate) fn enroll(&self, request: &EnrollRequest) -> Result<EnrollResponse, Error> {
        let pem = &request.certificate_request_pem;
        let requested = CertificateSigningRequestParams::from_pem(pem).map_err(|error| {
            let message = "The certificate request is not valid PKCS #10 in PEM.";
            Operation::Mesh.error(Code::InvalidRequest, message).because(&error)
        })?;
        let mut certificate_pem = String::new();
        let machines = self.roster.change(|machines| {
            let taken = self.invitations.take(&request.secret, SystemTime::now());
            let Invitation { name, user, role, .. } =
                taken.map_err(disk_fault)?.ok_or_else(uninvited)?;
            check_room(machines, &name)?;
            let id = uuid::Uuid::new_v4().to_string();
            let machine = Machine { id, name, user, role, presence: None, holds_ca: false };
            let identity = Peer {
                mesh: self.roster.network.me().mesh.clone(),
                user: machine.user.clone(),
                machine_id: machine.id.clone(),
                role: machine.role(),
            };
            certificate_pem =
                self.authority.issue(&identity, &requested.public_key).map_err(disk_fault)?;
            tracing::info!(%identity, "enrolled `{}`", machine.name);
            machines.retain(|old| !old.name.eq_ignore_ascii_case(&machine.name));
            machines.push(machine);
            Ok(())
        })?;
        Ok(EnrollResponse { certificate_pem, ca_pem: self.authority.pem.clone(), machines })
    }
}

pub(crate) fn uninvited() -> Error {
    let message = "The invitation is used, expired or unknown. Ask for a new one.";
    Operation::Mesh.error(Code::Unauthorized, message)
}

/// The name of a machine that never came up is free again: its `join` may have been cut off.
fn check_room(machines: &[Machine], name: &str) -> Result<(), Error> {
    if machines.iter().any(|old| old.name.eq_ignore_ascii_case(name) && old.presence.is_some()) {
        let message = format!("A machine is already called `{name}`. Choose another name.");
        return Err(Operation::Mesh.error(Code::Conflict, message));
    }
    if machines.len() >= limits::MACHINES {
        let message = "The mesh is at its limit of 1,024 machines.";
        return Err(Operation::Mesh.error(Code::LimitExceeded, message));
    }
    Ok(())
}
