//! From launch flags and `config.toml` to a request for a session.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use outrigger_client::Client;
use outrigger_fleet::{self as fleet, Catalog};
use outrigger_manifest::{Agent, Entity, FieldKind, Form, Inputs, Selection, keys};
use outrigger_wire::v1::create_session_request::Source;
use outrigger_wire::v1::executor_selection::Kind;
use outrigger_wire::v1::{CreateSessionRequest, ExecutorSelection, Machine};
use outrigger_wire::{Code, Operation};

use super::search;
use crate::args::Launch;
use crate::config::Config;
use crate::failure::{self, Failure, Outcome, refuse};
use crate::home::Home;
use crate::output::Output;
use crate::tui::Missing;

/// The built-in manifest that is there for whichever model is chosen.
const CODER: &str = "coder";

pub(super) struct Asking {
    pub(super) owner: Machine,
    pub(super) client: Client,
    pub(super) request: CreateSessionRequest,
    /// It is for `coder`, and neither a flag nor a setting has chosen a model.
    pub(super) lacks_model: bool,
}

pub(super) const NO_MODEL: &str = "No model is chosen. Give `--model PROVIDER/ID`, such as `ollama/qwen3`, or set \
    `default-model` in config.toml. `outrigger models` lists those that your keys can use, and \
    `outrigger run echo` needs none.";

impl Asking {
    /// Whether the session would only echo. The user's own `coder` may bring a model with it.
    pub(super) async fn would_echo(&self) -> Outcome<bool> {
        if !self.lacks_model {
            return Ok(false);
        }
        let request = CreateSessionRequest { validate_only: true, ..self.request.clone() };
        let planned = self.client.create_session(request).await?.information;
        Ok(planned.is_some_and(|it| it.model_id() == "echo"))
    }
}

pub(super) async fn asking(flags: &Launch, output: Output) -> Outcome<Asking> {
    Ok(prepare(flags, false, output).await?.0)
}

/// With `may_ask`, the terminal asks for missing parameters. Also gives the notes that it printed.
pub(super) async fn prepare(
    flags: &Launch,
    may_ask: bool,
    output: Output,
) -> Outcome<(Asking, Vec<String>)> {
    let mut notes = Vec::new();
    let mut note = |text: String| {
        output.note(&text);
        notes.push(text);
    };
    let home = Home::locate()?;
    let config = Config::read(&home)?;
    let takes_default = flags.manifest.as_ref().is_none_or(|named| named == CODER);
    let mut inputs = Inputs {
        values: once_each(&flags.values)?,
        selections: once_each(&flags.selections)?,
        model: flags.model.clone().or(config.default_model.filter(|_| takes_default)),
        endpoint: flags.endpoint.clone(),
        key_secret: flags.key_secret.clone(),
    };
    let lacks_model = takes_default && inputs.model.is_none();
    let named = flags.manifest.as_deref().unwrap_or(CODER);
    let about = |problem: outrigger_manifest::Problem| {
        Failure::Local(problem.about(named, Operation::Launch))
    };
    let on = flags.on.as_deref().or(config.default_owner.as_deref());
    if may_ask {
        let find_owner = async || search::owner(on, output).await.map(|(owner, _)| owner);
        let text = match is_file(named) {
            true => outrigger_catalog::read_text(named.as_ref()).map_err(about)?,
            // The launch says what is wrong with a name, and needs no right to read the catalog.
            false => {
                let owner = find_owner().await?;
                Catalog::of(&home.network()?, &owner).text("", named).await.unwrap_or_default()
            }
        };
        if let Some(mut missing) = missing(named, &text, &inputs) {
            if missing.fields.iter().any(|field| matches!(field.kind, FieldKind::Executor(_))) {
                let owner = find_owner().await?;
                missing.choices = fleet::choices(&home.network()?, &owner).await?;
            }
            note(format!("To skip the questions: {}", missing.ask(&mut inputs).await?.join(" ")));
        }
    }
    // A file is checked here too, where a parser's own words can be shown.
    let read = |text: String| Ok((Agent::resolve(&Entity::parse(&text)?, Some(&inputs))?, text));
    let file = is_file(named)
        .then(|| outrigger_catalog::read_text(named.as_ref()).and_then(read))
        .transpose()
        .map_err(about)?;

    let (owner, client) = search::owner(on, output).await?;
    if let Some((agent, _)) = file
        .as_ref()
        .filter(|_| home.network().is_ok_and(|network| network.me().machine_id != owner.id))
    {
        keys::check_none(&agent.written).map_err(about)?;
    }
    let selected = |selection| match selection {
        Selection::TrustProfile(profile) => {
            ExecutorSelection { kind: Some(Kind::TrustProfile(profile)) }
        }
        Selection::UserComputerProfile(machine) => {
            ExecutorSelection { kind: Some(Kind::UserComputerProfile(machine)) }
        }
    };
    let request = CreateSessionRequest {
        source: Some(file.map_or_else(
            || Source::ManifestName(named.into()),
            |(_, text)| Source::Manifest(text),
        )),
        parameter_values: inputs.values,
        parameter_selections: inputs
            .selections
            .into_iter()
            .map(|(name, selection)| (name, selected(selection)))
            .collect(),
        trust_profile: flags.trust_profile.clone().unwrap_or_default(),
        working_directory: flags.cwd.clone().map(rooted).transpose()?.unwrap_or_default(),
        caller_directory: rooted(".".into())?,
        continue_in_background: flags.background.unwrap_or(config.background),
        model: inputs.model.unwrap_or_default(),
        model_endpoint: inputs.endpoint.unwrap_or_default(),
        model_key_secret: inputs.key_secret.unwrap_or_default(),
        reach: flags.reach.clone(),
        model_machine: flags.model_on.clone().unwrap_or_default(),
        tools_machine: flags.tools_on.clone().unwrap_or_default(),
        ..Default::default()
    };
    Ok((Asking { owner, client, request, lacks_model }, notes))
}

/// `None` if no parameter is missing, or if the manifest has a fault, which the launch then names.
fn missing(named: &str, text: &str, inputs: &Inputs) -> Option<Missing> {
    let Form { title, mut fields, .. } = Entity::parse(text).and_then(|it| Form::of(&it)).ok()?;
    let is_given =
        |name: &str| inputs.values.contains_key(name) || inputs.selections.contains_key(name);
    fields.retain(|field| field.needs_answer() && !is_given(&field.name));
    let title = title.unwrap_or_else(|| named.into());
    (!fields.is_empty()).then(|| Missing { title, fields, choices: Vec::new() })
}

fn once_each<T: Clone>(pairs: &[(String, T)]) -> Outcome<BTreeMap<String, T>> {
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

/// A `~` is left for each launch host to resolve.
pub(super) fn rooted(path: PathBuf) -> Outcome<String> {
    let path = if path.starts_with("~") { Ok(path) } else { std::path::absolute(path) };
    let path = path.map_err(failure::local("The current folder is gone. Change to another."))?;
    path.into_os_string()
        .into_string()
        .map_err(|_| refuse(Code::InvalidRequest, "The folder's path is not UTF-8."))
}
