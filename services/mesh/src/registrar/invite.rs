//! Creating an invitation and its token.

use std::time::{Duration, SystemTime};

use outrigger_transport::{Directory, Peer, Service, node_address};
use outrigger_wire::v1::{InviteRequest, InviteResponse, MachineRole, RotationStep};
use outrigger_wire::{Code, Error};

use super::Registrar;
use crate::invitations::{self, Invitation};
use crate::token::Token;
use crate::{CERTIFICATE_LIFETIMES, check_name, disk_error, mesh_error};

impl Registrar {
    pub(crate) fn invite(
        &self,
        admin: &Peer,
        request: InviteRequest,
    ) -> Result<InviteResponse, Error> {
        if self.step()? == RotationStep::Issue {
            let message =
                "The CA is being replaced. Finish that first, with `outrigger ca rotate`.";
            return Err(mesh_error(Code::Conflict, message));
        }
        let invitation = self.build_invitation(admin, &request)?;
        let presence = self.network.founder()?.presence;
        let mut presence =
            presence.ok_or_else(|| mesh_error(Code::Unavailable, "The node is still starting."))?;
        let address = presence.addresses.remove(Service::Executor.name()).unwrap_or_default();
        let is_client = invitation.role == i32::from(MachineRole::Client);
        let hub_url = match request.hub_url {
            url if url.is_empty() => {
                presence.hub_urls.first().filter(|_| !is_client).cloned().unwrap_or_default()
            }
            url if node_address(&url).is_some() && !is_client => url,
            _ => {
                let message = "A hub is `https://HOST:PORT`, and a `client` needs none.";
                return Err(mesh_error(Code::InvalidRequest, message));
            }
        };
        let token = Token {
            address: address.clone(),
            machine_id: self.network.me().machine_id.clone(),
            ca_fingerprint: crate::authority::fingerprint(&self.authority()?.pem)
                .map_err(disk_error)?,
            seed: self.roster.update(|_| self.invitations.add(&invitation).map_err(disk_error))?,
            founder_hub_urls: presence.hub_urls,
            hub_url: hub_url.clone(),
            has_outside_ca: self.network.has_outside_ca(),
            rejoined_mesh: if request.rejoin { admin.mesh.clone() } else { String::new() },
            is_for_pool: invitation.pool.is_some(),
        };
        tracing::info!(?invitation, "made an invitation");
        let Invitation { user, role, expires, .. } = invitation;
        let expire_time = Some(expires.into());
        Ok(InviteResponse { token: token.print(), address, expire_time, user, role, hub_url })
    }

    fn build_invitation(&self, admin: &Peer, request: &InviteRequest) -> Result<Invitation, Error> {
        let InviteRequest { name, user, .. } = request;
        let invitation = Invitation {
            name: name.clone(),
            user: if user.is_empty() { &admin.user } else { user }.clone(),
            role: MachineRole::Member.into(),
            expires: SystemTime::now() + invitations::LIFETIME,
            inviter: admin.machine_id.clone(),
            ttl: None,
            rejoins: None,
            pool: None,
        };
        check_name("user", &invitation.user)?;
        if !request.pool.is_empty() {
            return self.pool_invitation(request, invitation);
        }
        if request.uses > 1 || request.ephemeral {
            return Err(mesh_error(Code::InvalidRequest, "`uses` and `ephemeral` need a `pool`."));
        }
        check_name("machine", name)?;
        let mut machines = self.network.known_machines()?;
        let (user, role, rejoins) = if request.rejoin {
            if !user.is_empty() || request.role() != MachineRole::Unspecified {
                let message = "A machine that rejoins keeps its user and its role. Leave them out.";
                return Err(mesh_error(Code::InvalidRequest, message));
            }
            let known = Directory::find_among(&machines, name)
                .filter(|machine| !machine.revoked && !machine.holds_ca);
            let known = known.ok_or_else(|| {
                let message = format!(
                    "`{name}` cannot rejoin: it is unknown, revoked, or holds the CA. `outrigger \
                     machines` lists the mesh."
                );
                mesh_error(Code::NotFound, message)
            })?;
            if known.temporary && request.ttl.is_none() {
                let message = format!("`{name}` was invited with `--ttl`. Give that again.");
                return Err(mesh_error(Code::InvalidRequest, message));
            }
            (known.user.clone(), known.role(), Some(known.id.clone()))
        } else {
            self.check_vacancy(&mut machines, name)?;
            let role = Some(request.role()).filter(|role| *role != MachineRole::Unspecified);
            (invitation.user.clone(), role.unwrap_or(MachineRole::Member), None)
        };
        let check_ttl = |ttl| {
            let ttl =
                Duration::try_from(ttl).ok().filter(|ttl| CERTIFICATE_LIFETIMES.contains(ttl));
            ttl.filter(|_| role == MachineRole::Client && !self.network.has_outside_ca())
                .ok_or_else(|| {
                    let message = "`--ttl` is from 5 s to 365 days, and only for a `client` whose \
                               certificate the mesh's own CA issues.";
                    mesh_error(Code::InvalidRequest, message)
                })
        };
        let ttl = request.ttl.map(check_ttl).transpose()?;
        Ok(Invitation { user, role: role.into(), ttl, rejoins, ..invitation })
    }
}
