//! Finding sessions and their owners.

use outrigger_client::Client;
use outrigger_transport::{Network, Service};
use outrigger_wire::Code;
use outrigger_wire::v1::{Machine, MachineRole, SessionStatus};

use super::mesh::PATIENCE;
use crate::background;
use crate::failure::{Failure, Outcome, refuse};
use crate::output::Output;

const SHORT_ID: usize = 8;

pub(super) struct Found {
    pub(super) owner: Machine,
    pub(super) client: Client,
    pub(super) status: SessionStatus,
}

pub(super) fn client(network: &Network, owner: &Machine) -> Client {
    Client::over(network.channel(&owner.id, Service::Owner), &owner.name)
}

pub(super) fn short(id: &str) -> &str {
    id.get(..SHORT_ID).unwrap_or(id)
}

/// Asks each of the user's machines, and gives the latest session first. Another machine that does
/// not answer is mentioned and left out.
pub(super) async fn search(prefix: &str, output: Output) -> Outcome<Vec<Found>> {
    let network = background::connect(output).await?;
    let mut owners = network.machines().await?;
    owners.retain(|machine| {
        machine.user == network.me().user
            && machine.role() != MachineRole::Worker
            && machine.presence.is_some()
    });
    let ask = async |owner: Machine| {
        let client = client(&network, &owner);
        let sessions = if owner.id == network.me().machine_id {
            client.sessions(prefix).await?
        } else if let Ok(Ok(sessions)) =
            tokio::time::timeout(PATIENCE, client.sessions(prefix)).await
        {
            sessions
        } else {
            output.note(&format!(
                "warning: `{}` does not answer, so its sessions are left out.",
                owner.name
            ));
            Vec::new()
        };
        let found = |status| Found { owner: owner.clone(), client: client.clone(), status };
        Outcome::Ok(sessions.into_iter().map(found).collect::<Vec<_>>())
    };
    let found = futures::future::try_join_all(owners.into_iter().map(ask)).await?;
    let mut found: Vec<_> = found.into_iter().flatten().collect();
    found.sort_by_key(|found| found.status.activity_time.map(|time| (-time.seconds, -time.nanos)));
    Ok(found)
}

pub(super) async fn find(prefix: &str, output: Output) -> Outcome<Found> {
    let mut found = search(prefix, output).await?;
    match (found.pop(), found.len()) {
        (Some(one), 0) => Ok(one),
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

/// The machine that `--on` names, or else this one.
pub(super) async fn owner(named: Option<&str>, output: Output) -> Outcome<(Machine, Client)> {
    let network = background::connect(output).await?;
    let owner =
        network.machine(named.unwrap_or(&network.me().machine_id)).await.map_err(Failure::Local)?;
    let client = client(&network, &owner);
    Ok((owner, client))
}
