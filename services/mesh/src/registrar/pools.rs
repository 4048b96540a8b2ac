//! Invitations for the workers of a pool, and the coming and going of ephemeral ones.

use std::time::{Duration, SystemTime};

use outrigger_transport::Directory;
use outrigger_wire::v1::{InviteRequest, Machine, MachineRole};
use outrigger_wire::{Code, Error, limits};

use super::{Caller, Registrar, has_expired, has_key};
use crate::invitations::{Invitation, PoolTerms};
use crate::{CERTIFICATE_LIFETIMES, check_name, disk_error, is_usable_name, mesh_error};

const TOKEN_LIFETIME: Duration = Duration::from_secs(30 * 24 * 60 * 60);
const POOL_NAME_BYTES: usize = 32;
/// This leaves room for a suffix.
const WORKER_NAME_BYTES: usize = 56;

impl PoolTerms {
    /// Counts one more worker, if there is room.
    pub(super) fn admit(&mut self, machines: &[Machine], id: &str) -> Result<(), Error> {
        let is_listed =
            |id: &String| machines.iter().any(|machine| machine.id == *id && !machine.revoked);
        self.members.retain(|member| !self.is_ephemeral || is_listed(member));
        if self.members.len() >= self.uses {
            let message = format!(
                "The invitation has admitted its {} workers. Ask for a new one.",
                self.uses
            );
            return Err(mesh_error(Code::LimitExceeded, message));
        }
        self.members.push(id.into());
        Ok(())
    }
}

impl Registrar {
    /// `invitation` has the inviter and the user.
    pub(super) fn pool_invitation(
        &self,
        request: &InviteRequest,
        invitation: Invitation,
    ) -> Result<Invitation, Error> {
        let InviteRequest { pool, uses, ephemeral, .. } = request;
        check_name("pool", pool)?;
        let life = request.ttl.map_or(Some(TOKEN_LIFETIME), |ttl| ttl.try_into().ok());
        let life = life.filter(|life| CERTIFICATE_LIFETIMES.contains(life));
        let fault = if !request.name.is_empty()
            || request.rejoin
            || !matches!(request.role(), MachineRole::Unspecified | MachineRole::Worker)
        {
            "A pool's machines are workers, and name themselves."
        } else if pool.len() > POOL_NAME_BYTES
            || *uses as usize > limits::MACHINES
            || life.is_none()
        {
            "A pool's name has at most 32 characters, `--uses` is at most 1,024, and `--ttl` from 5 s to 365 days."
        } else if self.is_anothers(pool, &invitation.user)? {
            "Another user has a pool of that name. Choose another."
        } else {
            let terms = PoolTerms {
                uses: (*uses).max(1) as usize,
                is_ephemeral: *ephemeral,
                ..Default::default()
            };
            let expires = SystemTime::now() + life.unwrap_or_default();
            return Ok(Invitation {
                name: pool.clone(),
                role: MachineRole::Worker.into(),
                expires,
                pool: Some(terms),
                ..invitation
            });
        };
        Err(mesh_error(Code::InvalidRequest, fault))
    }

    fn is_anothers(&self, pool: &str, user: &str) -> Result<bool, Error> {
        let invited = self.invitations.all().map_err(disk_error)?.into_iter();
        let invited = invited.filter(|(_, it)| it.pool.is_some()).map(|(_, it)| (it.name, it.user));
        let listed = self
            .network
            .known_machines()?
            .into_iter()
            .filter(|it| !it.revoked)
            .map(|it| (it.pool, it.user));
        Ok(invited
            .chain(listed)
            .any(|(name, whose)| name.eq_ignore_ascii_case(pool) && whose != user))
    }

    pub(crate) fn withdraw(&self, pool: &str) -> Result<usize, Error> {
        let is_its = |invitation: &Invitation| {
            invitation.pool.is_some() && invitation.name.eq_ignore_ascii_case(pool)
        };
        self.roster.update(|_| self.invitations.remove(is_its).map_err(disk_error))
    }

    /// A worker's name starts with its pool's, so that it cannot pose as a machine that is yet to join.
    pub(super) fn worker_name(&self, machines: &[Machine], pool: &str, wanted: &str) -> String {
        let prefix = format!("{pool}-");
        let own = wanted.strip_prefix(&prefix).unwrap_or(wanted);
        let name = format!("{prefix}{}", if is_usable_name(own) { own } else { "worker" });
        let name = limits::clipped(&name, WORKER_NAME_BYTES);
        let is_taken = Directory::find_among(machines, name).is_some()
            || self.network.revocations().current().find(name).is_some();
        if is_taken { format!("{name}-{:06x}", fastrand::u32(..1 << 24)) } else { name.into() }
    }

    /// Notes that a node is up, and lists again an ephemeral worker that was taken for gone.
    pub(crate) fn note_presence(&self, caller: &Caller) -> Result<(), Error> {
        let id = &caller.peer.machine_id;
        if self.has_recorded_key(caller) {
            self.attendance.note(id, None);
            return Ok(());
        }
        self.roster.update(|machines| {
            if Directory::find_among(machines, id).is_none() {
                self.readmit(machines, caller)?;
            }
            let is_on_record = self.is_on_record(machines, caller)?;
            if !is_on_record && self.step()? != outrigger_wire::v1::RotationStep::Unspecified {
                return Err(super::off_record());
            }
            self.attendance.note(id, None);
            Ok(())
        })
    }

    fn readmit(&self, machines: &mut Vec<Machine>, caller: &Caller) -> Result<(), Error> {
        for (key, mut invitation) in self.invitations.all().map_err(disk_error)? {
            let Some(terms) = &mut invitation.pool else { continue };
            let Some(index) =
                terms.departed.iter().position(|record| record["id"] == caller.peer.machine_id)
            else {
                continue;
            };
            let record = outrigger_wire::from_json::<Machine>(terms.departed.remove(index)).ok();
            let Some(mut worker) =
                record.filter(|worker| caller.key.is_some_and(|key| has_key(worker, &key)))
            else {
                continue;
            };
            terms.admit(machines, &worker.id)?;
            worker.name = self.worker_name(machines, &worker.pool, &worker.name);
            self.check_vacancy(machines, &worker.name)?;
            self.invitations.save(&key, &invitation).map_err(disk_error)?;
            machines.push(worker);
        }
        Ok(())
    }

    /// Takes the ephemeral workers that have been silent for `grace` off the list.
    pub(crate) fn drop_departed(&self, grace: Duration) -> Result<(), Error> {
        self.roster.update(|machines| {
            let is_gone = |machine: &mut Machine| {
                machine.ephemeral && self.attendance.silence(&machine.id) > grace
            };
            let gone = Vec::from_iter(machines.extract_if(.., is_gone));
            if gone.is_empty() {
                return Ok(());
            }
            for (key, mut invitation) in self.invitations.all().map_err(disk_error)? {
                let Some(terms) = &mut invitation.pool else { continue };
                terms.departed.retain(|record| {
                    outrigger_wire::from_json(record.clone())
                        .is_ok_and(|worker| !has_expired(&worker))
                });
                let own = gone.iter().filter(|worker| terms.members.contains(&worker.id));
                terms.departed.extend(own.flat_map(outrigger_wire::to_json));
                self.invitations.save(&key, &invitation).map_err(disk_error)?;
            }
            for worker in gone {
                tracing::info!("`{}` has been gone a while, and leaves the list", worker.name);
                self.attendance.forget(&worker.id);
            }
            Ok(())
        })
    }
}
