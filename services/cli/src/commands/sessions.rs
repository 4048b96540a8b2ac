//! The commands that act on existing sessions. Each finds the owner itself.

use std::io::IsTerminal;

use outrigger_viewer::format;
use outrigger_wire::v1::{
    Approvals, ContentPart, EnqueueInput, Interrupt, SessionState, SetApprovals, TerminateSession,
    command,
};
use serde_json::json;

use super::follow::{self, Script};
use super::search::{Found, find, search, short};
use crate::args::Send;
use crate::environment;
use crate::failure::{Failure, Outcome};
use crate::output::Output;
use crate::tui::{self, Viewing};

pub(super) async fn list(output: Output) -> Outcome {
    let found = search("", output).await?;
    let row = |found: Found| {
        let (state, Found { owner, status, .. }) = (found.state(), found);
        let active = status.activity_time.and_then(|time| time.try_into().ok());
        json!({
            "id": if output.json { &status.session_id } else { short(&status.session_id) },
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
    let Found { client, status, .. } = find(prefix, output).await?;
    if tui::is_wanted(output) {
        let attachment = tui::attach(&client, &status.session_id).await?;
        return tui::view(Viewing { client, attachment, notes: Vec::from_iter(warning) }, output)
            .await;
    }
    let attachment =
        follow::attach(&client, &status.session_id, std::io::stdin().is_terminal()).await?;
    follow::placements(attachment.state(), output);
    follow::follow(&client, attachment, Script::Lines, output).await
}

pub(super) async fn send(send: Send, output: Output) -> Outcome {
    if send.wait {
        environment::refresh(output).await?;
    }
    let Found { client, status, .. } = find(&send.session.id, output).await?;
    let input = EnqueueInput { queue_id: send.queue, parts: vec![ContentPart::text(send.text)] };
    if send.wait {
        let attachment = follow::attach(&client, &status.session_id, false).await?;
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

/// With no mode, it only says which there is.
pub(super) async fn approvals(prefix: &str, mode: Option<Approvals>, output: Output) -> Outcome {
    let Found { client, status, .. } = find(prefix, output).await?;
    if let Some(mode) = mode {
        let set = SetApprovals { approvals: mode.into() };
        client.command(&status, command::Kind::SetApprovals(set)).await?;
    }
    let name = format::approvals(mode.unwrap_or(status.approvals()));
    output.result(&json!({"id": status.session_id, "approvals": name}), name)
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

pub(super) async fn delete(prefix: &str, output: Output) -> Outcome {
    let Found { client, status, .. } = find(prefix, output).await?;
    client.delete_session(&status.session_id).await?;
    output.result(&json!({"id": status.session_id, "deleted": true}), "Deleted.")
}

/// With no prefix, every session. One that fails does not hold the others back.
pub(super) async fn repin(prefix: Option<&str>, output: Output) -> Outcome {
    let found = match prefix {
        Some(prefix) => vec![find(prefix, output).await?],
        None => search("", output).await?,
    };
    let (mut rows, mut outcome) = (Vec::new(), Ok(()));
    for Found { client, status, .. } in found {
        let id = if output.json { &status.session_id } else { short(&status.session_id) };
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
