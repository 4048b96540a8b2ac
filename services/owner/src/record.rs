//! Making the record of a new session, be it a root, a subagent or an import.

use std::path::Path;
use std::time::SystemTime;

use outrigger_catalog::Secrets;
use outrigger_chat::Head;
use outrigger_manifest::placeholder::{SECRET, unescape};
use outrigger_manifest::{
    Descriptor, Entity, Executor, Inputs, Problem, ProfileRef, ResolvedManifest, Selection, Target,
    document, keys,
};
use outrigger_store::{CopyRecord, Pinned, Record};
use outrigger_wire::v1::StopReason;
use outrigger_wire::v1::create_session_request::Source;
use outrigger_wire::{Code, Error, Generation, MachineId, Operation, blocking, limits};

use crate::OwnerState;
use crate::plan::{ComponentRef, ParsedRecord, Plan};

const PATH_BYTES: usize = 4096;
const MAX_INCLUDES: usize = 64;

pub(crate) fn about_manifest(problem: Problem) -> Error {
    problem.about("The manifest", Operation::Launch)
}

pub(crate) async fn read_agent(
    state: &OwnerState,
    source: Source,
    inputs: Inputs,
) -> Result<ResolvedManifest, Error> {
    let catalog = state.catalog.clone();
    blocking(move || {
        let entity = match source {
            Source::Manifest(text) => Entity::parse(&text).map_err(about_manifest)?,
            Source::ManifestName(name) => catalog.agent(&name)?,
        };
        ResolvedManifest::resolve(&entity, Some(&inputs)).map_err(about_manifest)
    })
    .await
}

/// Puts an agent into a record, with each machine's id in place of its name. Pools stay open.
pub(crate) async fn bind(
    state: &OwnerState,
    agent: ResolvedManifest,
    mut record: Record,
) -> Result<ParsedRecord, Error> {
    record.definition = agent.written;
    record.parameter_values = agent.values;
    record.parameter_selections = agent.selections;
    for (name, executor) in agent.executors {
        let descriptor = match executor {
            Executor::At(descriptor) => descriptor,
            Executor::Confined(descriptor, profile) => {
                record.executor_trust_profiles.insert(name.clone(), profile);
                descriptor
            }
            Executor::Profile(profile) => {
                record.executor_trust_profiles.insert(name.clone(), profile.clone());
                let catalog = state.catalog.clone();
                blocking(move || catalog.profile(&ProfileRef::Named(profile)))
                    .await?
                    .trust
                    .default_target()
            }
            Executor::Undecided => {
                return Err(about_manifest(Problem::invalid(
                    "resources",
                    "has an executor with no selection",
                )));
            }
        };
        record.executor_bindings.components.insert(name, descriptor);
    }
    let bindings = &mut record.executor_bindings;
    for descriptor in bindings.components.values_mut().chain([&mut bindings.session]) {
        // A descriptor of an unknown type is kept as it is, and fails only when it is used.
        let machine = match descriptor.target() {
            Ok(Target::Machine(named)) => state.network.machine(named).await?,
            Ok(Target::Url(url)) => state.network.machine_at(url).await?,
            Ok(Target::Local | Target::Pool(_)) | Err(_) => continue,
        };
        descriptor.pin(&machine.id);
    }
    for selection in record.parameter_selections.values_mut() {
        if let Selection::UserComputerProfile(named) = selection
            && !named.starts_with(outrigger_wire::POOL_PREFIX)
        {
            *named = state.network.machine(named).await?.id;
        }
    }
    Ok(ParsedRecord { record, definition: agent.definition.into() })
}

/// Checks a new session's working copy, if it has one, and notes which machine will have that.
pub(crate) fn place_copy(state: &OwnerState, parsed: &mut ParsedRecord) -> Result<(), Error> {
    let Some(copy) = parsed.record.copy.clone() else { return Ok(()) };
    let invalid = |message: &str| Operation::Launch.error(Code::InvalidRequest, message);
    let callers = parsed
        .record
        .caller_directory
        .as_ref()
        .filter(|_| parsed.record.working_directory.is_none());
    if !callers.is_some_and(|folder| Path::new(&folder.path).ends_with(&copy.subfolder)) {
        return Err(invalid(
            "A session with a working copy needs a `caller_directory` that ends in its `subfolder`, and can have no working directory of its own.",
        ));
    }
    let is_too_long =
        copy.include.iter().chain([&copy.project]).any(|text| text.len() > PATH_BYTES);
    if copy.include.len() > MAX_INCLUDES || is_too_long {
        return Err(Operation::Launch.error(
            Code::LimitExceeded,
            "A working copy may include at most 64 globs, of 4,096 bytes each.",
        ));
    }
    let machine_id = parsed
        .folder_machine(state)
        .map_err(|why| invalid(&format!("The session cannot have a working copy: {why}.")))?;
    parsed.record.copy = Some(CopyRecord { machine_id, ..copy });
    Ok(())
}

/// What becomes of a definition's literal keys.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Keys {
    /// Move them to this machine's secrets.
    Store,
    /// Only remove them, since the session will not be stored.
    Hide,
}

pub(crate) struct Prepared {
    pub(crate) record: Record,
    pub(crate) head: Head,
    pub(crate) plan: Plan,
}

/// Checks a record, pins the profiles that it has not pinned, and makes its head.
pub(crate) async fn prepare(
    state: &OwnerState,
    parsed: ParsedRecord,
    keys: Keys,
) -> Result<Prepared, Error> {
    let record = &parsed.record;
    let callers = record.caller_directory.as_ref().map(|folder| &folder.path);
    let mut folders = record.working_directory.iter().chain(callers);
    folders.clone().try_for_each(|path| check_directory(path, Operation::Launch))?;
    let working_directory = folders.next().cloned().unwrap_or_default();
    let given = serde_json::json!([record.parameter_values, record.executor_bindings]).to_string();
    document::text(given.as_bytes())
        .map_err(|problem| about_manifest(problem.within("parameters")))?;

    let secrets = (keys == Keys::Store).then(|| state.catalog.secrets.clone());
    let own_id = state.own_id().clone();
    let parsed = pin_profiles(state, parsed).await?;
    let parsed = blocking(move || move_keys(parsed, secrets.as_ref(), &own_id)).await?;
    let plan = Plan::new(&parsed, &state.network).map_err(about_manifest)?;
    let record = parsed.record;
    let now = Some(SystemTime::now().into());
    let head = Head {
        session_id: record.agent_session_id.to_string(),
        owner_machine_id: state.network.me().machine_id.clone(),
        generation: Generation::FIRST.0,
        stop_reason: StopReason::NeverStarted.into(),
        title: plan.information.display_name.chars().take(limits::TITLE_CHARS).collect(),
        working_directory,
        agent: plan.information.name.clone(),
        model: model_name(&record),
        create_time: now,
        activity_time: now,
        ..Default::default()
    };
    Ok(Prepared { record, head, plan })
}

/// The model as `--model` takes it.
pub(crate) fn model_name(record: &Record) -> String {
    let member = |name| record.definition["model"][name].as_str().unwrap_or_default();
    let name = match member("provider") {
        "" | "acp" => member("id").into(),
        provider => format!("{provider}/{}", member("id")),
    };
    limits::clipped(&name, 2 * limits::NAME_BYTES).into()
}

/// Replaces literal keys with references to secrets, since a definition is stored and shown to
/// viewers.
fn move_keys(
    parsed: ParsedRecord,
    secrets: Option<&Secrets>,
    own_id: &MachineId,
) -> Result<ParsedRecord, Error> {
    let ParsedRecord { mut record, definition } = parsed;
    let literals = keys::literals(&mut record.definition);
    if literals.is_empty() {
        return Ok(ParsedRecord { record, definition });
    }
    for key in &literals {
        let site = record
            .executor_bindings
            .of(key.executor.as_deref(), key.default_executor)
            .map_err(about_manifest)?;
        let is_here = |site: &Descriptor| {
            site.target()
                .is_ok_and(|at| at == Target::Local || at == Target::Machine(own_id.as_str()))
        };
        if !is_here(&site) {
            return Err(about_manifest(key.must_not_cross()));
        }
    }
    for key in literals {
        let value = unescape(key.text);
        let name = secrets.map_or(Ok("hidden".into()), |secrets| secrets.adopt(&value))?;
        *key.text = format!("${{{SECRET}{name}}}");
        // The key may have come from a parameter, either whole or without its scheme.
        let is_key =
            |given: &&mut String| value == **given || value.ends_with(&format!(" {given}"));
        for given in record.parameter_values.values_mut().filter(is_key) {
            given.clone_from(key.text);
        }
    }
    // The old parsed form still holds the keys.
    ParsedRecord::parse(record).map_err(about_manifest)
}

/// Pins the catalog's current revision of each profile that applies and is not pinned yet.
pub(crate) async fn pin_profiles(
    state: &OwnerState,
    parsed: ParsedRecord,
) -> Result<ParsedRecord, Error> {
    let catalog = state.catalog.clone();
    blocking(move || {
        let ParsedRecord { mut record, definition } = parsed;
        let components = definition
            .tools
            .iter()
            .filter(|tool| tool.runs.is_ok())
            .map(ComponentRef::Tool)
            .chain([ComponentRef::Model(&definition.model)]);
        for profile in
            components.flat_map(|component| component.profiles(&record)).collect::<Vec<_>>()
        {
            let name = profile.name();
            if record.trust_references.iter().all(|pinned| pinned.name != name) {
                record
                    .trust_references
                    .push(Pinned { name, revision: catalog.profile(&profile)?.revision });
            }
        }
        Ok(ParsedRecord { record, definition })
    })
    .await
}

pub(crate) fn check_directory(path: &str, operation: Operation) -> Result<(), Error> {
    let is_rooted = path == "~" || path.starts_with("~/") || path.starts_with('/');
    if is_rooted && path.len() <= PATH_BYTES {
        return Ok(());
    }
    let message = "A working directory must start with `/` or `~/`, and have at most 4,096 bytes.";
    Err(operation.error(Code::InvalidRequest, message))
}
