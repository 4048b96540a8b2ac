//! What viewers ask of a user's machines: their sessions and catalogs, and all that a message or a
//! `/NAME` command needs besides a command to its session.

pub mod input;
pub mod slash;

use std::cmp::Reverse;
use std::time::{Duration, SystemTime};

use outrigger_client::Client;
use outrigger_manifest::Selection;
use outrigger_transport::{Channel, Directory, Network, Service};
use outrigger_viewer::format::{self, Badge, Tone, short_name};
use outrigger_viewer::launch::ExecutorChoice;
use outrigger_wire::v1::catalog_service_client::CatalogServiceClient;
use outrigger_wire::v1::{
    ApplyEntityRequest, ApplyEntityResponse, DeleteEntityRequest, EntitySummary, GetEntityRequest,
    GetEntityResponse, ListEntitiesRequest, ListSessionsRequest, Machine, SessionState,
    SessionStatus,
};
use outrigger_wire::{Error, Operation};
use tonic::{Response, Status};

/// How long a listing waits for another machine.
pub const PATIENCE: Duration = Duration::from_secs(3);
/// How long it waits for other users' machines, most of which have shared nothing.
const SHARED_PATIENCE: Duration = Duration::from_secs(1);
/// A search reads every history.
const SEARCH_PATIENCE: Duration = Duration::from_secs(30);

pub struct FoundSession {
    pub owner: Machine,
    /// The machine to take the session over from. It is the owner, except during a move.
    pub holder: Machine,
    /// A client of the holder.
    pub client: Client,
    pub status: SessionStatus,
    /// Whether the holder answered. If not, the session is known only from a shared store.
    pub is_available: bool,
    /// It is another user's, who has shared it.
    pub is_shared_with_me: bool,
}

impl FoundSession {
    pub fn state(&self) -> &'static str {
        match self.status.state() {
            _ if !self.is_available => "unavailable",
            SessionState::Running => "running",
            SessionState::Moving => "moving",
            _ => "stopped",
        }
    }

    /// The state as a list shows it.
    pub fn badge(&self) -> Badge {
        match self.state() {
            "running" if self.status.waiting => Tone::Warning.badge("waits for you"),
            "running" if self.status.has_failed_tool => Tone::Bad.badge("a tool has failed"),
            "running" if self.status.busy => Tone::Good.badge("working"),
            "running" => Tone::Good.badge("running"),
            "stopped" => Tone::Plain.badge("not running"),
            other => Tone::Bad.badge(other),
        }
    }

    /// Says who else has it, if anyone does.
    pub fn sharing(&self) -> Option<String> {
        let shared_by = if self.is_shared_with_me { &self.owner.user } else { "" };
        format::sharing(shared_by, &self.status.guests)
    }

    /// Such as `5 min ago`.
    pub fn last_active(&self) -> String {
        let time = self.status.activity_time.and_then(|time| SystemTime::try_from(time).ok());
        format::ago(time.and_then(|time| time.elapsed().ok()).unwrap_or_default())
    }
}

#[derive(Default)]
pub struct SessionListing {
    /// The most recently active session comes first.
    pub sessions: Vec<FoundSession>,
    /// The names of the owners that did not answer.
    pub unreachable: Vec<String>,
}

/// Asks each of the user's machines for the sessions whose ids start with `prefix`.
pub async fn find_sessions(network: &Network, prefix: &str) -> Result<SessionListing, Error> {
    let request = ListSessionsRequest { id_prefix: prefix.into(), ..Default::default() };
    list(network, network.machines().await?, &request).await
}

/// The user's sessions that have `query` in their title or in a message, and then those shared with
/// them that have it in their title. Those that wait come first.
pub async fn search_sessions(network: &Network, query: &str) -> Result<SessionListing, Error> {
    let request = ListSessionsRequest { query: query.trim().into(), ..Default::default() };
    let machines = network.machines().await?;
    let (listing, mut shared) =
        tokio::join!(list(network, machines, &request), shared_sessions(network, SHARED_PATIENCE));
    let mut listing = listing?;
    let query = request.query.to_lowercase();
    shared.retain(|FoundSession { status, .. }| {
        (status.title.to_lowercase().contains(&query) || status.session_id.starts_with(&query))
            && listing.sessions.iter().all(|own| own.status.session_id != status.session_id)
    });
    listing.sessions.extend(shared);
    listing.sessions.sort_by_key(|found| !(found.status.waiting && found.state() == "running"));
    Ok(listing)
}

/// The sessions that other users have shared with this one, from the machines that answer in time.
/// Those are told nothing of what is looked for, and are believed only about themselves.
pub async fn shared_sessions(network: &Network, patience: Duration) -> Vec<FoundSession> {
    let mut owners = network.known_machines().unwrap_or_default();
    owners.retain(|machine| {
        machine.is_owner() && machine.user != network.me().user && !machine.lacks("sharing")
    });
    let ask = async |owner: Machine| {
        let client = Client::in_mesh(network, &owner);
        let listed = tokio::time::timeout(patience, client.list(Default::default())).await;
        let statuses = listed.into_iter().flatten().flatten();
        Vec::from_iter(statuses.map(|status| FoundSession {
            owner: owner.clone(),
            holder: owner.clone(),
            client: client.clone(),
            status: SessionStatus { waiting: false, ..status },
            is_available: true,
            is_shared_with_me: true,
        }))
    };
    let answers = futures::future::join_all(owners.into_iter().map(ask)).await;
    let mut sessions = Vec::from_iter(answers.into_iter().flatten());
    sessions.sort_by_key(|found| Reverse(found.status.activity_time.map(|time| time.seconds)));
    sessions
}

async fn list(
    network: &Network,
    machines: Vec<Machine>,
    request: &ListSessionsRequest,
) -> Result<SessionListing, Error> {
    let patience = if request.query.is_empty() { PATIENCE } else { SEARCH_PATIENCE };
    let owners: Vec<_> =
        machines.iter().filter(|machine| network.may_own(machine)).cloned().collect();
    let list = |machine: Machine| async move {
        let client = Client::in_mesh(network, &machine);
        let listing =
            client.list(ListSessionsRequest { include_other_owners: true, ..request.clone() });
        let statuses = if machine.id == network.me().machine_id {
            Some(listing.await?)
        } else {
            tokio::time::timeout(patience, listing).await.ok().and_then(Result::ok)
        };
        Ok::<_, Error>((machine, statuses))
    };
    let mut sessions = Vec::new();
    let mut unreachable = Vec::new();
    for (machine, statuses) in futures::future::try_join_all(owners.into_iter().map(list)).await? {
        let Some(statuses) = statuses else {
            unreachable.push(machine.name);
            continue;
        };
        for status in statuses {
            let id = &status.owner_machine_id;
            let unlisted = || Machine { id: id.clone(), name: id.clone(), ..Default::default() };
            let owner = Directory::find_among(&machines, id).cloned().unwrap_or_else(unlisted);
            let is_moving = status.state() == SessionState::Moving;
            let holder = if is_moving { machine.clone() } else { owner.clone() };
            let client = Client::in_mesh(network, &holder);
            let is_available = holder.id == machine.id;
            sessions.push(FoundSession {
                owner,
                holder,
                client,
                status,
                is_available,
                is_shared_with_me: false,
            });
        }
    }
    // If several machines list a session, prefer the latest generation, and then the owner's word.
    sessions.sort_by_cached_key(|FoundSession { status, is_available, .. }| {
        let is_moving = status.state() == SessionState::Moving;
        (status.session_id.clone(), Reverse(status.generation), is_moving, !is_available)
    });
    sessions.dedup_by(|later, first| later.status.session_id == first.status.session_id);
    sessions
        .sort_by_key(|found| found.status.activity_time.map(|time| (-time.seconds, -time.nanos)));
    Ok(SessionListing { sessions, unreachable })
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
