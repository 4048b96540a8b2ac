//! Revoking a machine.

use std::sync::Arc;

use outrigger_transport::{Directory, Peer, Revoked};
use outrigger_wire::v1::{Machine, Revocation, RevocationList, RevokeResponse};
use outrigger_wire::{Code, Error, blocking, limits};
use uuid::Uuid;

use super::Registrar;
use crate::{disk_error, mesh_error};

impl Registrar {
    /// Adds the machine to the signed list of revocations, and sends that to every node.
    pub(crate) async fn revoke(
        self: Arc<Self>,
        admin: Peer,
        name_or_id: String,
    ) -> Result<RevokeResponse, Error> {
        let revocation = self.find_target(&admin, &name_or_id)?;
        let registrar = self.clone();
        let entry = revocation.clone();
        let number = blocking(move || registrar.store_revocation(entry)).await?;
        tracing::info!(%admin, ?revocation, "revoked a machine");
        let mut answers = self.roster.exchange_revocations().await?;
        let has_revocation = |list: &Arc<Revoked>| list.names.contains_key(&revocation.machine_id);
        answers.retain(|(_, list)| !list.as_ref().is_some_and(has_revocation));
        let untold = answers.into_iter().map(|(machine, _)| machine.name).collect();
        Ok(RevokeResponse { revocation: Some(revocation), number, untold })
    }

    fn find_target(&self, admin: &Peer, name_or_id: &str) -> Result<Revocation, Error> {
        if let Some(revoked) = self.network.revocations().current().find(name_or_id) {
            return Ok(revoked);
        }
        let machines = self.network.known_machines()?;
        // A list that was restored from a backup may lack a machine whose certificate still works.
        let unlisted = Uuid::try_parse(name_or_id).ok().map(|id| id.to_string());
        let unlisted = unlisted.map(|id| Machine { name: id.clone(), id, ..Default::default() });
        let wanted = unlisted.as_ref().map_or(name_or_id, |unlisted| &unlisted.id);
        let machine =
            Directory::find_among(&machines, wanted).or(unlisted.as_ref()).ok_or_else(|| {
                let message = format!(
                    "No machine is called `{name_or_id:.63}`. `outrigger machines` lists them."
                );
                mesh_error(Code::NotFound, message)
            })?;
        let message = if machine.holds_ca {
            "The machine that holds the CA cannot be revoked. Run `outrigger ca move` first. If it is lost, make a new mesh."
        } else if machine.id == admin.machine_id {
            "A machine cannot revoke itself. Run this on another `admin`."
        } else {
            return Ok(Revocation { machine_id: machine.id.clone(), name: machine.name.clone() });
        };
        Err(mesh_error(Code::InvalidRequest, message))
    }

    /// Adds `revocation` to the stored list unless it is there, and returns the list's number.
    fn store_revocation(&self, revocation: Revocation) -> Result<u64, Error> {
        let revocations = self.network.revocations();
        let _lock = self.network.folder().lock("signing").map_err(disk_error)?;
        let mut list = revocations.current();
        let mut names = list.names.clone();
        if names.insert(revocation.machine_id, revocation.name).is_none() {
            if names.len() > limits::REVOCATIONS {
                let message = "A mesh can revoke 16,384 machines, and no more. Make a new mesh.";
                return Err(mesh_error(Code::LimitExceeded, message));
            }
            let entries =
                names.into_iter().map(|(machine_id, name)| Revocation { machine_id, name });
            let next = RevocationList { number: list.number + 1, revocations: entries.collect() };
            let signed = self.authority()?.sign(&next).map_err(disk_error)?;
            list = revocations.verify(vec![signed]).map_err(disk_error)?;
        }
        revocations.adopt(&list).map(|()| list.number).map_err(disk_error)
    }
}
