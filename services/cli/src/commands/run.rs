//! `run`.

use std::path::{Path, PathBuf};

use outrigger_manifest::{Agent, Entity};
use outrigger_wire::v1::create_session_request::Source;
use outrigger_wire::v1::{
    Approvals, AttachIntent, ContentPart, CreateSessionRequest, EnqueueInput,
};
use outrigger_wire::{Code, Operation};

use super::follow::{self, Script};
use super::sessions::{client, short};
use crate::args::Run;
use crate::background;
use crate::failure::{self, Failure, Outcome, refuse};
use crate::output::Output;

pub(super) async fn run(flags: Run, output: Output) -> Outcome {
    if flags.prompt.as_ref().is_some_and(|prompt| prompt.trim().is_empty()) {
        return Err(refuse(Code::InvalidRequest, "The prompt is blank. Give `-p` some text."));
    }
    let source = match flags.manifest {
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
        trust_profile: flags.trust_profile.unwrap_or_default(),
        working_directory: flags.cwd.map(rooted).transpose()?.unwrap_or_default(),
        caller_directory: rooted(".".into())?,
        approvals: if flags.yes { Approvals::Allow } else { Approvals::Refuse }.into(),
        continue_in_background: flags.background,
        ..Default::default()
    };

    let network = background::connect(output).await?;
    let owner = network.machine(flags.on.as_ref().unwrap_or(&network.me().machine_id)).await;
    let owner = owner.map_err(Failure::Local)?;
    let client = client(&network, &owner);
    let created = client.create_session(request).await?;
    created.warnings.iter().for_each(|warning| output.note(&format!("warning: {warning}")));
    let id = created.session.unwrap_or_default().session_id;
    output.note(&format!("session {} on `{}`", short(&id), owner.name));

    let attachment = client.attach(&id, AttachIntent::StartOrAttach).await?;
    follow::placements(attachment.state(), output);
    let one_turn = |text| {
        Script::OneTurn(EnqueueInput { parts: vec![ContentPart::text(text)], ..Default::default() })
    };
    follow::follow(&client, attachment, flags.prompt.map_or(Script::Lines, one_turn), output).await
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
