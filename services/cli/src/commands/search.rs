//! Finding sessions and their owners.

use std::cmp::Reverse;

use outrigger_client::Client;
use outrigger_transport::Directory;
use outrigger_wire::v1::{Machine, MachineRole, SessionState, SessionStatus};
use outrigger_wire::{Code, Error};

use super::mesh::PATIENCE;
use crate::background;
use crate::failure::{Outcome, refuse};
use crate::output::Output;

const SHORT_ID: usize = 8;

pub(super) struct Found {
    pub(super) owner: Machine,
    /// The machine to take it from: its owner, unless it is on its way there.
    pub(super) keeper: Machine,
    /// For the keeper.
    pub(super) client: Client,
    pub(super) status: SessionStatus,
    /// Otherwise it is known only from a store that the keeper shares.
    is_available: bool,
}

impl Found {
    pub(super) fn state(&self) -> &'static str {
        match self.status.state() {
            _ if !self.is_available => "unavailable",
            SessionState::Running => "running",
            SessionState::Moving => "moving",
            _ => "stopped",
        }
    }
}

pub(super) fn short(id: &str) -> &str {
    id.get(..SHORT_ID).unwrap_or(id)
}

/// Asks each of the user's machines, and gives the latest session first. Another machine that does
/// not answer is mentioned.
pub(super) async fn search(prefix: &str, output: Output) -> Outcome<Vec<Found>> {
    Ok(survey(prefix, output).await?.0)
}

/// Also says whether every machine answered.
async fn survey(prefix: &str, output: Output) -> Outcome<(Vec<Found>, bool)> {
    let network = background::connect(output).await?;
    let machines = network.machines().await?;
    let may_own = |machine: &&Machine| {
        machine.user == network.me().user
            && machine.role() != MachineRole::Worker
            && machine.presence.is_some()
    };
    let ask = async |asked: &Machine| {
        let client = Client::in_mesh(&network, asked);
        let listing = client.sessions_in_store(prefix);
        if asked.id == network.me().machine_id {
            return Ok::<_, Error>(Some((asked.clone(), listing.await?)));
        }
        let Ok(Ok(sessions)) = tokio::time::timeout(PATIENCE, listing).await else {
            let name = &asked.name;
            output.note(&format!(
                "warning: `{name}` does not answer, so sessions that only it stores are left out."
            ));
            return Ok(None);
        };
        Ok(Some((asked.clone(), sessions)))
    };
    let lists = futures::future::try_join_all(machines.iter().filter(may_own).map(ask)).await?;

    let (mut found, is_whole) = (Vec::new(), lists.iter().all(Option::is_some));
    for (asked, sessions) in lists.into_iter().flatten() {
        for status in sessions {
            let id = &status.owner_machine_id;
            let unlisted = || Machine { id: id.clone(), name: id.clone(), ..Default::default() };
            let owner = Directory::find_among(&machines, id).cloned().unwrap_or_else(unlisted);
            let is_moving = status.state() == SessionState::Moving;
            let keeper = if is_moving { asked.clone() } else { owner.clone() };
            let (client, is_available) =
                (Client::in_mesh(&network, &keeper), keeper.id == asked.id);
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
    Ok((found, is_whole))
}

/// The one session whose id starts so, whether or not its owner answers.
pub(super) async fn locate(prefix: &str, output: Output) -> Outcome<Found> {
    let (mut found, is_whole) = survey(prefix, output).await?;
    match (found.pop(), found.len()) {
        (Some(one), 0) => Ok(one),
        (None, _) if !is_whole => Err(refuse(
            Code::Unavailable,
            format!(
                "No machine that answers has a session `{prefix}`. If another has it, bring that one up."
            ),
        )),
        (None, _) => Err(refuse(
            Code::NotFound,
            format!("No session's id starts with `{prefix}`. `outrigger sessions` lists yours."),
        )),
        (_, more) => Err(refuse(
            Code::InvalidRequest,
            format!("{} sessions' ids start with `{prefix}`. Give more of the id.", more + 1),
        )),
    }
}

pub(super) async fn find(prefix: &str, output: Output) -> Outcome<Found> {
    locate(prefix, output).await.and_then(available)
}

pub(super) fn available(found: Found) -> Outcome<Found> {
    if found.is_available {
        return Ok(found);
    }
    let (name, id) = (&found.owner.name, short(&found.status.session_id));
    let message = format!(
        "The session's owner, `{name}`, does not answer. Bring it up, or move the session with `outrigger takeover {id}`."
    );
    Err(refuse(Code::Unavailable, message))
}

/// The machine that `--on` names, or else this one.
pub(super) async fn owner(named: Option<&str>, output: Output) -> Outcome<(Machine, Client)> {
    let network = background::connect(output).await?;
    let owner = super::mesh::named_or_own(&network, named).await?;
    let client = Client::in_mesh(&network, &owner);
    Ok((owner, client))
}
