//! Making a session: its bindings are resolved and its profiles pinned, and nothing is launched.

use std::sync::Arc;
use std::time::SystemTime;

use outrigger_chat::Head;
use outrigger_manifest::{Agent, Definition, Entity, Problem, Target, document};
use outrigger_store::{CallerDirectory, Pinned, Record};
use outrigger_transport::Peer;
use outrigger_wire::v1::create_session_request::Source;
use outrigger_wire::v1::{
    Approvals, CreateSessionRequest, CreateSessionResponse, StopReason, TrustReference,
};
use outrigger_wire::{Code, Error, Operation};
use uuid::Uuid;

use crate::plan::{Plan, profiles_of};
use crate::{Parts, blocking};

pub(crate) const TITLE_CHARS: usize = 80;
const PATH_BYTES: usize = 4096;
const MAX_WARNINGS: usize = 100;

pub(crate) fn about_manifest(problem: Problem) -> Error {
    problem.about("The manifest", Operation::Launch)
}

fn given(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}

pub(crate) async fn create(
    parts: &Arc<Parts>,
    caller: Peer,
    request: CreateSessionRequest,
) -> Result<CreateSessionResponse, Error> {
    if !request.parameter_values.is_empty() || !request.parameter_selections.is_empty() {
        let message = "This version has no manifest parameters. Write the values in the manifest.";
        return Err(Operation::Launch.error(Code::Unsupported, message));
    }
    let approvals = request.approvals();
    let Agent { written, definition, mut bindings, mut warnings } =
        read_agent(parts, request.source).await?;
    if let Some(json) = given(request.session_executor_json) {
        let read = document::parse(&json).and_then(|value| document::read(&value));
        bindings.session = read.map_err(|p| p.about("The session executor", Operation::Launch))?.0;
    }
    let record = Record {
        agent_session_id: Uuid::new_v4(),
        definition: written,
        executor_bindings: bindings,
        trust_profile: given(request.trust_profile).or(definition.trust_profile),
        inherited_trust_profiles: Vec::new(),
        trust_references: Vec::new(),
        working_directory: given(request.working_directory).or(definition.model.working_directory),
        caller_directory: given(request.caller_directory)
            .map(|path| CallerDirectory { machine_id: caller.machine_id, path }),
    };
    let (record, mut head) = prepare(parts, pin_machines(parts, record).await?).await?;
    head.continue_in_background = request.continue_in_background;
    head.set_approvals(if approvals == Approvals::Unspecified {
        Approvals::Ask
    } else {
        approvals
    });

    let status = head.status();
    parts.store.create(vec![(record, head)]).await.map_err(parts.store_fault(Operation::Launch))?;
    tracing::info!(session = status.session_id, "created a session");
    warnings.truncate(MAX_WARNINGS);
    Ok(CreateSessionResponse { session: Some(status), warnings })
}

/// Checks a new session's record, pins the profiles that it has not pinned, and makes its head.
pub(crate) async fn prepare(parts: &Parts, record: Record) -> Result<(Record, Head), Error> {
    let callers = record.caller_directory.as_ref().map(|folder| &folder.path);
    let mut folders = record.working_directory.iter().chain(callers);
    folders.clone().try_for_each(|path| check_directory(path))?;
    let working_directory = folders.next().cloned().unwrap_or_default();
    let record = pin_profiles(parts, record).await?;
    let plan = Plan::new(&record, &parts.network).map_err(about_manifest)?;
    let now = Some(SystemTime::now().into());
    let head = Head {
        session_id: record.agent_session_id.to_string(),
        owner_machine_id: parts.network.me().machine_id.clone(),
        generation: 1,
        stop_reason: StopReason::NeverStarted.into(),
        title: plan.information.display_name.chars().take(TITLE_CHARS).collect(),
        working_directory,
        create_time: now,
        activity_time: now,
        ..Default::default()
    };
    Ok((record, head))
}

/// Adds a reference, as the catalog has it now, for each profile that applies and has none.
pub(crate) async fn pin_profiles(parts: &Parts, mut record: Record) -> Result<Record, Error> {
    let catalog = parts.catalog.clone();
    blocking(move || {
        let tools = Definition::read(&record.definition).map_err(about_manifest)?.tools;
        let components = tools.iter().filter(|tool| tool.runs.is_ok()).map(Some).chain([None]);
        let names: Vec<String> =
            components.flat_map(|tool| profiles_of(&record, tool)).map(Into::into).collect();
        for name in names {
            if record.trust_references.iter().all(|pinned| pinned.name != name) {
                let TrustReference { name, revision } = catalog.pin(&name)?;
                record.trust_references.push(Pinned { name, revision });
            }
        }
        Ok(record)
    })
    .await
}

pub(crate) async fn read_agent(parts: &Parts, source: Option<Source>) -> Result<Agent, Error> {
    let catalog = parts.catalog.clone();
    blocking(move || {
        let entity = match source {
            Some(Source::Manifest(text)) => Entity::parse(&text).map_err(about_manifest)?,
            Some(Source::ManifestName(name)) => catalog.agent(&name)?,
            None => {
                let message = "Send a `manifest` or a `manifest_name`.";
                return Err(Operation::Launch.error(Code::InvalidRequest, message));
            }
        };
        // YAML's aliases can make a definition far larger than its file.
        document::text(entity.payload.to_string().as_bytes()).map_err(about_manifest)?;
        Agent::resolve(&entity).map_err(about_manifest)
    })
    .await
}

/// A descriptor of a type that we do not know is kept as it is; using it is what fails.
pub(crate) async fn pin_machines(parts: &Parts, mut record: Record) -> Result<Record, Error> {
    let bindings = &mut record.executor_bindings;
    for descriptor in bindings.components.values_mut().chain([&mut bindings.session]) {
        if let Ok(Target::Machine(named)) = descriptor.target() {
            let machine = parts.network.machine(named).await?;
            descriptor.pin(&machine.id);
        }
    }
    Ok(record)
}

fn check_directory(path: &str) -> Result<(), Error> {
    let is_rooted = path == "~" || path.starts_with("~/") || path.starts_with('/');
    if is_rooted && path.len() <= PATH_BYTES {
        return Ok(());
    }
    let message = "A working directory must start with `/` or `~/`, and have at most 4,096 bytes.";
    Err(Operation::Launch.error(Code::InvalidRequest, message))
}
