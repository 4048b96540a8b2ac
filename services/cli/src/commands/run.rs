//! `run`.

use std::io::IsTerminal;
use std::path::Path;

use outrigger_client::{Attachment, Client};
use outrigger_wire::Code;
use outrigger_wire::v1::{
    Approvals, AttachIntent, ContentPart, EnqueueInput, SetApprovals, SetContinueInBackground,
    command,
};

use super::follow::{self, Script};
use super::launch::{self, Asking, rooted};
use super::search::{self, Found, short};
use crate::args::{Launch, Run};
use crate::failure::{Outcome, refuse};
use crate::output::Output;

pub(super) async fn run(flags: Run, output: Output) -> Outcome {
    if flags.prompt.as_ref().is_some_and(|prompt| prompt.trim().is_empty()) {
        return Err(refuse(Code::InvalidRequest, "The prompt is blank. Give `-p` some text."));
    }
    let approvals =
        match (flags.launch.yes, flags.prompt.is_none() && std::io::stdin().is_terminal()) {
            (true, _) => Approvals::Allow,
            (false, true) => Approvals::Ask,
            (false, false) => Approvals::Refuse,
        };
    let (client, attachment) = match flags.resume {
        true => resume(&flags.launch, approvals, output).await?,
        false => create(&flags.launch, approvals, output).await?,
    };
    follow::placements(attachment.state(), output);
    let one_turn = |text| {
        Script::OneTurn(EnqueueInput { parts: vec![ContentPart::text(text)], ..Default::default() })
    };
    follow::follow(&client, attachment, flags.prompt.map_or(Script::Lines, one_turn), output).await
}

async fn create(
    flags: &Launch,
    approvals: Approvals,
    output: Output,
) -> Outcome<(Client, Attachment)> {
    let Asking { owner, client, mut request } = launch::asking(flags, output).await?;
    request.set_approvals(approvals);
    let created = client.create_session(request).await?;
    created.warnings.iter().for_each(|warning| output.note(&format!("warning: {warning}.")));
    let id = created.session.unwrap_or_default().session_id;
    output.note(&format!("session {} on `{}`", short(&id), owner.name));
    let attachment = client.attach(&id, AttachIntent::StartOrAttach).await?;
    Ok((client, attachment))
}

/// The flags mean what they do for a new session.
async fn resume(
    flags: &Launch,
    approvals: Approvals,
    output: Output,
) -> Outcome<(Client, Attachment)> {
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

    // Before the start, at which input that is still queued would run under the old setting.
    client
        .command(&status, command::Kind::SetApprovals(SetApprovals { approvals: approvals.into() }))
        .await?;
    let mut attachment = client.attach(&status.session_id, AttachIntent::StartOrAttach).await?;
    if let Some(enabled) = flags.background {
        attachment
            .command(command::Kind::SetContinueInBackground(SetContinueInBackground { enabled }))
            .await?;
    }
    Ok((client, attachment))
}
