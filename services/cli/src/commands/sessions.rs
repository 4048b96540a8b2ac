//! The commands that act on existing sessions. Each finds the owner itself.

use std::io::IsTerminal;

use outrigger_fleet::FoundSession;
use outrigger_viewer::format::{self, short_id};
use outrigger_viewer::intent::Intent;
use outrigger_wire::v1::{Approvals, DeleteSessionRequest, SessionState};
use serde_json::json;

use super::follow::{self, Script};
use super::search::{find, search};
use crate::args::Send;
use crate::environment;
use crate::failure::{Failure, Outcome};
use crate::output::Output;
use crate::tui::{self, AttachedSession};

pub(super) async fn list(output: Output) -> Outcome {
    let found = search("", output).await?;
    let row = |found: FoundSession| {
        let state = found.state();
        let FoundSession { owner, status, .. } = found;
        let active = status.activity_time.and_then(|time| time.try_into().ok());
        json!({
            "id": if output.json { &status.session_id } else { short_id(&status.session_id) },
            "owner": owner.name,
            "ownerId": owner.id,
            "generation": status.generation,
            "state": state,
            "busy": status.busy,
            "waiting": status.waiting,
            "approvals": format::approvals(status.approvals()),
            "title": status.title,
            "workingDirectory": status.working_directory,
            "activityTime": active.map(|time| humantime::format_rfc3339_seconds(time).to_string()),
        })
    };
    let columns = [
        ("ID", "id"),
        ("OWNER", "owner"),
        ("STATE", "state"),
        ("WAITING", "waiting"),
        ("APPROVALS", "approvals"),
        ("LAST ACTIVE", "activityTime"),
        ("FOLDER", "workingDirectory"),
        ("TITLE", "title"),
    ];
    output.table(found.into_iter().map(row).collect(), &columns)
}

pub(super) async fn attach(prefix: &str, output: Output) -> Outcome {
    let warning = environment::refresh(output).await?;
    let FoundSession { client, status, .. } = find(prefix, output).await?;
    if tui::is_wanted(output) {
        let attachment = outrigger_tui::attach(&client, &status.session_id).await?;
        return tui::run(
            AttachedSession { client, attachment, notes: Vec::from_iter(warning) },
            output,
        )
        .await;
    }
    let attachment =
        follow::attach(&client, &status.session_id, std::io::stdin().is_terminal()).await?;
    follow::print_placements(attachment.state(), output);
    follow::follow(&client, attachment, Script::Lines, output).await
}

pub(super) async fn send(send: Send, output: Output) -> Outcome {
    if send.wait {
        environment::refresh(output).await?;
    }
    let FoundSession { client, status, .. } = find(&send.session.id, output).await?;
    let input = Intent::SendTo { queue: send.queue, text: send.text };
    if send.wait {
        let attachment = follow::attach(&client, &status.session_id, false).await?;
        return follow::follow(&client, attachment, Script::OneTurn(input), output).await;
    }
    let applied = client.command(&status, input.into()).await?;
    let plain = match status.state() {
        SessionState::Running => "Sent.".into(),
        _ => format!(
            "Queued. The session is stopped; `outrigger attach {}` starts it.",
            short_id(&status.session_id)
        ),
    };
    output.result(&json!({"id": status.session_id, "itemId": applied.created_id}), &plain)
}

/// Without `mode`, it only prints the current one.
pub(super) async fn approvals(prefix: &str, mode: Option<Approvals>, output: Output) -> Outcome {
    let FoundSession { client, status, .. } = find(prefix, output).await?;
    if let Some(mode) = mode {
        client.command(&status, Intent::SetApprovals { mode }.into()).await?;
    }
    let name = format::approvals(mode.unwrap_or(status.approvals()));
    output.result(&json!({"id": status.session_id, "approvals": name}), name)
}

pub(super) async fn interrupt(prefix: &str, output: Output) -> Outcome {
    let FoundSession { client, status, .. } = find(prefix, output).await?;
    if status.busy {
        client.command(&status, Intent::Interrupt.into()).await?;
    }
    let plain = if status.busy { "Interrupted." } else { "No turn is running." };
    output.result(&json!({"id": status.session_id, "interrupted": status.busy}), plain)
}

pub(super) async fn stop(prefix: &str, output: Output) -> Outcome {
    let FoundSession { client, status, .. } = find(prefix, output).await?;
    let is_running = status.state() == SessionState::Running;
    if is_running {
        client.command(&status, Intent::Stop.into()).await?;
    }
    let plain = if is_running { "Stopped." } else { "The session was not running." };
    output.result(&json!({"id": status.session_id, "stopped": is_running}), plain)
}

pub(super) async fn delete(prefix: &str, force: bool, output: Output) -> Outcome {
    let FoundSession { client, status, .. } = find(prefix, output).await?;
    client
        .delete_with(DeleteSessionRequest { session_id: status.session_id.clone(), force })
        .await?;
    output.result(&json!({"id": status.session_id, "deleted": true}), "Deleted.")
}

/// Without `prefix`, it repins every session. One that fails does not stop the others.
pub(super) async fn repin(prefix: Option<&str>, output: Output) -> Outcome {
    let found = match prefix {
        Some(prefix) => vec![find(prefix, output).await?],
        None => search("", output).await?,
    };
    let mut rows = Vec::new();
    let mut outcome = Ok(());
    for FoundSession { client, status, .. } in found {
        let id = if output.json { &status.session_id } else { short_id(&status.session_id) };
        match client.repin(&status.session_id).await {
            Ok(changed) => rows.extend(
                changed
                    .iter()
                    .map(|new| json!({"id": id, "profile": new.name, "revision": new.revision})),
            ),
            Err(error) => {
                output.note(&format!("Session {id} keeps its revisions."));
                output.error(&error, true);
                outcome = Err(Failure::Reported);
            }
        }
    }
    if rows.is_empty() && !output.json {
        output.text("No revision has changed.\n")?;
    } else {
        output.table(rows, &[("ID", "id"), ("PROFILE", "profile"), ("REVISION", "revision")])?;
    }
    outcome
}
