//! Finding sessions and their owners.

use outrigger_client::Client;
pub(super) use outrigger_fleet::Found;
use outrigger_fleet::{self as fleet, Survey};
use outrigger_wire::Code;
use outrigger_wire::v1::Machine;

use crate::background;
use crate::failure::{Outcome, refuse};
use crate::output::Output;
pub(super) use crate::output::short;

/// Asks each of the user's machines, and gives the latest session first. Another machine that does
/// not answer is mentioned.
pub(super) async fn search(prefix: &str, output: Output) -> Outcome<Vec<Found>> {
    Ok(survey(prefix, output).await?.found)
}

async fn survey(prefix: &str, output: Output) -> Outcome<Survey> {
    let survey = fleet::survey(&background::connect(output).await?, prefix).await?;
    for name in &survey.silent {
        output.note(&format!(
            "warning: `{name}` does not answer, so sessions that only it stores are left out."
        ));
    }
    Ok(survey)
}

/// The one session whose id starts so, whether or not its owner answers.
pub(super) async fn locate(prefix: &str, output: Output) -> Outcome<Found> {
    let Survey { mut found, silent } = survey(prefix, output).await?;
    match (found.pop(), found.len()) {
        (Some(one), 0) => Ok(one),
        (None, _) if !silent.is_empty() => Err(refuse(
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
