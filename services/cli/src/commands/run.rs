//! `run`.

use std::io::IsTerminal;
use std::path::Path;

use outrigger_client::Client;
use outrigger_wire::Code;
use outrigger_wire::v1::{
    Approvals, ContentPart, EnqueueInput, SetApprovals, SetContinueInBackground, command,
};

use super::follow::{self, Script};
use super::launch::{self, Asking, rooted};
use super::prompt;
use super::search::{self, Found, short};
use crate::args::{Launch, Run};
use crate::environment;
use crate::failure::{Outcome, refuse, wrong_call};
use crate::output::Output;
use crate::tui::{self, Viewing};

/// A session to attach to.
struct Chosen {
    client: Client,
    id: String,
    /// They have been printed, where the terminal UI would hide them.
    notes: Vec<String>,
    /// `--yes` has become its setting, since it goes on after this command.
    keeps_yes: bool,
}

pub(super) async fn run(flags: Run, output: Output) -> Outcome {
    let prompt = prompt::read(&flags, output).await?;
    let is_typed = prompt.is_none() && std::io::stdin().is_terminal();
    let own_turns = match (flags.launch.yes, is_typed) {
        (true, _) => Approvals::Allow,
        (false, true) => Approvals::Unspecified,
        (false, false) => Approvals::Refuse,
    };
    let is_tui = prompt.is_none() && tui::is_wanted(output);
    let warning = environment::refresh(output).await?;
    let open = async {
        let Chosen { client, id, notes, keeps_yes } = match flags.resume {
            true => resume(&flags.launch, output).await?,
            false => {
                let prepared = launch::prepare(&flags.launch, is_tui, output).await?;
                create(prepared, flags.launch.yes, output).await?
            }
        };
        let client = if keeps_yes { client } else { client.with_turn_approvals(own_turns) };
        let mut attachment = match is_tui {
            true => tui::attach(&client, &id).await?,
            false => follow::attach(&client, &id, is_typed).await?,
        };
        if let Some(enabled) = flags.launch.background.filter(|_| flags.resume) {
            attachment
                .command(command::Kind::SetContinueInBackground(SetContinueInBackground {
                    enabled,
                }))
                .await?;
        }
        Ok(Viewing { client, attachment, notes: warning.into_iter().chain(notes).collect() })
    };
    if is_tui {
        return tui::view(tui::until_signal(open).await?, output).await;
    }
    let Viewing { client, attachment, .. } = open.await?;
    follow::placements(attachment.state(), output);
    let one_turn = |text| {
        Script::OneTurn(EnqueueInput { parts: vec![ContentPart::text(text)], ..Default::default() })
    };
    follow::follow(&client, attachment, prompt.map_or(Script::Lines, one_turn), output).await
}

async fn create(
    (asking, mut notes): (Asking, Vec<String>),
    yes: bool,
    output: Output,
) -> Outcome<Chosen> {
    if asking.would_echo().await? {
        return Err(wrong_call(launch::NO_MODEL));
    }
    let Asking { owner, client, mut request, .. } = asking;
    environment::check_keys(&client, &request).await?;
    let keeps_yes = yes && request.continue_in_background;
    request.set_approvals(if keeps_yes { Approvals::Allow } else { Approvals::Ask });
    let created = client.create_session(request).await?;
    for warning in created.warnings.iter().map(|warning| format!("warning: {warning}.")) {
        output.note(&warning);
        notes.push(warning);
    }
    let id = created.session.unwrap_or_default().session_id;
    output.note(&format!("session {} on `{}`", short(&id), owner.name));
    Ok(Chosen { client, id, notes, keeps_yes })
}

/// The flags mean what they do for a new session.
async fn resume(flags: &Launch, output: Output) -> Outcome<Chosen> {
    let folder = rooted(flags.cwd.clone().unwrap_or(".".into()))?;
    let on = match &flags.on {
        Some(named) => Some(search::owner(Some(named), output).await?.0.id),
        None => None,
    };
    let is_here = |found: &Found| {
        Path::new(&found.status.working_directory) == Path::new(&folder)
            && on.as_ref().is_none_or(|on| *on == found.owner.id)
    };
    let latest = search::search("", output).await?.into_iter().find(is_here);
    let latest = latest.ok_or_else(|| {
        refuse(
            Code::NotFound,
            format!("No session has {folder} as its folder. Leave `--continue` out."),
        )
    })?;
    let Found { owner, client, status, .. } = search::available(latest)?;
    output.note(&format!("session {} on `{}`", short(&status.session_id), owner.name));

    let keeps_yes = flags.yes && flags.background.unwrap_or(status.continue_in_background);
    if keeps_yes {
        let allow = SetApprovals { approvals: Approvals::Allow.into() };
        client.command(&status, command::Kind::SetApprovals(allow)).await?;
    }
    Ok(Chosen { client, id: status.session_id, notes: Vec::new(), keeps_yes })
}
