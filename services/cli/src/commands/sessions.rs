//! The commands that act on existing sessions. Each finds the owner itself.

use std::io::IsTerminal;

use outrigger_fleet::{FoundSession, slash};
use outrigger_viewer::commands::scope_name;
use outrigger_viewer::format::{self, short_id};
use outrigger_viewer::intent::Intent;
use outrigger_wire::Code;
use outrigger_wire::v1::{
    CommandRule, DeleteSessionRequest, Guest, RuleScope, SessionState, ShareRequest,
};
use serde_json::json;

use super::follow::{self, Script};
use super::search::{available, by_text, find, search};
use crate::args::{ApprovalFlags, Send, Share};
use crate::environment;
use crate::failure::{Failure, Outcome, refuse, usage_error};
use crate::output::Output;
use crate::tui::{self, AttachedSession};

pub(super) async fn list(query: &str, limit: Option<u32>, output: Output) -> Outcome {
    let found = by_text(query, limit, output).await?;
    let row = |found: FoundSession| {
        let (state, sharing) = (found.state(), found.sharing());
        let FoundSession { owner, status, .. } = found;
        let active = status.activity_time.and_then(|time| time.try_into().ok());
        json!({
            "id": if output.json { &status.session_id } else { short_id(&status.session_id) },
            "owner": owner.name,
            "ownerId": owner.id,
            "user": owner.user,
            "sharing": sharing,
            "generation": status.generation,
            "state": state,
            "busy": status.busy,
            "waiting": status.waiting,
            "approvals": format::approvals(status.approvals()),
            "title": status.title,
            "agent": status.agent,
            "model": status.model,
            "excerpt": Some(status.excerpt).filter(|text| !text.is_empty()),
            "workingDirectory": status.working_directory,
            "activityTime": active.map(|time| humantime::format_rfc3339_seconds(time).to_string()),
        })
    };
    let mut columns = vec![
        ("ID", "id"),
        ("OWNER", "owner"),
        ("STATE", "state"),
        ("WAITING", "waiting"),
        ("APPROVALS", "approvals"),
        ("LAST ACTIVE", "activityTime"),
        ("AGENT", "agent"),
        ("MODEL", "model"),
        ("FOLDER", "workingDirectory"),
        ("TITLE", "title"),
    ];
    columns.extend(found.iter().find_map(FoundSession::sharing).map(|_| ("SHARING", "sharing")));
    columns.extend((!query.is_empty()).then_some(("MATCH", "excerpt")));
    output.table(found.into_iter().map(row).collect(), &columns)
}

async fn pick(output: Output) -> Outcome<FoundSession> {
    if !tui::is_wanted(output) {
        return Err(usage_error("Give a session's id. `outrigger sessions` lists yours."));
    }
    let mut sessions = by_text("", None, output).await?;
    if sessions.is_empty() {
        return Err(refuse(Code::NotFound, "You have no session. `outrigger run` starts one."));
    }
    let index = outrigger_tui::until_signal(outrigger_tui::pick_session(&sessions)).await?;
    available(sessions.swap_remove(index))
}

pub(super) async fn attach(prefix: Option<String>, output: Output) -> Outcome {
    let warning = environment::refresh(output).await?;
    let FoundSession { client, status, .. } = match prefix {
        Some(prefix) => find(&prefix, output).await?,
        None => pick(output).await?,
    };
    if tui::is_wanted(output) {
        let attachment = outrigger_tui::attach(&client, &status.session_id).await?;
        return tui::run(
            AttachedSession {
                client,
                attachment,
                notes: Vec::from_iter(warning),
                files: Vec::new(),
            },
            output,
        )
        .await;
    }
    let attachment =
        follow::attach(&client, &status.session_id, std::io::stdin().is_terminal()).await?;
    follow::print_placements(attachment.state(), output);
    follow::follow(&client, attachment, Script::Lines(Vec::new()), output).await
}

pub(super) async fn send(send: Send, output: Output) -> Outcome {
    if send.wait {
        environment::refresh(output).await?;
    }
    let FoundSession { client, status, is_shared_with_me, .. } =
        find(&send.session.id, output).await?;
    let input = Intent::SendTo { queue: send.queue, text: send.text };
    if send.wait {
        let attachment = follow::attach(&client, &status.session_id, false).await?;
        return follow::follow(&client, attachment, Script::OneTurn(input.into()), output).await;
    }
    let applied = client.command(&status, input.into()).await?;
    let plain = match status.state() {
        SessionState::Running => "Sent.".into(),
        _ if is_shared_with_me => {
            "Queued. The session is stopped, until its user starts it.".into()
        }
        _ => format!(
            "Queued. The session is stopped; `outrigger attach {}` starts it.",
            short_id(&status.session_id)
        ),
    };
    output.result(&json!({"id": status.session_id, "itemId": applied.created_id}), &plain)
}

/// Applies the flags, and prints the mode and then each rule.
pub(super) async fn approvals(flags: ApprovalFlags, output: Output) -> Outcome {
    let FoundSession { client, status, .. } = find(&flags.session.id, output).await?;
    let id = &status.session_id;
    if let Some(mode) = flags.mode {
        client.command(&status, Intent::SetApprovals { mode }.into()).await?;
    }
    for prefix in flags.remove {
        slash::remove_rule(&client, id, &prefix).await?;
    }
    let scope = if flags.project { RuleScope::Project } else { RuleScope::Session };
    for prefix in flags.add {
        client.add_rule(id, CommandRule { prefix, scope: scope.into() }).await?;
    }
    let name = format::approvals(flags.mode.unwrap_or(status.approvals()));
    let rules = client.rules(id).await?;
    let lines: String =
        rules.iter().map(|rule| format!("\n{}: {}", scope_name(rule), rule.prefix)).collect();
    let rules = Vec::from_iter(
        rules.iter().map(|rule| json!({"prefix": rule.prefix, "scope": scope_name(rule)})),
    );
    output.result(&json!({"id": id, "approvals": name, "rules": rules}), &format!("{name}{lines}"))
}

pub(super) async fn rename(prefix: &str, title: String, output: Output) -> Outcome {
    let FoundSession { client, status, .. } = find(prefix, output).await?;
    let result = json!({"id": status.session_id, "title": title.trim()});
    client.command(&status, Intent::Rename { title }.into()).await?;
    output.result(&result, "Renamed.")
}

/// Applies the flags, and prints the session's guests.
pub(super) async fn share(flags: Share, output: Output) -> Outcome {
    let Share { session, user, steer, remove } = flags;
    let FoundSession { client, status, .. } = find(&session.id, output).await?;
    let (session_id, user) = (status.session_id, user.unwrap_or_default());
    let guests = client.share(ShareRequest { session_id, user, may_steer: steer, remove }).await?;
    if guests.is_empty() && !output.json {
        return output.text("The session is shared with nobody.\n");
    }
    let row = |guest: &Guest| json!({"user": guest.user, "right": if guest.may_steer { "steer" } else { "watch" }});
    output.table(guests.iter().map(row).collect(), &[("GUEST", "user"), ("MAY", "right")])
}

pub(super) async fn fork(prefix: &str, turn: Option<u32>, output: Output) -> Outcome {
    let FoundSession { client, status, .. } = find(prefix, output).await?;
    let id = client.fork(&status.session_id, turn).await?.session_id;
    output.result(&json!({"id": id}), &id)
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
