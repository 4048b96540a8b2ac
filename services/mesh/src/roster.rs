//! This machine's copy of the list of machines.

use std::collections::HashMap;
use std::time::Duration;

use outrigger_transport::{Network, Service};
use outrigger_wire::v1::mesh_service_client::MeshServiceClient;
use outrigger_wire::v1::{AnnounceRequest, Machine, MachineRole, Presence};
use outrigger_wire::{Code, Error, FEATURES, Operation, VERSION, blocking};
use parking_lot::Mutex;
use prost::Message;
use tonic::{Response, Status};

use crate::{disk_error, mesh_error};

/// With this limit, the whole list fits in one message.
const MAX_PRESENCE_BYTES: usize = 1536;
const CALL_TIMEOUT: Duration = Duration::from_secs(3);

/// Tells this machine's executor at which address `services` can be reached. By the time it
/// returns, the home has asked which machines were revoked while it was down.
pub async fn announce(network: &Network, services: &[Service], address: &str) -> Result<(), Error> {
    let presence = Presence {
        addresses: services.iter().map(|service| (service.name().into(), address.into())).collect(),
        version: VERSION.into(),
        features: FEATURES.iter().map(ToString::to_string).collect(),
        ..Default::default()
    };
    let mut mesh = MeshServiceClient::new(network.own(Service::Executor));
    let announced =
        mesh.announce(AnnounceRequest { presence: Some(presence), ..Default::default() }).await;
    announced.map(drop).map_err(|status| Error::from_call(&status, Operation::Mesh, network.name()))
}

/// The versions that the list had when it was last adopted.
#[derive(Clone, Copy, Default)]
pub(crate) struct LastSync {
    founders: u64,
    own: u64,
}

#[derive(Clone)]
pub(crate) struct Roster(pub(crate) Network);

impl Roster {
    /// Edits the list, one caller at a time. Blocks on the disk.
    pub(crate) fn update<T>(
        &self,
        edit: impl FnOnce(&mut Vec<Machine>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let _lock = self.0.folder().lock("machines").map_err(disk_error)?;
        let before = self.0.known_machines()?;
        let mut machines = before.clone();
        let result = edit(&mut machines)?;
        // A list may be older than the bundle by which the CA has moved.
        if let Some(bundle) = crate::trust::newest_bundle(&self.0)? {
            machines
                .iter_mut()
                .for_each(|machine| machine.holds_ca = machine.id == bundle.holder_id);
        }
        if machines != before {
            self.0.directory().save(&machines).map_err(disk_error)?;
        }
        Ok(result)
    }

    /// Updates the presence that a machine has announced. Blocks on the disk.
    pub(crate) fn update_presence(
        &self,
        machine_id: &str,
        merge: impl FnOnce(Presence) -> Presence,
    ) -> Result<(), Error> {
        self.update(|machines| {
            let machine = machines.iter_mut().find(|machine| machine.id == machine_id);
            let machine =
                machine.filter(|machine| machine.role() != MachineRole::Client).ok_or_else(|| {
                    let message =
                        "The mesh's list has no such node. Ask for an invitation, and run `outrigger join` in this home.";
                    mesh_error(Code::Unauthorized, message)
                })?;
            let presence = merge(machine.presence.clone().unwrap_or_default());
            if presence.encoded_len() > MAX_PRESENCE_BYTES {
                let message =
                    "A machine's addresses, version and features are limited to 1,536 bytes.";
                return Err(mesh_error(Code::LimitExceeded, message));
            }
            machine.presence = newer(machine.presence.take(), Some(presence));
            Ok(())
        })
    }

    pub(crate) fn own_presence(&self) -> Result<Option<Presence>, Error> {
        let own = self.0.directory().find(&self.0.me().machine_id).map_err(disk_error)?;
        Ok(own.and_then(|own| own.presence))
    }

    /// Announces this machine to the CA's machine, and adopts that machine's list.
    pub(crate) async fn sync_with_founder(&self, last: &Mutex<LastSync>) -> Result<(), Error> {
        let own_id = self.0.me().machine_id.clone();
        let founder = self.0.founder()?;
        let presence = self.own_presence()?.filter(|_| founder.id != own_id);
        if presence.is_none() {
            return Ok(());
        }
        let mut mesh = MeshServiceClient::new(self.0.channel(&founder.id, Service::Executor));
        let LastSync { founders, own } = *last.lock();
        let known_list_version = if own == self.0.list_version()? { founders } else { 0 };
        let request = AnnounceRequest { presence, known_list_version };
        let answer = call_with_timeout(&founder, mesh.announce(request)).await?;
        if !answer.machines.is_empty() {
            let roster = self.clone();
            blocking(move || roster.adopt(answer.machines)).await?;
            *last.lock() = LastSync { founders: answer.list_version, own: self.0.list_version()? };
        }
        Ok(())
    }

    /// Takes the list of the CA's machine. Blocks on the disk.
    pub(crate) fn adopt(&self, listed: Vec<Machine>) -> Result<(), Error> {
        self.update(|machines| {
            adopt(machines, listed, &self.0.me().machine_id);
            Ok(())
        })
    }
}

/// Announcements can arrive out of order, as when three processes start together.
fn newer(known: Option<Presence>, received: Option<Presence>) -> Option<Presence> {
    [known, received].into_iter().flatten().max_by_key(|presence| presence.revision)
}

/// Adopts the authoritative list, unless it lacks this machine, but keeps newer presences.
fn adopt(machines: &mut Vec<Machine>, mut listed: Vec<Machine>, own_id: &str) {
    if !listed.iter().any(|machine| machine.id == own_id) {
        return;
    }
    let mut known: HashMap<_, _> =
        machines.drain(..).map(|machine| (machine.id, machine.presence)).collect();
    for machine in listed.iter_mut().filter(|machine| !machine.revoked) {
        machine.presence = match (known.remove(&machine.id).flatten(), machine.presence.take()) {
            // After a restore from a backup, our presence must outrank what we announced earlier.
            (Some(ours), Some(theirs))
                if machine.id == own_id && theirs.revision > ours.revision =>
            {
                Some(Presence { revision: theirs.revision.saturating_add(1), ..ours })
            }
            (ours, theirs) => newer(theirs, ours),
        };
    }
    *machines = listed;
}

pub(crate) async fn call_with_timeout<T>(
    machine: &Machine,
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> Result<T, Error> {
    let response = tokio::time::timeout(CALL_TIMEOUT, call).await;
    let response = response.unwrap_or_else(|_| Err(Status::unavailable("no answer in time")));
    let failed = |status| Error::from_call(&status, Operation::Mesh, &machine.name);
    response.map(Response::into_inner).map_err(failed)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine(id: &str, revision: u64, version: &str) -> Machine {
        let presence = Presence { revision, version: version.into(), ..Default::default() };
        Machine { id: id.into(), presence: Some(presence), ..Default::default() }
    }

    #[test]
    fn a_list_that_was_overtaken_sets_no_machine_back_and_our_own_word_stands() {
        let mut machines = ["own", "a", "b", "gone"].map(|id| machine(id, 5, "ours")).to_vec();
        let before = machines.clone();
        adopt(&mut machines, vec![machine("a", 9, "theirs")], "own");
        assert_eq!(machines, before);

        let listed = [("own", 7), ("a", 4), ("b", 6), ("new", 1)];
        adopt(&mut machines, listed.map(|(id, rev)| machine(id, rev, "theirs")).into(), "own");
        let expected =
            [("own", 8, "ours"), ("a", 5, "ours"), ("b", 6, "theirs"), ("new", 1, "theirs")];
        assert_eq!(machines, expected.map(|(id, rev, version)| machine(id, rev, version)));
    }
}
