//! What viewers ask of a user's machines: their sessions and catalogs, and all that a message or a
//! `/NAME` command needs besides a command to its session.

pub mod input;
mod sessions;
pub mod slash;

use std::time::Duration;

use outrigger_manifest::Selection;
use outrigger_transport::{Channel, Network, Service};
use outrigger_viewer::format::short_name;
use outrigger_viewer::launch::ExecutorChoice;
use outrigger_wire::v1::catalog_service_client::CatalogServiceClient;
use outrigger_wire::v1::{
    ApplyEntityRequest, ApplyEntityResponse, DeleteEntityRequest, EntitySummary, GetEntityRequest,
    GetEntityResponse, ListEntitiesRequest, Machine,
};
use outrigger_wire::{Error, Operation};
use tonic::{Response, Status};

pub use self::sessions::{
    FoundSession, SessionListing, find_sessions, latest_in_folder, latest_on, search_sessions,
    shared_sessions,
};

/// How long a listing waits for another machine.
pub const PATIENCE: Duration = Duration::from_secs(3);

/// One machine's catalog.
pub struct Catalog {
    rpc: CatalogServiceClient<Channel>,
    pub machine: Machine,
}

impl Catalog {
    pub fn of(network: &Network, machine: &Machine) -> Self {
        let rpc = CatalogServiceClient::new(network.channel(&machine.id, Service::Executor));
        Self { rpc, machine: machine.clone() }
    }

    /// The entities of an entity type, and how many of the catalog's files cannot be read.
    pub async fn list(&self, kind: &str) -> Result<(Vec<EntitySummary>, u32), Error> {
        let mut request = ListEntitiesRequest { kind: kind.into(), page_token: String::new() };
        let mut entities = Vec::new();
        loop {
            let page =
                self.unwrap_response(self.rpc.clone().list_entities(request.clone()).await)?;
            entities.extend(page.entities);
            if page.next_page_token.is_empty() {
                return Ok((entities, page.broken_files));
            }
            request.page_token = page.next_page_token;
        }
    }

    pub async fn get(&self, kind: &str, name: &str) -> Result<GetEntityResponse, Error> {
        let request = GetEntityRequest { kind: kind.into(), name: name.into() };
        self.unwrap_response(self.rpc.clone().get_entity(request).await)
    }

    /// The text of an entity's file. An empty `kind` matches a manifest or a definition.
    pub async fn text(&self, kind: &str, name: &str) -> Result<String, Error> {
        let get = async |kind: &str| self.get(kind, name).await.map(|entity| entity.text);
        if !kind.is_empty() {
            return get(kind).await;
        }
        match get("agent-manifest").await {
            Err(missing) => get("agent-definition").await.map_err(|_| missing),
            found => found,
        }
    }

    /// Stores an entity. `name` is used only if `text` does not name it.
    pub async fn apply(&self, name: &str, text: String) -> Result<ApplyEntityResponse, Error> {
        self.unwrap_response(
            self.rpc.clone().apply_entity(ApplyEntityRequest { text, name: name.into() }).await,
        )
    }

    pub async fn delete(&self, kind: &str, name: &str) -> Result<EntitySummary, Error> {
        let request = DeleteEntityRequest { kind: kind.into(), name: name.into() };
        Ok(self
            .unwrap_response(self.rpc.clone().delete_entity(request).await)?
            .entity
            .unwrap_or_default())
    }

    fn unwrap_response<T>(&self, response: Result<Response<T>, Status>) -> Result<T, Error> {
        let failed = |status| Error::from_call(&status, Operation::Catalog, &self.machine.name);
        response.map(Response::into_inner).map_err(failed)
    }
}

/// The trust profiles in the catalog of `owner`, and then the machines that can run tools.
pub async fn executor_choices(
    network: &Network,
    owner: &Machine,
) -> Result<Vec<ExecutorChoice>, Error> {
    let (profiles, _) = Catalog::of(network, owner).list("llm-trust-profile").await?;
    let mut machines = network.known_machines()?;
    machines.retain(|machine| machine.presence.is_some());
    machines.sort_by(|a, b| a.name.cmp(&b.name));
    let of_profiles = profiles.iter().map(|profile| ExecutorChoice {
        label: short_name(profile, &profiles).into(),
        selection: Selection::TrustProfile(profile.name.clone()),
    });
    let of_machines = machines.into_iter().map(|machine| ExecutorChoice {
        label: machine.name,
        selection: Selection::UserComputerProfile(machine.id),
    });
    Ok(of_profiles.chain(of_machines).collect())
}
