//! Finding sessions and their owners.

use outrigger_client::Client;
use outrigger_fleet::{self as fleet, FoundSession, SessionListing};
use outrigger_viewer::format::short_id;
use outrigger_wire::Code;
use outrigger_wire::v1::Machine;

use crate::background;
use crate::failure::{Outcome, refuse};
use crate::output::Output;

/// Asks each of the user's machines, and gives the latest session first. It warns of each machine that
/// does not answer.
pub(super) async fn search(prefix: &str, output: Output) -> Outcome<Vec<FoundSession>> {
    Ok(list(prefix, output).await?.sessions)
}

async fn list(prefix: &str, output: Output) -> Outcome<SessionListing> {
    Ok(warned(fleet::find_sessions(&background::connect(output).await?, prefix).await?, output))
}

/// The sessions that have this text, with those that wait for a person first.
pub(super) async fn by_text(
    query: &str,
    limit: Option<u32>,
    output: Output,
) -> Outcome<Vec<FoundSession>> {
    let network = background::connect(output).await?;
    Ok(warned(fleet::search_sessions(&network, query, limit).await?, output).sessions)
}

/// The latest sessions of a folder, the very latest first.
pub(super) async fn by_folder(folder: &str, output: Output) -> Outcome<Vec<FoundSession>> {
    let network = background::connect(output).await?;
    Ok(warned(fleet::latest_in_folder(&network, folder).await?, output).sessions)
}

fn warned(listing: SessionListing, output: Output) -> SessionListing {
    for name in &listing.unreachable {
        output.note(&format!(
            "warning: `{name}` does not answer, so sessions that only it stores are left out."
        ));
    }
    listing
}

/// The one session whose id starts with `prefix`, whether or not its owner answers.
pub(super) async fn locate(prefix: &str, output: Output) -> Outcome<FoundSession> {
    let SessionListing { mut sessions, unreachable } = list(prefix, output).await?;
    if sessions.is_empty() {
        sessions = shared(prefix, &unreachable, output).await?;
    }
    match (sessions.pop(), sessions.len()) {
        (Some(one), 0) => Ok(one),
        (None, _) if !unreachable.is_empty() => Err(refuse(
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

/// Another user's machine could list any id. So while one of the user's own is `unreachable`, it says
/// whose session it has found.
async fn shared(
    prefix: &str,
    unreachable: &[String],
    output: Output,
) -> Outcome<Vec<FoundSession>> {
    let network = background::connect(output).await?;
    let mut sessions = fleet::shared_sessions(&network, fleet::PATIENCE).await;
    sessions.retain(|found| found.status.session_id.starts_with(&prefix.to_ascii_lowercase()));
    if let Some(found) = sessions.first().filter(|_| !unreachable.is_empty()) {
        output.note(&format!("This is a session of `{}`, who has shared it.", found.owner.user));
    }
    Ok(sessions)
}

/// Like [`locate`], but the owner must answer.
pub(super) async fn find(prefix: &str, output: Output) -> Outcome<FoundSession> {
    locate(prefix, output).await.and_then(available)
}

pub(super) fn available(found: FoundSession) -> Outcome<FoundSession> {
    if found.is_available {
        return Ok(found);
    }
    let name = &found.owner.name;
    let id = short_id(&found.status.session_id);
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
