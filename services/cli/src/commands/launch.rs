//! From launch flags and `config.toml` to a request for a session.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use outrigger_client::Client;
use outrigger_fleet::{self as fleet, Catalog};
use outrigger_manifest::{Entity, FieldKind, Form, Inputs, ResolvedManifest, keys};
use outrigger_node::setup::LocalSetup;
use outrigger_tui::ParameterForm;
use outrigger_viewer::launch::{LaunchChoices, missing_parameters};
use outrigger_viewer::setup::ModelSetup;
use outrigger_wire::v1::create_session_request::Source;
use outrigger_wire::v1::{CreateSessionRequest, Machine};
use outrigger_wire::{Code, Operation};

use super::search;
use crate::args::Launch;
use crate::config::Config;
use crate::failure::{self, Failure, Outcome, refuse};
use crate::home::Home;
use crate::output::Output;

/// The default manifest, which has no model of its own.
const CODER: &str = "coder";

pub(super) struct PreparedLaunch {
    pub(super) owner: Machine,
    pub(super) client: Client,
    pub(super) request: CreateSessionRequest,
    /// The notes that were printed while preparing it.
    pub(super) notes: Vec<String>,
    /// The manifest is `coder`, and neither a flag nor a setting has chosen a model.
    lacks_model: bool,
}

pub(super) const NO_MODEL: &str = "No model is chosen. Give `--model PROVIDER/ID`, such as `ollama/qwen3`, or run \
    `outrigger config set default-model PROVIDER/ID`. `outrigger models` lists those that your keys can use, and \
    `outrigger run echo` needs none.";

impl PreparedLaunch {
    /// Whether the session would only echo. The user's own `coder` may bring a model with it.
    pub(super) async fn would_echo(&self) -> Outcome<bool> {
        if !self.lacks_model {
            return Ok(false);
        }
        let request = CreateSessionRequest { validate_only: true, ..self.request.clone() };
        let planned = self.client.create_session(request).await?.information;
        Ok(planned.is_some_and(|session| session.model_id() == "echo"))
    }
}

/// With `may_ask`, the terminal UI asks for missing parameters.
pub(super) async fn prepare(
    flags: &Launch,
    may_ask: bool,
    output: Output,
) -> Outcome<PreparedLaunch> {
    let mut notes = Vec::new();
    let home = Home::locate()?;
    let config = Config::read(&home)?;
    let takes_default = flags.manifest.as_ref().is_none_or(|named| named == CODER);
    let mut inputs = Inputs {
        values: without_duplicates(&flags.values)?,
        selections: without_duplicates(&flags.selections)?,
        model: flags.model.clone(),
        endpoint: flags.endpoint.clone(),
        key_secret: flags.key_secret.clone(),
    };
    let is_qualified = |model: &String| {
        model.split_once('/').is_some_and(|(provider, id)| !provider.is_empty() && !id.is_empty())
    };
    if takes_default && !flags.model.iter().all(is_qualified) {
        return Err(failure::usage_error("`--model` takes PROVIDER/ID, such as ollama/qwen3."));
    }
    let setup = LocalSetup::new(home.clone());
    if takes_default {
        setup.apply_defaults(&mut inputs).map_err(Failure::Local)?;
    }
    let lacks_model = takes_default && inputs.model.is_none();
    let named = flags.manifest.as_deref().unwrap_or(CODER);
    let about = |problem: outrigger_manifest::Problem| {
        Failure::Local(problem.about(named, Operation::Launch))
    };
    let on = flags.on.as_deref().or(config.default_owner.as_deref());
    if may_ask {
        let find_owner = async || search::owner(on, output).await.map(|(owner, _)| owner);
        let text = if is_file(named) {
            outrigger_catalog::read_text(named.as_ref()).map_err(about)?
        } else {
            // Errors are left to the launch, which needs no right to read the catalog.
            let owner = find_owner().await?;
            Catalog::of(&home.network()?, &owner).text("", named).await.unwrap_or_default()
        };
        if let Some(Form { title, fields, .. }) = missing_parameters(&text, &inputs) {
            let mut choices = Vec::new();
            if fields.iter().any(|field| matches!(field.kind, FieldKind::Executor(_))) {
                let owner = find_owner().await?;
                choices = fleet::executor_choices(&home.network()?, &owner).await?;
            }
            let form =
                ParameterForm { title: title.unwrap_or_else(|| named.into()), fields, choices };
            let note = format!("To skip the questions: {}", form.ask(&mut inputs).await?.join(" "));
            output.note(&note);
            notes.push(note);
        }
    }
    // A file is checked here too, where a parser's own words can be shown.
    let read = |text: String| {
        Ok((ResolvedManifest::resolve(&Entity::parse(&text)?, Some(&inputs))?, text))
    };
    let file = is_file(named)
        .then(|| outrigger_catalog::read_text(named.as_ref()).and_then(read))
        .transpose()
        .map_err(about)?;

    let (owner, client) = search::owner(on, output).await?;
    if let Some((agent, _)) = &file
        && home.network().is_ok_and(|network| network.me().machine_id != owner.id)
    {
        keys::check_none(&agent.written).map_err(about)?;
    }
    let source = match file {
        Some((_, text)) => Source::Manifest(text),
        None => Source::ManifestName(named.into()),
    };
    let choices = LaunchChoices {
        source: Some(source),
        inputs,
        trust_profile: flags.trust_profile.clone().unwrap_or_default(),
        working_directory: flags.cwd.clone().map(rooted).transpose()?.unwrap_or_default(),
        caller_directory: rooted(".".into())?,
        continue_in_background: flags.background.unwrap_or(config.background),
        reach: flags.reach.clone(),
        allowed_commands: flags.allow.clone(),
        mcp_servers: flags.mcp.clone(),
        model_machine: flags.model_on.clone().unwrap_or_default(),
        tools_machine: flags.tools_on.clone().unwrap_or_default(),
        tools_image: flags.image.clone().unwrap_or_default(),
        ..Default::default()
    };
    Ok(PreparedLaunch { owner, client, request: choices.into(), notes, lacks_model })
}

fn without_duplicates<T: Clone>(pairs: &[(String, T)]) -> Outcome<BTreeMap<String, T>> {
    let mut all = BTreeMap::new();
    match pairs.iter().find(|(name, value)| all.insert(name.clone(), value.clone()).is_some()) {
        Some((name, _)) => Err(refuse(
            Code::InvalidRequest,
            format!("The parameter `{name}` is given twice. Keep one."),
        )),
        None => Ok(all),
    }
}

/// A plain word is never a file, so that one in a cloned project cannot pose as `coder`.
pub(super) fn is_file(named: &str) -> bool {
    outrigger_catalog::has_known_extension(named.as_ref())
        || named.starts_with(['.', '/'])
        || (named.contains('/') && Path::new(named).is_file())
}

/// Makes a path absolute. One that starts with `~` is left for each machine to resolve.
pub(super) fn rooted(path: PathBuf) -> Outcome<String> {
    let path = if path.starts_with("~") { Ok(path) } else { std::path::absolute(path) };
    let path = path.map_err(failure::internal("The current folder is gone. Change to another."))?;
    path.into_os_string()
        .into_string()
        .map_err(|_| refuse(Code::InvalidRequest, "The folder's path is not UTF-8."))
}
