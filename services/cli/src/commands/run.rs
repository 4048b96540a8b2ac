//! `run`.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use outrigger_client::{Attachment, Client};
use outrigger_manifest::{Agent, Entity};
use outrigger_wire::v1::create_session_request::Source;
use outrigger_wire::v1::{
    Approvals, AttachIntent, ContentPart, CreateSessionRequest, EnqueueInput, SetApprovals,
    SetContinueInBackground, command,
};
use outrigger_wire::{Code, Operation};

use super::follow::{self, Script};
use super::search::{self, Found, short};
use crate::args::Run;

use crate::failure::{self, Failure, Outcome, refuse};
use crate::output::Output;

pub(super) async fn run(flags: Run, output: Output) -> Outcome {
    if flags.prompt.as_ref().is_some_and(|prompt| prompt.trim().is_empty()) {
        return Err(refuse(Code::InvalidRequest, "The prompt is blank. Give `-p` some text."));
    }
    let approvals = match (flags.yes, flags.prompt.is_none() && std::io::stdin().is_terminal()) {
        (true, _) => Approvals::Allow,
        (false, true) => Approvals::Ask,
        (false, false) => Approvals::Refuse,
    };
    let (client, attachment) = match flags.resume {
        true => resume(&flags, approvals, output).await?,
        false => create(&flags, approvals, output).await?,
    };
    follow::placements(attachment.state(), output);
    let one_turn = |text| {
        Script::OneTurn(EnqueueInput { parts: vec![ContentPart::text(text)], ..Default::default() })
    };
    follow::follow(&client, attachment, flags.prompt.map_or(Script::Lines, one_turn), output).await
}

async fn create(
    flags: &Run,
    approvals: Approvals,
    output: Output,
) -> Outcome<(Client, Attachment)> {
    let source = match flags.manifest.clone() {
        Some(named) => source(named)?,
        None => {
            output.note(
                "With no manifest, `echo` answers. To use a model, name a manifest that has one.",
            );
            Source::ManifestName("echo".into())
        }
    };
    let request = CreateSessionRequest {
        source: Some(source),
        trust_profile: flags.trust_profile.clone().unwrap_or_default(),
        working_directory: flags.cwd.clone().map(rooted).transpose()?.unwrap_or_default(),
        caller_directory: rooted(".".into())?,
        approvals: approvals.into(),
        continue_in_background: flags.background,
        ..Default::default()
    };
    let (owner, client) = search::owner(flags.on.as_deref(), output).await?;
    let created = client.create_session(request).await?;
    created.warnings.iter().for_each(|warning| output.note(&format!("warning: {warning}")));
    let id = created.session.unwrap_or_default().session_id;
    output.note(&format!("session {} on `{}`", short(&id), owner.name));
    let attachment = client.attach(&id, AttachIntent::StartOrAttach).await?;
    Ok((client, attachment))
}

/// The flags mean what they do for a new session.
async fn resume(
    flags: &Run,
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
    let Found { owner, client, status } = latest.ok_or_else(|| {
        refuse(
            Code::NotFound,
            format!("No session has {folder} as its folder. Leave `--continue` out."),
        )
    })?;
    output.note(&format!("session {} on `{}`", short(&status.session_id), owner.name));

    // Before the start, at which input that is still queued would run under the old setting.
    client
        .command(&status, command::Kind::SetApprovals(SetApprovals { approvals: approvals.into() }))
        .await?;
    let mut attachment = client.attach(&status.session_id, AttachIntent::StartOrAttach).await?;
    if flags.background {
        attachment
            .command(command::Kind::SetContinueInBackground(SetContinueInBackground {
                enabled: true,
            }))
            .await?;
    }
    Ok((client, attachment))
}

/// A file is checked here too, where a parser's own words can be shown.
fn source(named: String) -> Outcome<Source> {
    let path = Path::new(&named);
    let has_extension = [".json", ".jsonc", ".yaml", ".yml"].iter().any(|end| named.ends_with(end));
    if !has_extension && !named.starts_with(['.', '/']) && !path.is_file() {
        return Ok(Source::ManifestName(named));
    }
    let checked = outrigger_catalog::read_text(path).and_then(|text| {
        Agent::resolve(&Entity::parse(&text)?)?;
        Ok(Source::Manifest(text))
    });
    checked.map_err(|problem| Failure::Local(problem.about(&named, Operation::Launch)))
}

/// A `~` is left for each launch host to resolve.
fn rooted(path: PathBuf) -> Outcome<String> {
    let path = if path.starts_with("~") { Ok(path) } else { std::path::absolute(path) };
    let path = path.map_err(failure::local("The current folder is gone. Change to another."))?;
    path.into_os_string()
        .into_string()
        .map_err(|_| refuse(Code::InvalidRequest, "The folder's path is not UTF-8."))
}
