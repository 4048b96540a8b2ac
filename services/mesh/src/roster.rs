//! Keeping this machine's list of machines.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use outrigger_transport::{Network, Service};
use outrigger_wire::v1::mesh_service_client::MeshServiceClient;
use outrigger_wire::v1::{AnnounceRequest, Machine, Presence};
use outrigger_wire::{Code, Error, FEATURES, Operation, VERSION};
use prost::Message;

use crate::disk_fault;

/// With this limit, the whole list fits in one message.
const PRESENCE_BYTES: usize = 2048;
const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(3);

/// Tells this machine's executor where some of the machine's services can be reached.
pub async fn announce(network: &Network, services: &[Service], address: &str) -> Result<(), Error> {
    let presence = Presence {
        addresses: services.iter().map(|service| (service.name().into(), address.into())).collect(),
        version: VERSION.into(),
        features: FEATURES.iter().map(ToString::to_string).collect(),
    };
    let mut mesh = MeshServiceClient::new(network.own(Service::Executor));
    let announced = mesh.announce(AnnounceRequest { presence: Some(presence) }).await;
    announced.map(drop).map_err(|status| Error::from_call(&status, Operation::Mesh, network.name()))
}

#[derive(Clone)]
pub(crate) struct Roster {
    pub(crate) network: Network,
    writing: Arc<Mutex<()>>,
}

impl Roster {
    pub(crate) fn new(network: Network) -> Self {
        Self { network, writing: Arc::default() }
    }

    pub(crate) fn read(&self) -> Result<Vec<Machine>, Error> {
        self.network.directory().machines().map_err(disk_fault)
    }

    /// Edits the list, one caller at a time. Blocks on the disk.
    pub(crate) fn change(
        &self,
        edit: impl FnOnce(&mut Vec<Machine>) -> Result<(), Error>,
    ) -> Result<Vec<Machine>, Error> {
        let _writing = self.writing.lock().unwrap_or_else(PoisonError::into_inner);
        let before = self.read()?;
        let mut machines = before.clone();
        edit(&mut machines)?;
        if machines != before {
            self.network.directory().save(&machines).map_err(disk_fault)?;
        }
        Ok(machines)
    }

    /// Records what a machine says of itself. Blocks on the disk.
    pub(crate) fn record(
        &self,
        machine_id: &str,
        mut said: Presence,
    ) -> Result<Vec<Machine>, Error> {
        self.change(|machines| {
            let machine = machines.iter_mut().find(|machine| machine.id == machine_id);
            let machine = machine.ok_or_else(|| {
                let message = "This machine is no longer in the mesh. Join again, from a new home.";
                Operation::Mesh.error(Code::Unauthorized, message)
            })?;
            for (service, address) in machine.presence.take().unwrap_or_default().addresses {
                said.addresses.entry(service).or_insert(address);
            }
            if said.encoded_len() > PRESENCE_BYTES {
                let message = "A machine's addresses, version and features are limited to 2 KiB.";
                return Err(Operation::Mesh.error(Code::LimitExceeded, message));
            }
            machine.presence = Some(said);
            Ok(())
        })
    }

    /// Announces this machine to the one that holds the CA, and takes over its list.
    pub(crate) async fn exchange(&self) -> Result<(), Error> {
        let own_id = self.network.me().machine_id.clone();
        let machines = self.read()?;
        let founder = machines.iter().find(|machine| machine.holds_ca && machine.id != own_id);
        let presence =
            machines.iter().find(|m| m.id == own_id).and_then(|own| own.presence.clone());
        let (Some(founder), Some(_)) = (founder, &presence) else { return Ok(()) };

        let mut mesh = MeshServiceClient::new(self.network.channel(&founder.id, Service::Executor));
        let call =
            tokio::time::timeout(EXCHANGE_TIMEOUT, mesh.announce(AnnounceRequest { presence }));
        let answer =
            call.await.unwrap_or_else(|_| Err(tonic::Status::unavailable("no answer in time")));
        let answer =
            answer.map_err(|status| Error::from_call(&status, Operation::Mesh, &founder.name))?;

        let roster = self.clone();
        let adopt = move |machines: &mut Vec<Machine>| {
            // Our own record may have changed meanwhile.
            machines.retain(|machine| machine.id == own_id);
            machines.extend(answer.into_inner().machines.into_iter().filter(|m| m.id != own_id));
            Ok(())
        };
        blocking(move || roster.change(adopt).map(drop)).await
    }
}

pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|error| disk_fault(error.into()))?
}
