//! A stored session's topology: where each component runs, and under which profiles.

use std::collections::BTreeSet;
use std::num::NonZeroU32;

use outrigger_manifest::{Budget, Definition, Descriptor, Pricing, Problem, Runs, Target, Tool};
use outrigger_store::Record;
use outrigger_transport::Network;
use outrigger_wire::Operation;
use outrigger_wire::v1::{Component, ComponentState, Information, Placement, TrustReference};

pub(crate) struct Plan {
    pub(crate) information: Information,
    pub(crate) instructions: String,
    /// The definition's `model` member, as written.
    pub(crate) model_json: String,
    pub(crate) model: Placement,
    pub(crate) tools: Vec<(Tool, Placement)>,
    pub(crate) budget: Budget,
    pub(crate) pricing: Option<Pricing>,
    pub(crate) context_window: Option<NonZeroU32>,
}

/// The names of the profiles that apply to a tool, or to the model.
pub(crate) fn profiles_of<'a>(record: &'a Record, tool: Option<&'a Tool>) -> Vec<&'a str> {
    let own = tool.and_then(|tool| tool.trust_profile.as_ref());
    let names = record.inherited_trust_profiles.iter().chain(&record.trust_profile).chain(own);
    let mut seen = BTreeSet::new();
    let mut names: Vec<_> = names.map(String::as_str).filter(|name| seen.insert(*name)).collect();
    if names.is_empty() {
        names.extend(tool.and_then(|tool| tool.default_profile));
    }
    names
}

impl Plan {
    pub(crate) fn new(record: &Record, network: &Network) -> Result<Self, Problem> {
        let definition = Definition::read(&record.definition)?;
        let model = place(
            record,
            network,
            None,
            record.executor_bindings.of(definition.model.executor.as_deref())?,
        )?;
        let mut tools = Vec::new();
        for tool in definition.tools {
            let placement = match tool.runs {
                Ok(Runs::Program(_)) => place(
                    record,
                    network,
                    Some(&tool),
                    record.executor_bindings.of(tool.executor.as_deref())?,
                )?,
                Ok(_) => place(record, network, Some(&tool), Descriptor::local())?,
                Err(_) => Placement::default(),
            };
            tools.push((tool, placement));
        }
        let information = Information {
            session_id: record.agent_session_id.to_string(),
            agent_id: definition.name.clone(),
            name: definition.name,
            display_name: definition.display_name,
            description: definition.description,
            accepts_user_input: true,
            model_id: Some(definition.model.id),
            definition_json: record.definition.to_string(),
            model_placement: Some(model.clone()),
        };
        Ok(Self {
            information,
            instructions: definition.instructions,
            model_json: record.definition["model"].to_string(),
            model,
            tools,
            budget: definition.budget,
            pricing: definition.model.pricing,
            context_window: definition.model.context_window,
        })
    }

    /// The tools as they are with no runtime.
    pub(crate) fn components(&self) -> Vec<Component> {
        let component = |(tool, placement): &(Tool, Placement)| {
            let mut component = Component { name: tool.name.clone(), ..Default::default() };
            match tool.runs.clone() {
                Ok(_) => {
                    component.set_state(ComponentState::Stopped);
                    component.placement = Some(placement.clone());
                }
                Err(problem) => {
                    component.set_state(ComponentState::Unavailable);
                    let error =
                        problem.about(&format!("The tool `{}`", tool.name), Operation::Tool);
                    component.error = Some(error.publish());
                }
            }
            component
        };
        self.tools.iter().map(component).collect()
    }
}

fn place(
    record: &Record,
    network: &Network,
    tool: Option<&Tool>,
    descriptor: Descriptor,
) -> Result<Placement, Problem> {
    let machine_id = match descriptor.target()? {
        Target::Local => network.me().machine_id.clone(),
        Target::Machine(id) => id.into(),
    };
    let reference = |name: &str| {
        let pinned = record.trust_references.iter().find(|pinned| pinned.name == name);
        let pinned =
            pinned.ok_or_else(|| Problem::invalid("trust-references", "lacks a profile"))?;
        Ok(TrustReference { name: name.into(), revision: pinned.revision.clone() })
    };
    let trust = profiles_of(record, tool).into_iter().map(reference);
    let callers = record.caller_directory.as_ref().filter(|folder| folder.machine_id == machine_id);
    let working_directory =
        record.working_directory.as_ref().or(callers.map(|folder| &folder.path));
    // The name is only for people to read, and the id will do if the list lacks it.
    let known = network.directory().find(&machine_id).ok().flatten();
    Ok(Placement {
        machine_name: known.map_or_else(|| machine_id.clone(), |machine| machine.name),
        machine_id,
        trust: trust.collect::<Result<_, _>>()?,
        working_directory: working_directory.cloned().unwrap_or_default(),
    })
}
