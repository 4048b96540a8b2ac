//! Making a session: its bindings are resolved and its profiles pinned, and nothing is launched.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::SystemTime;

use outrigger_chat::Head;
use outrigger_manifest::{Agent, Descriptor, Entity, Problem, Target, document};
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

const PATH_BYTES: usize = 4096;
const MAX_WARNINGS: usize = 100;

fn about_manifest(problem: Problem) -> Error {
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
    let approvals = match request.approvals() {
        Approvals::Unspecified | Approvals::Ask => "ask",
        Approvals::Allow => "allow",
        Approvals::Refuse => "refuse",
    };
    let Agent { written, definition, mut bindings, mut warnings } =
        read_agent(parts, request.source).await?;
    if let Some(json) = given(request.session_executor_json) {
        let read = document::parse(&json).and_then(|value| document::read(&value));
        bindings.session = read.map_err(|p| p.about("The session executor", Operation::Launch))?.0;
    }
    for descriptor in bindings.components.values_mut().chain([&mut bindings.session]) {
        pin_machine(parts, descriptor).await?;
    }

    let trust_profile = given(request.trust_profile).or(definition.trust_profile.clone());
    let tools = definition.tools.iter().filter(|tool| tool.program.is_ok());
    let names = tools.flat_map(|tool| profiles_of(trust_profile.as_deref(), Some(tool)));
    let names: BTreeSet<String> = names.chain(trust_profile.as_deref()).map(Into::into).collect();
    let catalog = parts.catalog.clone();
    let pinned = |TrustReference { name, revision }| Pinned { name, revision };
    let pin = move || names.iter().map(|name| catalog.pin(name).map(pinned)).collect();

    let working_directory = given(request.working_directory).or(definition.model.working_directory);
    let caller_directory = given(request.caller_directory);
    working_directory.iter().chain(&caller_directory).try_for_each(|path| check_directory(path))?;
    let now = Some(SystemTime::now().into());
    let session = Uuid::new_v4();
    let head = Head {
        session_id: session.to_string(),
        owner_machine_id: parts.network.me().machine_id.clone(),
        generation: 1,
        stop_reason: StopReason::NeverStarted.into(),
        continue_in_background: request.continue_in_background,
        title: definition.display_name.chars().take(80).collect(),
        working_directory: working_directory
            .clone()
            .or(caller_directory.clone())
            .unwrap_or_default(),
        create_time: now,
        activity_time: now,
        ..Default::default()
    };
    let record = Record {
        agent_session_id: session,
        definition: written,
        executor_bindings: bindings,
        trust_references: blocking(pin).await?,
        trust_profile,
        working_directory,
        caller_directory: caller_directory
            .map(|path| CallerDirectory { machine_id: caller.machine_id, path }),
        approvals: approvals.into(),
    };
    Plan::new(&record, &parts.network).map_err(about_manifest)?;

    let status = head.status();
    let stored = parts.store.create(&record, head).await;
    stored.map_err(|error| parts.store_fault(Operation::Launch, &error))?;
    tracing::info!(%session, "created a session");
    warnings.truncate(MAX_WARNINGS);
    Ok(CreateSessionResponse { session: Some(status), warnings })
}

async fn read_agent(parts: &Parts, source: Option<Source>) -> Result<Agent, Error> {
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
async fn pin_machine(parts: &Parts, descriptor: &mut Descriptor) -> Result<(), Error> {
    if let Ok(Target::Machine(named)) = descriptor.target() {
        let machine = parts.network.machine(named).await?;
        descriptor.pin(&machine.id);
    }
    Ok(())
}

fn check_directory(path: &str) -> Result<(), Error> {
    let is_rooted = path == "~" || path.starts_with("~/") || path.starts_with('/');
    if is_rooted && path.len() <= PATH_BYTES {
        return Ok(());
    }
    let message = "A working directory must start with `/` or `~/`, and have at most 4,096 bytes.";
    Err(Operation::Launch.error(Code::InvalidRequest, message))
}
