//! The mesh as one process of a machine sees it.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use outrigger_wire::v1::mesh_service_client::MeshServiceClient;
use outrigger_wire::v1::{ListMachinesRequest, Machine};
use outrigger_wire::{Code, Error, Operation};
use rustls::ClientConfig;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use crate::{Channel, Credentials, Directory, Handler, IdentityFolder, Peer, Service, tls};

/// This machine's identity, and channels to every machine. Cheap to clone.
#[derive(Clone)]
pub struct Network(Arc<Shared>);

struct Shared {
    credentials: Credentials,
    name: String,
    tls: Arc<ClientConfig>,
    directory: Directory,
    channels: Mutex<HashMap<(String, Service), Channel>>,
}

impl Network {
    /// Reads a home's identity. It opens no connection.
    pub fn open(home: &Path) -> io::Result<Self> {
        let credentials = IdentityFolder::in_home(home).credentials()?;
        let directory = Directory::in_home(home);
        let own = directory.find(&credentials.identity.machine_id)?;
        let name = own.ok_or_else(|| io::Error::other("this machine is not in its own list"))?.name;
        let tls = tls::client(&credentials)?;
        Ok(Self(Arc::new(Shared { credentials, name, tls, directory, channels: Mutex::default() })))
    }

    pub fn me(&self) -> &Peer {
        &self.0.credentials.identity
    }

    /// This machine's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn credentials(&self) -> &Credentials {
        &self.0.credentials
    }

    pub fn directory(&self) -> &Directory {
        &self.0.directory
    }

    /// Makes calls to these services of this machine go straight to `handler`.
    pub fn serve_in_process(&self, services: &[Service], handler: &Handler) {
        for service in services {
            let channel = Channel::in_process(handler.clone(), self.me().clone());
            self.channels().insert((self.me().machine_id.clone(), *service), channel);
        }
    }

    /// A channel to a service of any machine, this one included.
    pub fn channel(&self, machine_id: &str, service: Service) -> Channel {
        let dial = || {
            let (directory, id) = (self.0.directory.clone(), machine_id.to_owned());
            let is_own = id == self.me().machine_id;
            Channel::dial(self.0.tls.clone(), machine_id, move || match is_own {
                true => directory.local_address(service),
                false => directory.announced_address(&id, service),
            })
        };
        self.channels().entry((machine_id.to_owned(), service)).or_insert_with(dial).clone()
    }

    /// A channel to a service of this machine.
    pub fn own(&self, service: Service) -> Channel {
        self.channel(&self.me().machine_id, service)
    }

    /// Whether a machine's executor answers.
    pub async fn is_reachable(&self, machine_id: &str) -> bool {
        let mut health = HealthClient::new(self.channel(machine_id, Service::Executor));
        health.check(HealthCheckRequest::default()).await.is_ok()
    }

    /// The whole mesh, as fresh as this machine's executor can get it.
    pub async fn machines(&self) -> Result<Vec<Machine>, Error> {
        let mut mesh = MeshServiceClient::new(self.own(Service::Executor));
        let listed = mesh.list_machines(ListMachinesRequest {}).await;
        let listed =
            listed.map_err(|status| Error::from_call(&status, Operation::Mesh, self.name()))?;
        Ok(listed.into_inner().machines)
    }

    /// The machine with this id or name. One that is not known yet is asked for.
    pub async fn machine(&self, id_or_name: &str) -> Result<Machine, Error> {
        let find = || {
            self.0.directory.find(id_or_name).map_err(|error| {
                let message = format!("`{}` cannot read its list of machines.", self.name());
                Operation::Mesh.error(Code::InternalError, message).because(&error)
            })
        };
        if let Some(machine) = find()?.filter(|machine| machine.presence.is_some()) {
            return Ok(machine);
        }
        self.machines().await?;
        find()?.ok_or_else(|| {
            let message =
                format!("No machine is called `{id_or_name}`. `outrigger machines` lists them.");
            Operation::Mesh.error(Code::NotFound, message)
        })
    }

    fn channels(&self) -> MutexGuard<'_, HashMap<(String, Service), Channel>> {
        self.0.channels.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
