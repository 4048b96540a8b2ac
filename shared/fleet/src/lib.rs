//! A user's machines together, as the command line and the console see them.

use std::cmp::Reverse;
use std::time::Duration;

use outrigger_transport::{Channel, Directory, Network, Service};
use outrigger_wire::v1::catalog_service_client::CatalogServiceClient;
use outrigger_wire::v1::executor_selection::Kind;
use outrigger_wire::v1::{
    ApplyEntityRequest, ApplyEntityResponse, DeleteEntityRequest, EntitySummary, GetEntityRequest,
    GetEntityResponse, ListEntitiesRequest, Machine, SessionState, SessionStatus,
};
use outrigger_wire::{Error, Operation};
use tonic::{Response, Status};

use outrigger_client::Client;

/// How long a listing waits for another machine.
pub const PATIENCE: Duration = Duration::from_secs(3);

pub struct Found {
    pub owner: Machine,
    /// The machine to take it from: its owner, unless it is on its way there.
    pub keeper: Machine,
    /// For the keeper.
    pub client: Client,
    pub status: SessionStatus,
    /// Otherwise it is known only from a store that the keeper shares.
    pub is_available: bool,
}

impl Found {
    pub fn state(&self) -> &'static str {
        match self.status.state() {
            _ if !self.is_available => "unavailable",
            SessionState::Running => "running",
            SessionState::Moving => "moving",
            _ => "stopped",
        }
    }
}

#[derive(Default)]
pub struct Survey {
    /// The latest first.
    pub found: Vec<Found>,
    /// The names of the owners that did not answer.
    pub silent: Vec<String>,
}

/// Asks each of the user's machines for the sessions whose ids start so.
pub async fn survey(network: &Network, prefix: &str) -> Result<Survey, Error> {
    let machines = network.machines().await?;
    let owners: Vec<_> = machines.iter().filter(|it| network.may_own(it)).cloned().collect();
    let ask = |asked: Machine| async move {
        let client = Client::in_mesh(network, &asked);
        let listing = client.sessions_in_store(prefix);
        let sessions = match asked.id == network.me().machine_id {
            true => Some(listing.await?),
            false => tokio::time::timeout(PATIENCE, listing).await.ok().and_then(Result::ok),
        };
        Ok::<_, Error>((asked, sessions))
    };
    let Survey { mut found, mut silent } = Survey::default();
    for (asked, sessions) in futures::future::try_join_all(owners.into_iter().map(ask)).await? {
        silent.extend(sessions.is_none().then(|| asked.name.clone()));
        for status in sessions.into_iter().flatten() {
            let id = &status.owner_machine_id;
            let unlisted = || Machine { id: id.clone(), name: id.clone(), ..Default::default() };
            let owner = Directory::find_among(&machines, id).cloned().unwrap_or_else(unlisted);
            let is_moving = status.state() == SessionState::Moving;
            let keeper = if is_moving { asked.clone() } else { owner.clone() };
            let (client, is_available) = (Client::in_mesh(network, &keeper), keeper.id == asked.id);
            found.push(Found { owner, keeper, client, status, is_available });
        }
    }
    // Of several accounts of a session, the latest holds, and then its owner's own.
    found.sort_by_cached_key(|Found { status, is_available, .. }| {
        let is_moving = status.state() == SessionState::Moving;
        (status.session_id.clone(), Reverse(status.generation), is_moving, !is_available)
    });
    found.dedup_by(|later, first| later.status.session_id == first.status.session_id);
    found.sort_by_key(|found| found.status.activity_time.map(|time| (-time.seconds, -time.nanos)));
    Ok(Survey { found, silent })
}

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
            let page = self.answer(self.rpc.clone().list_entities(request.clone()).await)?;
            entities.extend(page.entities);
            if page.next_page_token.is_empty() {
                return Ok((entities, page.broken_files));
            }
            request.page_token = page.next_page_token;
        }
    }

    pub async fn get(&self, kind: &str, name: &str) -> Result<GetEntityResponse, Error> {
        let request = GetEntityRequest { kind: kind.into(), name: name.into() };
        self.answer(self.rpc.clone().get_entity(request).await)
    }

    /// An entity's file. An empty `kind` takes a manifest or a definition.
    pub async fn text(&self, kind: &str, name: &str) -> Result<String, Error> {
        let get = async |kind: &str| self.get(kind, name).await.map(|it| it.text);
        if !kind.is_empty() {
            return get(kind).await;
        }
        match get("agent-manifest").await {
            Err(missing) => get("agent-definition").await.map_err(|_| missing),
            found => found,
        }
    }

    /// `name` is for an entity whose `text` has none.
    pub async fn apply(&self, name: &str, text: String) -> Result<ApplyEntityResponse, Error> {
        self.answer(
            self.rpc.clone().apply_entity(ApplyEntityRequest { text, name: name.into() }).await,
        )
    }

    pub async fn delete(&self, kind: &str, name: &str) -> Result<EntitySummary, Error> {
        let request = DeleteEntityRequest { kind: kind.into(), name: name.into() };
        Ok(self.answer(self.rpc.clone().delete_entity(request).await)?.entity.unwrap_or_default())
    }

    fn answer<T>(&self, response: Result<Response<T>, Status>) -> Result<T, Error> {
        let failed = |status| Error::from_call(&status, Operation::Catalog, &self.machine.name);
        response.map(Response::into_inner).map_err(failed)
    }
}

/// One entry of the picker for an `executor` parameter.
pub struct Choice {
    pub label: String,
    pub selection: Kind,
}

/// The trust profiles in the catalog of `owner`, and then the machines that can host.
pub async fn choices(network: &Network, owner: &Machine) -> Result<Vec<Choice>, Error> {
    let (profiles, _) = Catalog::of(network, owner).list("llm-trust-profile").await?;
    let label = |entity| outrigger_viewer::format::short_name(entity, &profiles).to_owned();
    let profile = |it: &EntitySummary| Kind::TrustProfile(it.name.clone());
    let mut choices: Vec<_> =
        profiles.iter().map(|it| Choice { label: label(it), selection: profile(it) }).collect();
    let mut machines = network.known_machines()?;
    machines.retain(|machine| machine.presence.is_some());
    machines.sort_by(|a, b| a.name.cmp(&b.name));
    let machine =
        |it: Machine| Choice { label: it.name, selection: Kind::UserComputerProfile(it.id) };
    choices.extend(machines.into_iter().map(machine));
    Ok(choices)
}
