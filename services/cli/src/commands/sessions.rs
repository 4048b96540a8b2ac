//! The commands that act on existing sessions. Each finds the owner itself.

use outrigger_client::Client;
use outrigger_transport::{Network, Service};
use outrigger_wire::Code;
use outrigger_wire::v1::{
    AttachIntent, ContentPart, EnqueueInput, Interrupt, Machine, MachineRole, SessionState,
    SessionStatus, TerminateSession, command,
};
use serde_json::json;

use super::follow::{self, Script};
use super::mesh::PATIENCE;
use crate::args::Send;
use crate::background;
use crate::failure::{Outcome, refuse};
use crate::output::Output;

const SHORT_ID: usize = 8;

struct Found {
    owner: Machine,
    client: Client,
    status: SessionStatus,
}

pub(super) fn client(network: &Network, owner: &Machine) -> Client {
    Client::over(network.channel(&owner.id, Service::Owner), &owner.name)
}

pub(super) fn short(id: &str) -> &str {
    id.get(..SHORT_ID).unwrap_or(id)
}

/// Asks each of the user's machines. Another machine that does not answer is mentioned and left out.
async fn search(prefix: &str, output: Output) -> Outcome<Vec<Found>> {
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
    Ok(futures::future::try_join_all(owners.into_iter().map(ask))
        .await?
        .into_iter()
        .flatten()
        .collect())
}

async fn find(prefix: &str, output: Output) -> Outcome<Found> {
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

pub(super) async fn list(output: Output) -> Outcome {
    let mut found = search("", output).await?;
    found.sort_by_key(|found| found.status.activity_time.map(|time| (-time.seconds, -time.nanos)));
    let row = |Found { owner, status, .. }| {
        let active = status.activity_time.and_then(|time| time.try_into().ok());
        json!({
            "id": if output.json { &status.session_id } else { short(&status.session_id) },
            "owner": owner.name,
            "ownerId": owner.id,
            "generation": status.generation,
            "state": if status.state() == SessionState::Running { "running" } else { "stopped" },
            "busy": status.busy,
            "waiting": status.waiting,
            "title": status.title,
            "workingDirectory": status.working_directory,
            "activityTime": active.map(|time| humantime::format_rfc3339_seconds(time).to_string()),
        })
    };
    let columns = [
        ("ID", "id"),
        ("OWNER", "owner"),
        ("STATE", "state"),
        ("LAST ACTIVE", "activityTime"),
        ("FOLDER", "workingDirectory"),
        ("TITLE", "title"),
    ];
    output.table(found.into_iter().map(row).collect(), &columns)
}

pub(super) async fn attach(prefix: &str, output: Output) -> Outcome {
    let Found { client, status, .. } = find(prefix, output).await?;
    let attachment = client.attach(&status.session_id, AttachIntent::StartOrAttach).await?;
    follow::placements(attachment.state(), output);
    follow::follow(&client, attachment, Script::Lines, output).await
}

pub(super) async fn send(send: Send, output: Output) -> Outcome {
    let Found { client, status, .. } = find(&send.session.id, output).await?;
    let input = EnqueueInput { queue_id: send.queue, parts: vec![ContentPart::text(send.text)] };
    if send.wait {
        let attachment = client.attach(&status.session_id, AttachIntent::StartOrAttach).await?;
        return follow::follow(&client, attachment, Script::OneTurn(input), output).await;
    }
    let applied = client.command(&status, command::Kind::EnqueueInput(input)).await?;
    let plain = match status.state() {
        SessionState::Running => "Sent.".into(),
        _ => format!(
            "Queued. The session is stopped; `outrigger attach {}` starts it.",
            short(&status.session_id)
        ),
    };
    output.result(&json!({"id": status.session_id, "itemId": applied.created_id}), &plain)
}

pub(super) async fn interrupt(prefix: &str, output: Output) -> Outcome {
    let Found { client, status, .. } = find(prefix, output).await?;
    if status.busy {
        client.command(&status, command::Kind::Interrupt(Interrupt {})).await?;
    }
    let plain = if status.busy { "Interrupted." } else { "No turn is running." };
    output.result(&json!({"id": status.session_id, "interrupted": status.busy}), plain)
}

pub(super) async fn stop(prefix: &str, output: Output) -> Outcome {
    let Found { client, status, .. } = find(prefix, output).await?;
    let is_running = status.state() == SessionState::Running;
    if is_running {
        client.command(&status, command::Kind::TerminateSession(TerminateSession {})).await?;
    }
    let plain = if is_running { "Stopped." } else { "The session was not running." };
    output.result(&json!({"id": status.session_id, "stopped": is_running}), plain)
}
