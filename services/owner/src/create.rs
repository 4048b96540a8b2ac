//! The `CreateSession` call. It resolves bindings and pins profiles, and launches nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use outrigger_manifest::{Bindings, Descriptor, Inputs, ProfileRef, Selection, document, keys};
use outrigger_store::{Batch, CallerDirectory, CopyRecord, Record};
use outrigger_transport::Peer;
use outrigger_trust::Destination;
use outrigger_wire::v1::create_session_request::Source;
use outrigger_wire::v1::executor_selection::Kind;
use outrigger_wire::v1::{
    Approvals, CreateSessionRequest, CreateSessionResponse, ExecutorSelection, WorkingCopy,
};
use outrigger_wire::{Code, Error, MachineId, Operation, SessionId, limits};

use crate::plan::ParsedRecord;
use crate::project::root_context;
use crate::record::{self, Keys, Prepared, about_manifest};
use crate::{OwnerState, pools, preflight, rules};

pub(crate) fn non_empty(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.into())
}

fn inputs(request: &CreateSessionRequest) -> Result<Inputs, Error> {
    let selection = |(name, selected): (&String, &ExecutorSelection)| {
        let selection = match selected.kind.clone() {
            Some(Kind::TrustProfile(profile)) => Selection::TrustProfile(profile),
            Some(Kind::UserComputerProfile(machine)) => Selection::UserComputerProfile(machine),
            None => {
                let message = "A selection needs a trust profile or a machine.";
                return Err(Operation::Launch.error(Code::InvalidRequest, message));
            }
        };
        Ok((name.clone(), selection))
    };
    Ok(Inputs {
        values: request.parameter_values.clone(),
        selections: request.parameter_selections.iter().map(selection).collect::<Result<_, _>>()?,
        model: non_empty(&request.model),
        endpoint: non_empty(&request.model_endpoint),
        key_secret: non_empty(&request.model_key_secret),
    })
}

fn bindings(request: &CreateSessionRequest) -> Result<Bindings, Error> {
    let session = non_empty(&request.session_executor_json)
        .map(|json| Descriptor::read(&document::parse(&json)?));
    let session =
        session.transpose().map_err(|p| p.about("The session executor", Operation::Launch))?;
    let defaults = [
        (Bindings::MODEL_DEFAULT, &request.model_machine),
        (Bindings::TOOLS_DEFAULT, &request.tools_machine),
    ];
    let components = defaults.into_iter().filter_map(|(name, machine)| {
        Some((name.into(), Descriptor::machine(&non_empty(machine)?)))
    });
    let mut bindings =
        Bindings { session: session.unwrap_or_default(), components: components.collect() };
    if !request.tools_image.is_empty() {
        let about = |problem: outrigger_manifest::Problem| {
            problem.about("The container", Operation::Launch)
        };
        let tools = bindings
            .of(None, Bindings::TOOLS_DEFAULT)
            .map_err(about)?
            .in_image(&request.tools_image);
        tools.nested().unwrap_or_default().target().map_err(about)?;
        bindings.components.insert(Bindings::TOOLS_DEFAULT.into(), tools);
    }
    Ok(bindings)
}

fn reach(request: &CreateSessionRequest) -> Result<Vec<String>, Error> {
    let invalid = |why| {
        Operation::Launch.error(Code::InvalidRequest, format!("`reach` is malformed: {why}."))
    };
    let services = request
        .reach
        .iter()
        .map(|text| Ok(text.parse::<Destination>().map_err(invalid)?.to_string()));
    let services: BTreeSet<_> = services.collect::<Result<_, Error>>()?;
    if services.len() > limits::REACH {
        return Err(Operation::Launch
            .error(Code::LimitExceeded, "A session may reach at most 16 services."));
    }
    Ok(services.into_iter().collect())
}

/// Adds entries of a catalog to the definition's tools.
fn add_servers(parsed: ParsedRecord, names: &[String]) -> Result<ParsedRecord, Error> {
    if names.is_empty() {
        return Ok(parsed);
    }
    let ParsedRecord { mut record, definition } = parsed;
    let mut tools = record.definition["tools"].as_array().cloned().unwrap_or_default();
    for name in BTreeSet::from_iter(names) {
        if definition.tools.iter().any(|tool| tool.name == *name) {
            let message = format!("The agent has a tool `{name:.128}` already.");
            return Err(Operation::Launch.error(Code::InvalidRequest, message));
        }
        tools.push(serde_json::json!({"kind": "mcp-server-entity", "name": name}));
        record.added_servers.push(name.clone());
    }
    record.definition["tools"] = tools.into();
    ParsedRecord::parse(record).map_err(about_manifest)
}

pub(crate) async fn create(
    state: &Arc<OwnerState>,
    caller: Peer,
    mut request: CreateSessionRequest,
) -> Result<CreateSessionResponse, Error> {
    let source = request.source.take().ok_or_else(|| {
        Operation::Launch.error(Code::InvalidRequest, "Send a `manifest` or a `manifest_name`.")
    })?;
    let has_crossed =
        matches!(source, Source::Manifest(_)) && caller.machine_id != state.network.me().machine_id;
    let agent = record::read_agent(state, source, inputs(&request)?).await?;
    if has_crossed {
        keys::check_none(&agent.written).map_err(about_manifest)?;
    }
    // A stored or imported session opens whatever its provider, and only its turns fail.
    agent.definition.model.provider.clone().map_err(|p| about_manifest(p.within("model")))?;
    let warnings = agent.warnings.iter().take(limits::WARNINGS).map(ToString::to_string).collect();
    let record =
        Record {
            agent_session_id: SessionId::random(),
            executor_bindings: bindings(&request)?,
            trust_profile: non_empty(&request.trust_profile)
                .map(ProfileRef::Named)
                .or(agent.definition.trust_profile.clone()),
            working_directory: non_empty(&request.working_directory).or(agent
                .definition
                .model
                .working_directory
                .clone()),
            caller_directory: non_empty(&request.caller_directory)
                .map(|path| CallerDirectory { machine_id: MachineId(caller.machine_id), path }),
            reach: reach(&request)?,
            copy: request.copy.take().map(|WorkingCopy { project, subfolder, include }| {
                CopyRecord { machine_id: state.own_id().clone(), project, subfolder, include }
            }),
            ..Default::default()
        };
    let keys = if request.validate_only { Keys::Hide } else { Keys::Store };
    let parsed = add_servers(record::bind(state, agent, record).await?, &request.mcp_servers)?;
    let mut parsed = pools::place(state, parsed, Default::default()).await?;
    record::place_copy(state, &mut parsed)?;
    let Prepared { record, mut head, plan } = record::prepare(state, parsed, keys).await?;
    head.continue_in_background = request.continue_in_background;
    head.set_approvals(if request.approvals() == Approvals::Unspecified {
        Approvals::Ask
    } else {
        request.approvals()
    });

    for prefix in &request.allowed_commands {
        rules::add(&mut head.allowed_commands, prefix)?;
    }
    let in_images =
        Vec::from_iter(plan.tools.iter().filter(|(_, site)| !site.placement.image.is_empty()));
    if in_images.is_empty() && !request.tools_image.is_empty() {
        let message = "No tool of this agent would run in the image. An agent such as `claude` runs its own, on the machine.";
        return Err(Operation::Launch.error(Code::Unsupported, message));
    }
    let context = root_context(&head);
    let mut problems = Vec::new();
    if request.check_hosts {
        problems = preflight::problems(state, &plan, &context).await;
    } else {
        for added in plan.tools.iter().filter(|(_, site)| site.is_added_server) {
            preflight::check_tool(state, added, &context, false).await?;
        }
    }

    let session = Some(head.status());
    if !request.validate_only {
        if let Some(problem) = problems.drain(..).next() {
            return Err(problem);
        }
        // The first turn would not wait for a download.
        for tool in in_images {
            preflight::check_tool(state, tool, &context, true).await?;
        }
        let id = record.agent_session_id;
        let mut batch = Batch::default();
        let store_error = state.store_error(Operation::Launch);
        batch.session(&record, head).map_err(&store_error)?;
        state.store.create(id, batch).await.map_err(store_error)?;
        tracing::info!(session = %id, "created a session");
    }
    let empty = plan
        .folder_tools()
        .filter(|(_, site)| site.copy.is_none() && site.placement.working_directory.is_empty());
    let empty = BTreeSet::from_iter(empty.map(|(_, site)| site.placement.machine_name.clone()));
    Ok(CreateSessionResponse {
        empty_folder_machines: empty.into_iter().collect(),
        session,
        warnings,
        problems: problems.into_iter().map(Error::publish).collect(),
        tools: plan.components(),
        information: Some(plan.information),
    })
}
