//! Finding machines.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use outrigger_wire::v1::mesh_service_client::MeshServiceClient;
use outrigger_wire::v1::{ListMachinesRequest, Machine};
use outrigger_wire::{Code, Error, Operation};
use tonic::Status;

use crate::{Directory, Network, Service, greeting, node_address};

const LIST_TIMEOUT: Duration = Duration::from_secs(3);

impl Network {
    /// Whether a machine can own this user's sessions.
    pub fn may_own(&self, machine: &Machine) -> bool {
        machine.user == self.me().user && machine.is_owner()
    }

    /// Returns this home's stored list, updated with its revocations, which may be newer.
    pub fn known_machines(&self) -> Result<Vec<Machine>, Error> {
        self.known_where(|_| true)
    }

    fn known_where(&self, is_wanted: impl Fn(&Machine) -> bool) -> Result<Vec<Machine>, Error> {
        let stored = self.directory().current().map_err(|error| self.unreadable_list(&error))?;
        let mut machines = Vec::from_iter(stored.iter().filter(|it| is_wanted(it)).cloned());
        let revoked = self.revocations().current();
        for machine in machines.iter_mut().filter(|machine| revoked.names.contains_key(&machine.id))
        {
            machine.revoked = true;
            machine.presence = None;
        }
        Ok(machines)
    }

    /// Returns a number that changes whenever [`Self::known_machines`] does.
    pub fn list_version(&self) -> Result<u64, Error> {
        let stamp = self.directory().stamp().map_err(|error| self.unreadable_list(&error))?;
        let revoked = self.revocations().current().names.len();
        Ok(BuildHasherDefault::<DefaultHasher>::new().hash_one((stamp, revoked)))
    }

    fn unreadable_list(&self, error: &std::io::Error) -> Error {
        let message = format!("`{}` cannot read its list of machines.", self.name());
        Operation::Mesh.error(Code::InternalError, message).because(error)
    }

    /// Returns the machine that holds the CA and the authoritative list of machines.
    pub fn founder(&self) -> Result<Machine, Error> {
        self.known_where(|machine| machine.holds_ca)?.into_iter().next().ok_or_else(|| {
            let message = "The list of machines lacks the one that made the mesh. Restore it.";
            Operation::Mesh.error(Code::InternalError, message)
        })
    }

    /// Lists the whole mesh, as fresh as this home can get it.
    pub async fn machines(&self) -> Result<Vec<Machine>, Error> {
        if self.is_client() {
            return self.fetch_machines_for_client().await;
        }
        let mut mesh = MeshServiceClient::new(self.own(Service::Executor));
        let listed = mesh.list_machines(ListMachinesRequest {}).await;
        let listed =
            listed.map_err(|status| Error::from_call(&status, Operation::Mesh, self.name()))?;
        Ok(listed.into_inner().machines)
    }

    /// Only the CA's machine is believed: any other could give a name to a machine of its choice.
    async fn fetch_machines_for_client(&self) -> Result<Vec<Machine>, Error> {
        let founder = self.founder()?;
        let mut mesh = MeshServiceClient::new(self.channel(&founder.id, Service::Executor));
        let listed =
            tokio::time::timeout(LIST_TIMEOUT, mesh.list_machines(ListMachinesRequest {})).await;
        let listed = listed.unwrap_or_else(|_| Err(Status::unavailable("no answer in time")));
        match listed.map_err(|status| Error::from_call(&status, Operation::Mesh, &founder.name)) {
            Ok(listed) => self.save_machines(&listed.into_inner().machines)?,
            Err(error) if error.code() != Code::Unavailable => return Err(error),
            Err(_) => {}
        }
        self.known_machines()
    }

    /// Saves the list unless it lacks this home, which could then not be opened. A read-only home
    /// goes on with the list that it has.
    fn save_machines(&self, machines: &[Machine]) -> Result<(), Error> {
        if machines.iter().any(|machine| machine.id == self.me().machine_id)
            && machines != self.known_machines()?
            && let Err(error) = self.directory().save(machines)
        {
            tracing::warn!(%error, "the list of machines could not be stored");
        }
        Ok(())
    }

    /// Finds the machine with this id or name, and refreshes the list if it is not known yet.
    pub async fn machine(&self, id_or_name: &str) -> Result<Machine, Error> {
        if id_or_name.starts_with(outrigger_wire::POOL_PREFIX) {
            let message = "A pool hosts models, tools and MCP servers. Name one machine for this.";
            return Err(Operation::Mesh.error(Code::InvalidRequest, message));
        }
        let is_named = |machine: &Machine| Directory::is_named(machine, id_or_name);
        let find = || self.known_where(is_named).map(|found| found.into_iter().next());
        // A client has no node that keeps its list fresh.
        let is_fresh = |machine: &Machine| machine.presence.is_some() && !self.is_client();
        if let Some(machine) = find()?.filter(is_fresh) {
            return Ok(machine);
        }
        self.machines().await?;
        find()?.ok_or_else(|| {
            let message =
                format!("No machine is called `{id_or_name}`. `outrigger machines` lists them.");
            Operation::Mesh.error(Code::NotFound, message)
        })
    }

    /// Finds the machine whose node answers at this URL.
    pub async fn machine_at(&self, url: &str) -> Result<Machine, Error> {
        let address = node_address(url).ok_or_else(|| {
            let message = "A node's URL is `https://HOST:PORT`, with nothing after it.";
            Operation::Mesh.error(Code::InvalidRequest, message)
        })?;
        let channel = self.dialer().node_at(&address);
        greeting::greet(channel.clone(), self.revocations(), &address).await?;
        let reached = channel.reached().map(|reached| reached.certificate.identity.machine_id);
        self.machine(&reached.unwrap_or(address)).await
    }
}
