//! The mesh as one process of a machine sees it.

mod machines;
mod pools;

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use outrigger_wire::Error;
use outrigger_wire::v1::{Machine, MachineRole};
use parking_lot::Mutex;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use crate::standing::Connections;
use crate::{
    Channel, CredentialFiles, Credentials, Destination, DialTarget, Dialer, Directory, Greeting,
    Handler, IdentityFolder, Keyring, Peer, Revocations, Route, Service, greeting,
};

const NO_NODE: &str =
    "This home is a client, and has no node. Name one of your machines, or run the command there.";

/// This machine's identity, and channels to every machine. It is cheap to clone.
#[derive(Clone)]
pub struct Network(Arc<Shared>);

struct Shared {
    me: Peer,
    name: String,
    pool: String,
    connections: Arc<Connections>,
    folder: IdentityFolder,
    keyring: Arc<Keyring>,
    revocations: Arc<Revocations>,
    directory: Directory,
    channels: Mutex<HashMap<(String, Service), Channel>>,
}

impl Network {
    /// Reads a home's identity, which may be outside its dates. It opens no connection.
    pub fn open(home: &Path) -> io::Result<Self> {
        Self::with_files(home, IdentityFolder::in_home(home).files())
    }

    /// Does what [`Network::open`] does, with files that may come from an outside CA.
    pub fn with_files(home: &Path, files: CredentialFiles) -> io::Result<Self> {
        let folder = IdentityFolder::in_home(home);
        let directory = Directory::in_home(home);
        let keyring = Arc::new(Keyring::open(files)?);
        let me = keyring.current().certificate.identity.clone();
        let own = directory.machines()?.into_iter().find(|machine| machine.id == me.machine_id);
        let own = own.filter(|own| own.user == me.user && own.role() == me.role);
        let other = || io::Error::other(format!("{me} is not the identity that this home has"));
        let Machine { name, pool, .. } = own.ok_or_else(other)?;
        let connections = Arc::default();
        let revocations = Arc::new(Revocations::open(&folder)?);
        let channels = Mutex::default();
        Ok(Self(Arc::new(Shared {
            me,
            name,
            pool,
            connections,
            folder,
            keyring,
            revocations,
            directory,
            channels,
        })))
    }

    pub fn me(&self) -> &Peer {
        &self.0.me
    }

    /// This machine's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The name of this machine's pool, which is empty if it is in none.
    pub fn pool(&self) -> &str {
        &self.0.pool
    }

    pub(crate) fn keyring(&self) -> &Arc<Keyring> {
        &self.0.keyring
    }

    pub(crate) fn connections(&self) -> &Arc<Connections> {
        &self.0.connections
    }

    /// Whether this home has no node.
    pub fn is_client(&self) -> bool {
        self.me().role == MachineRole::Client
    }

    pub fn folder(&self) -> &IdentityFolder {
        &self.0.folder
    }

    pub fn files(&self) -> &CredentialFiles {
        &self.0.keyring.files
    }

    pub fn has_outside_ca(&self) -> bool {
        *self.files() != self.folder().files()
    }

    /// Returns the credentials as their files are now.
    pub fn credentials(&self) -> Arc<Credentials> {
        self.0.keyring.current()
    }

    pub fn revocations(&self) -> &Arc<Revocations> {
        &self.0.revocations
    }

    pub fn directory(&self) -> &Directory {
        &self.0.directory
    }

    pub fn dialer(&self) -> Dialer {
        Dialer::Member(self.0.keyring.clone(), Some(self.0.revocations.clone()))
    }

    /// Makes calls to these services of this machine go straight to `handler`.
    pub fn serve_in_process(&self, services: &[Service], handler: &Handler) {
        for service in services {
            let channel = Channel::in_process(handler.clone(), self.me().clone());
            self.0.channels.lock().insert((self.me().machine_id.clone(), *service), channel);
        }
    }

    /// Returns a channel to a service of any machine, this one included, by any route.
    pub fn channel(&self, machine_id: &str, service: Service) -> Channel {
        let dial = || self.dial(machine_id, service, Route::Any);
        self.0.channels.lock().entry((machine_id.to_owned(), service)).or_insert_with(dial).clone()
    }

    /// Returns a channel that uses only `route`. The route is ignored for this machine itself.
    pub fn channel_by(&self, route: &Route, machine_id: &str, service: Service) -> Channel {
        if *route == Route::Any || machine_id == self.me().machine_id {
            self.channel(machine_id, service)
        } else {
            self.dial(machine_id, service, route.clone())
        }
    }

    /// Returns a channel to a service of this machine.
    pub fn own(&self, service: Service) -> Channel {
        self.channel(&self.me().machine_id, service)
    }

    /// Returns a channel that shares its connection with no other, and so waits for no earlier
    /// attempt.
    pub fn dial(&self, machine_id: &str, service: Service, route: Route) -> Channel {
        let (directory, id) = (self.0.directory.clone(), machine_id.to_owned());
        let is_own = id == self.me().machine_id;
        if is_own && self.is_client() {
            return Channel::unroutable(NO_NODE);
        }
        let to = Destination { machine_id: Some(id.clone()), service };
        Channel::dial(self.dialer(), to, move || {
            if is_own {
                return Ok(vec![DialTarget::Direct(directory.local_address(service)?)]);
            }
            let presence = directory.find(&id)?.and_then(|machine| machine.presence);
            let own_hub = directory.local_address(Service::Executor).ok();
            Ok(DialTarget::along(&route, &presence.unwrap_or_default(), service, own_hub))
        })
    }

    /// Whether a machine's executor answers.
    pub async fn is_reachable(&self, machine_id: &str) -> bool {
        let mut health = HealthClient::new(self.channel(machine_id, Service::Executor));
        health.check(HealthCheckRequest::default()).await.is_ok()
    }

    /// Exchanges revocations with a machine. It gives up after a few seconds.
    pub async fn greet(&self, machine: &Machine) -> Result<Greeting, Error> {
        let channel = self.dial(&machine.id, Service::Executor, Route::Any);
        let greeting = greeting::greet(channel.clone(), self.revocations(), &machine.name).await?;
        Ok(Greeting { reached: channel.reached(), ..greeting })
    }
}
