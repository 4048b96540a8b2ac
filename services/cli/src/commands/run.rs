//! `run`: creates or resumes a session, and views it.

use std::io::IsTerminal;
use std::time::Duration;

use outrigger_client::Client;
use outrigger_fleet::{FoundSession, slash};
use outrigger_manifest::Inputs;
use outrigger_node::setup::LocalSetup;
use outrigger_viewer::attachment;
use outrigger_viewer::format::short_id;
use outrigger_viewer::intent::Intent;
use outrigger_wire::Code;
use outrigger_wire::v1::command::Kind as Command;
use outrigger_wire::v1::{Approvals, CommandRule, CreateSessionRequest, CreateSessionResponse};

use super::follow::{self, Script};
use super::launch::{self, PreparedLaunch, rooted};
use super::{attachments, copy, prompt, search};
use crate::args::{Launch, Run};
use crate::environment;
use crate::failure::{Outcome, refuse, usage_error};
use crate::home::Home;
use crate::output::Output;
use crate::tui::{self, AttachedSession};

/// A session to attach to.
pub(super) struct SessionToAttach {
    pub(super) client: Client,
    pub(super) id: String,
    /// Warnings that were printed already, and that the terminal UI would cover up.
    pub(super) notes: Vec<String>,
    /// `--yes` has become the session's own mode, because the session outlives this command.
    pub(super) keeps_yes: bool,
}

pub(super) async fn run(mut flags: Run, output: Output) -> Outcome {
    let prompt = prompt::read(&flags, output).await?;
    let mut files = attachments::read(&flags.attach)?;
    let prompt = prompt
        .map(|text| attachment::attach(Intent::Send { text }.into(), std::mem::take(&mut files)));
    if flags.detach {
        if !files.is_empty() {
            return Err(usage_error("With `--detach`, `--attach` needs a message: give `-p`."));
        }
        flags.launch.background = Some(true);
        return detach(&flags, prompt, output).await;
    }
    let is_terminal = prompt.is_none() && std::io::stdin().is_terminal();
    let own_turns = if flags.launch.yes {
        Approvals::Allow
    } else if is_terminal {
        Approvals::Unspecified
    } else {
        Approvals::Refuse
    };
    let is_tui = prompt.is_none() && tui::is_wanted(output);
    let warning = environment::refresh(output).await?;
    let attach = async {
        let SessionToAttach { client, id, notes, keeps_yes } = open(&flags, is_tui, output).await?;
        let client = if keeps_yes { client } else { client.with_turn_approvals(own_turns) };
        let mut attachment = if is_tui {
            outrigger_tui::attach(&client, &id).await?
        } else {
            follow::attach(&client, &id, is_terminal).await?
        };
        if let Some(enabled) = flags.launch.background.filter(|_| flags.resume) {
            let intent = if enabled { Intent::Background } else { Intent::Foreground };
            attachment.command(intent.into()).await?;
        }
        Outcome::Ok(AttachedSession {
            client,
            attachment,
            notes: warning.into_iter().chain(notes).collect(),
            files,
        })
    };
    if is_tui {
        return tui::run(outrigger_tui::until_signal(attach).await?, output).await;
    }
    let AttachedSession { client, attachment, files, .. } = attach.await?;
    follow::print_placements(attachment.state(), output);
    let script = prompt.map_or(Script::Lines(files), Script::OneTurn);
    follow::follow(&client, attachment, script, output).await
}

/// Starts the session, gives it the prompt, and leaves.
async fn detach(flags: &Run, prompt: Option<Command>, output: Output) -> Outcome {
    environment::refresh(output).await?;
    let SessionToAttach { client, id, .. } = open(flags, false, output).await?;
    let mut attachment = follow::attach(&client, &id, false).await?;
    follow::print_placements(attachment.state(), output);
    let background = flags.resume.then(|| Intent::Background.into());
    for command in background.into_iter().chain(prompt) {
        attachment.command(command).await?;
    }
    attachment.detach().await?;
    output.note(&format!(
        "It goes on in the background. `outrigger attach {}` joins it.",
        short_id(&id)
    ));
    output.result(&serde_json::json!({"id": id}), &id)
}

async fn open(flags: &Run, may_ask: bool, output: Output) -> Outcome<SessionToAttach> {
    if flags.resume {
        return resume(&flags.launch, output).await;
    }
    let mut prepared = launch::prepare(&flags.launch, may_ask, output).await?;
    let home = Home::locate()?;
    // The key is stored here, so the model must run here.
    let is_local =
        flags.launch.model_on.is_none() && home.network()?.me().machine_id == prepared.owner.id;
    if may_ask && is_local && prepared.would_echo().await? {
        let model = outrigger_tui::choose_model(&LocalSetup::new(home)).await?;
        prepared = launch::prepare(&flags.launch, may_ask, output).await?;
        let note = format!(
            "`{model}` is now your default model. `/model` changes it for a session, and `outrigger config set default-model` for all."
        );
        output.note(&note);
        prepared.notes.push(note);
    }
    if !flags.copy {
        return create(prepared, flags.launch.yes, output).await;
    }
    copy::describe(&mut prepared.request, &flags.include)?;
    let mut session = create(prepared, flags.launch.yes, output).await?;
    session.notes.extend(copy::send(&session.client, &session.id, output).await?);
    Ok(session)
}

pub(super) async fn create(
    prepared: PreparedLaunch,
    yes: bool,
    output: Output,
) -> Outcome<SessionToAttach> {
    if prepared.would_echo().await? {
        return Err(usage_error(launch::NO_MODEL));
    }
    let PreparedLaunch { owner, client, mut request, mut notes, .. } = prepared;
    environment::check_keys(&client, &request).await?;
    let keeps_yes = yes && request.continue_in_background;
    request.set_approvals(if keeps_yes { Approvals::Allow } else { Approvals::Ask });
    let created = request_session(&client, request, output).await?;
    let empty = created.empty_folder_machines.iter().map(|machine| {
        format!("Its tools start in an empty folder on `{machine}`. `run --copy` gives them this project, and `--cwd` a folder there.")
    });
    for warning in
        created.warnings.iter().map(|warning| format!("warning: {warning}.")).chain(empty)
    {
        output.note(&warning);
        notes.push(warning);
    }
    let id = created.session.unwrap_or_default().session_id;
    output.note(&format!("session {} on `{}`", short_id(&id), owner.name));
    Ok(SessionToAttach { client, id, notes, keeps_yes })
}

/// Finds the latest session of the folder. The flags mean the same as for a new session.
async fn resume(flags: &Launch, output: Output) -> Outcome<SessionToAttach> {
    let folder = rooted(flags.cwd.clone().unwrap_or(".".into()))?;
    let on = match &flags.on {
        Some(named) => Some(search::owner(Some(named), output).await?.0.id),
        None => None,
    };
    let is_on = |found: &FoundSession| on.as_ref().is_none_or(|on| *on == found.owner.id);
    let latest = search::by_folder(&folder, output).await?.into_iter().find(is_on);
    let latest = latest.ok_or_else(|| {
        refuse(
            Code::NotFound,
            format!("No session has {folder} as its folder. Leave `--continue` out."),
        )
    })?;
    let FoundSession { owner, client, mut status, .. } = search::available(latest)?;
    output.note(&format!("session {} on `{}`", short_id(&status.session_id), owner.name));

    let Launch { model, endpoint, key_secret, trust_profile, .. } = flags;
    if [model, endpoint, key_secret, trust_profile].iter().any(|flag| flag.is_some()) {
        let inputs = Inputs {
            model: model.clone(),
            endpoint: endpoint.clone(),
            key_secret: key_secret.clone(),
            ..Default::default()
        };
        let mut request = slash::model_change(&status, inputs, &LocalSetup::new(Home::locate()?))?;
        request.trust_profile = trust_profile.clone().unwrap_or_default();
        status = client.reconfigure(request).await?;
    }
    for prefix in &flags.allow {
        client
            .add_rule(
                &status.session_id,
                CommandRule { prefix: prefix.clone(), ..Default::default() },
            )
            .await?;
    }
    let keeps_yes = flags.yes && flags.background.unwrap_or(status.continue_in_background);
    if keeps_yes {
        client.command(&status, Intent::SetApprovals { mode: Approvals::Allow }.into()).await?;
    }
    Ok(SessionToAttach { client, id: status.session_id, notes: Vec::new(), keeps_yes })
}

/// Creates the session, and says why if that takes a while.
async fn request_session(
    client: &Client,
    request: CreateSessionRequest,
    output: Output,
) -> Outcome<CreateSessionResponse> {
    let image = request.tools_image.clone();
    let mut creating = std::pin::pin!(client.create_session(request));
    if let Ok(created) = tokio::time::timeout(Duration::from_secs(1), &mut creating).await {
        return Ok(created?);
    }
    if !image.is_empty() {
        output.note(&format!("Fetching the image `{image}`."));
    }
    Ok(creating.await?)
}
