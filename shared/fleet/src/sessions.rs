//! Lists the sessions of a user's machines.

use std::cmp::Reverse;
use std::path::Path;
use std::time::{Duration, SystemTime};

use outrigger_client::Client;
use outrigger_transport::{Directory, Network};
use outrigger_viewer::format::{self, Badge, Tone};
use outrigger_wire::Error;
use outrigger_wire::limits::PAGE_SESSIONS;
use outrigger_wire::v1::{ListSessionsRequest, Machine, SessionState, SessionStatus};

use crate::PATIENCE;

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

/// The most recently active sessions of this folder, up to a page from each of the user's machines.
pub async fn latest_in_folder(network: &Network, folder: &str) -> Result<SessionListing, Error> {
    let request = ListSessionsRequest {
        latest: PAGE_SESSIONS,
        working_directory: folder.into(),
        ..Default::default()
    };
    let mut listing = list(network, network.machines().await?, &request).await?;
    listing.sessions.retain(|found| Path::new(&found.status.working_directory) == folder);
    Ok(listing)
}

/// A page of one owner's sessions, with the most recently active first.
pub async fn latest_on(network: &Network, owner: &Machine) -> Result<Vec<SessionStatus>, Error> {
    let request = ListSessionsRequest { latest: PAGE_SESSIONS, ..Default::default() };
    let mut sessions = Client::in_mesh(network, owner).list(known_to(owner, request)).await?;
    sessions.sort_by_key(newest_first);
    Ok(sessions)
}

/// An owner that cannot pick its latest sessions is asked for all.
fn known_to(owner: &Machine, request: ListSessionsRequest) -> ListSessionsRequest {
    if owner.lacks("latest-sessions") {
        return ListSessionsRequest { latest: 0, working_directory: String::new(), ..request };
    }
    request
}

fn newest_first(status: &SessionStatus) -> Reverse<Option<(i64, i32)>> {
    Reverse(status.activity_time.map(|time| (time.seconds, time.nanos)))
}

/// The user's sessions that have `query` in their title or in a message, and then those shared with
/// them that have it in their title. Those that wait come first. With a `limit`, only the first so
/// many are returned.
pub async fn search_sessions(
    network: &Network,
    query: &str,
    limit: Option<u32>,
) -> Result<SessionListing, Error> {
    let query = query.trim().to_owned();
    let latest = limit.filter(|limit| query.is_empty() && *limit <= PAGE_SESSIONS).unwrap_or(0);
    let request = ListSessionsRequest { query, latest, ..Default::default() };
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
    listing.sessions.truncate(limit.map_or(usize::MAX, |limit| limit as usize));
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
    sessions.sort_by_key(|found| newest_first(&found.status));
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
        let request = ListSessionsRequest { include_other_owners: true, ..request.clone() };
        let listing = client.list(known_to(&machine, request));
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
    sessions.sort_by_key(|found| newest_first(&found.status));
    Ok(SessionListing { sessions, unreachable })
}
