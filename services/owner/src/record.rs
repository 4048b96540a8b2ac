//! Making the record of a new session, be it a root, a subagent or an import.

use std::time::SystemTime;

use outrigger_catalog::Secrets;
use outrigger_chat::Head;
use outrigger_manifest::placeholder::{SECRET, unescape};
use outrigger_manifest::{
    Agent, Definition, Descriptor, Entity, Executor, Inputs, Problem, ProfileRef, Selection,
    Target, document, keys,
};
use outrigger_store::{Pinned, Record};
use outrigger_wire::v1::StopReason;
use outrigger_wire::v1::create_session_request::Source;
use outrigger_wire::{Code, Error, Operation, limits};

use crate::plan::{Part, Plan};
use crate::{Parts, blocking};

const PATH_BYTES: usize = 4096;

pub(crate) fn about_manifest(problem: Problem) -> Error {
    problem.about("The manifest", Operation::Launch)
}

pub(crate) async fn read_agent(
    parts: &Parts,
    source: Source,
    inputs: Inputs,
) -> Result<Agent, Error> {
    let catalog = parts.catalog.clone();
    blocking(move || {
        let entity = match source {
            Source::Manifest(text) => Entity::parse(&text).map_err(about_manifest)?,
            Source::ManifestName(name) => catalog.agent(&name)?,
        };
        Agent::resolve(&entity, Some(&inputs)).map_err(about_manifest)
    })
    .await
}

/// Puts an agent into a record, with each machine's id in place of its name.
pub(crate) async fn bind(parts: &Parts, agent: Agent, mut record: Record) -> Result<Record, Error> {
    (record.definition, record.parameter_values, record.parameter_selections) =
        (agent.written, agent.values, agent.selections);
    for (name, executor) in agent.executors {
        let descriptor = match executor {
            Executor::At(descriptor) => descriptor,
            Executor::Confined(descriptor, profile) => {
                record.executor_trust_profiles.insert(name.clone(), profile);
                descriptor
            }
            Executor::Profile(profile) => {
                record.executor_trust_profiles.insert(name.clone(), profile.clone());
                let catalog = parts.catalog.clone();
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
        // One of a type that we do not know is kept as it is; using it is what fails.
        let machine = match descriptor.target() {
            Ok(Target::Machine(named)) => parts.network.machine(named).await?,
            Ok(Target::Url(url)) => parts.network.machine_at(url).await?,
            Ok(Target::Local) | Err(_) => continue,
        };
        descriptor.pin(&machine.id);
    }
    for selection in record.parameter_selections.values_mut() {
        if let Selection::UserComputerProfile(named) = selection {
            *named = parts.network.machine(named).await?.id;
        }
    }
    Ok(record)
}

/// What becomes of a definition's literal keys.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Keys {
    /// They move to this machine's secrets.
    Store,
    /// The session will not be stored, so they need only go.
    Hide,
}

pub(crate) struct Prepared {
    pub(crate) record: Record,
    pub(crate) head: Head,
    pub(crate) plan: Plan,
}

/// Checks a record, pins the profiles that it has not pinned, and makes its head.
pub(crate) async fn prepare(
    parts: &Parts,
    mut record: Record,
    keys: Keys,
) -> Result<Prepared, Error> {
    let callers = record.caller_directory.as_ref().map(|folder| &folder.path);
    let mut folders = record.working_directory.iter().chain(callers);
    folders.clone().try_for_each(|path| check_directory(path, Operation::Launch))?;
    let working_directory = folders.next().cloned().unwrap_or_default();
    Definition::read(&record.definition).map_err(about_manifest)?;
    let given = serde_json::json!([record.parameter_values, record.executor_bindings]).to_string();
    document::text(given.as_bytes())
        .map_err(|problem| about_manifest(problem.within("parameters")))?;

    let (secrets, own_id) = (parts.catalog.secrets.clone(), parts.network.me().machine_id.clone());
    record = pin_profiles(parts, record).await?;
    record =
        blocking(move || move_keys(record, (keys == Keys::Store).then_some(&secrets), &own_id))
            .await?;
    let plan = Plan::new(&record, &parts.network).map_err(about_manifest)?;
    let now = Some(SystemTime::now().into());
    let head = Head {
        session_id: record.agent_session_id.to_string(),
        owner_machine_id: parts.network.me().machine_id.clone(),
        generation: 1,
        stop_reason: StopReason::NeverStarted.into(),
        title: plan.information.display_name.chars().take(limits::TITLE_CHARS).collect(),
        working_directory,
        create_time: now,
        activity_time: now,
        ..Default::default()
    };
    Ok(Prepared { record, head, plan })
}

/// A definition is stored and shown to viewers, so it must hold no key.
fn move_keys(mut record: Record, secrets: Option<&Secrets>, own_id: &str) -> Result<Record, Error> {
    let literals = keys::literals(&mut record.definition);
    for key in &literals {
        let site = record
            .executor_bindings
            .of(key.executor.as_deref(), key.default_executor)
            .map_err(about_manifest)?;
        let is_here = |site: &Descriptor| {
            site.target().is_ok_and(|at| at == Target::Local || at == Target::Machine(own_id))
        };
        if !is_here(&site) {
            return Err(about_manifest(key.must_not_cross()));
        }
    }
    for key in literals {
        let value = unescape(key.text);
        let name = secrets.map_or(Ok("hidden".into()), |secrets| secrets.adopt(&value))?;
        *key.text = format!("${{{SECRET}{name}}}");
        // A parameter may have brought it, or all of it but a scheme.
        let is_key =
            |given: &&mut String| value == **given || value.ends_with(&format!(" {given}"));
        for given in record.parameter_values.values_mut().filter(is_key) {
            given.clone_from(key.text);
        }
    }
    Ok(record)
}

/// Adds a reference, as the catalog has it now, for each profile that applies and has none.
pub(crate) async fn pin_profiles(parts: &Parts, mut record: Record) -> Result<Record, Error> {
    let catalog = parts.catalog.clone();
    blocking(move || {
        let Definition { model, tools, .. } =
            Definition::read(&record.definition).map_err(about_manifest)?;
        let components = tools
            .iter()
            .filter(|tool| tool.runs.is_ok())
            .map(Part::Tool)
            .chain([Part::Model(&model)]);
        for profile in components.flat_map(|part| part.profiles(&record)).collect::<Vec<_>>() {
            let name = profile.name();
            if record.trust_references.iter().all(|pinned| pinned.name != name) {
                record
                    .trust_references
                    .push(Pinned { name, revision: catalog.profile(&profile)?.revision });
            }
        }
        Ok(record)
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
