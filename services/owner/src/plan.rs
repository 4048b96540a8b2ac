//! A stored session's topology: where each component runs, and under which profiles.

use std::collections::BTreeSet;
use std::sync::Arc;

use outrigger_manifest::{
    Bindings, Definition, Descriptor, Model, Problem, ProfileRef, ProviderKind, Runs, Target, Tool,
};
use outrigger_store::{CopyRecord, Record};
use outrigger_transport::{Directory, Network, Route};
use outrigger_wire::v1::{
    Component, ComponentState, Information, LaunchContext, Machine, Placement, ProviderToolFilter,
    TrustReference, WorkingCopy, open_start,
};
use outrigger_wire::{MachineId, Operation};

use crate::OwnerState;

/// A record together with the parsed form of the definition that it holds as JSON.
pub(crate) struct ParsedRecord {
    pub(crate) record: Record,
    pub(crate) definition: Arc<Definition>,
}

impl ParsedRecord {
    pub(crate) fn parse(record: Record) -> Result<Self, Problem> {
        let definition = Definition::read(&record.definition)?.into();
        Ok(Self { record, definition })
    }

    /// Returns the one machine whose tools work in the session's folder, with this one as the owner.
    pub(crate) fn folder_machine(&self, state: &OwnerState) -> Result<MachineId, String> {
        let machine = |tool| match ComponentRef::Tool(tool)
            .descriptor(&self.record.executor_bindings)
            .ok()?
            .target()
        {
            Ok(Target::Local) => Some(state.own_id().clone()),
            Ok(Target::Machine(id)) => Some(MachineId(id.into())),
            _ => None,
        };
        let tools = self.definition.tools.iter().filter(|tool| tool.works_in_folder());
        let mut machines = tools.filter_map(machine);
        let first = machines.next().ok_or("none of its tools works in a folder")?;
        match machines.find(|other| *other != first) {
            None => Ok(first),
            Some(other) => Err(format!(
                "its file tools run on two machines, `{}` and `{}`",
                state.name_of(&first),
                state.name_of(&other)
            )),
        }
    }
}

pub(crate) struct Plan {
    pub(crate) information: Information,
    pub(crate) definition: Arc<Definition>,
    /// The definition's `model` member, as written.
    pub(crate) model_json: String,
    pub(crate) model: Site,
    pub(crate) tools: Vec<(Tool, Site)>,
    pub(crate) provider_kind: ProviderKind,
    /// This is set for a subagent that an agent runs itself. Such a subagent uses that agent's
    /// tools.
    pub(crate) provider_subagent_id: Option<String>,
}

/// Where a component runs.
#[derive(Clone)]
pub(crate) struct Site {
    pub(crate) placement: Placement,
    /// The profiles whose rules its calls must pass. Unless it is an added server, they confine it too.
    pub(crate) profiles: Vec<TrustReference>,
    /// A person added it from the catalog, so its entry must have a profile, which alone confines it.
    pub(crate) is_added_server: bool,
    /// The nested target that the machine interprets, or the reason that it cannot be reached.
    pub(crate) target_json: Result<String, Problem>,
    pub(crate) route: Route,
    /// Its machine is of an earlier release, whose sandbox asks nothing.
    pub(crate) is_outdated: bool,
    /// The services that it may reach over plain TCP.
    pub(crate) reach: Vec<String>,
    /// The session's working copy, if that is on this site's machine.
    pub(crate) copy: Option<WorkingCopy>,
}

impl Site {
    /// `root` has the root session's id, generation and epoch.
    pub(crate) fn context(&self, component: &str, root: &LaunchContext) -> LaunchContext {
        LaunchContext {
            target_json: self.target_json.clone().unwrap_or_default(),
            component: component.into(),
            trust: self.placement.trust.clone(),
            working_directory: self.placement.working_directory.clone(),
            attended: !self.is_outdated,
            reach: self.reach.clone(),
            copy: self.copy.clone(),
            ..root.clone()
        }
    }
}

pub(crate) fn working_copy(record: &CopyRecord) -> WorkingCopy {
    let CopyRecord { project, subfolder, include, .. } = record.clone();
    WorkingCopy { project, subfolder, include }
}

/// Either kind of component that needs a site.
#[derive(Clone, Copy)]
pub(crate) enum ComponentRef<'a> {
    Model(&'a Model),
    Tool(&'a Tool),
}

impl ComponentRef<'_> {
    fn executor(&self) -> Option<&str> {
        match self {
            Self::Model(model) => model.executor.as_deref(),
            Self::Tool(tool) => tool.executor.as_deref(),
        }
    }

    pub(crate) fn descriptor(self, bindings: &Bindings) -> Result<Descriptor, Problem> {
        match self {
            Self::Model(_) | Self::Tool(Tool { runs: Ok(Runs::AgentTools(_)), .. }) => {
                bindings.of(self.executor(), Bindings::MODEL_DEFAULT)
            }
            Self::Tool(Tool { executor: None, runs: Ok(runs), .. })
                if !matches!(runs, Runs::Server(_)) =>
            {
                Ok(Descriptor::local())
            }
            Self::Tool(_) => bindings.of(self.executor(), Bindings::TOOLS_DEFAULT),
        }
    }

    /// Returns the profiles that apply: the sessions', the executor's and the component's own.
    pub(crate) fn profiles(self, record: &Record) -> Vec<ProfileRef> {
        let (own, default) = match self {
            Self::Model(model) => (model.tools_profile.clone(), None),
            Self::Tool(tool) => (tool.trust_profile.clone(), tool.default_profile),
        };
        let executors = self
            .executor()
            .and_then(|name| record.executor_trust_profiles.get(name))
            .cloned()
            .map(ProfileRef::Named);
        let all = record
            .inherited_trust_profiles
            .iter()
            .chain(&record.trust_profile)
            .cloned()
            .chain(executors)
            .chain(own);
        let mut seen = BTreeSet::new();
        let mut profiles: Vec<_> = all.filter(|profile| seen.insert(profile.name())).collect();
        if profiles.is_empty() {
            profiles.extend(default.map(|name| ProfileRef::Named(name.into())));
        }
        profiles
    }

    fn site(self, record: &Record, own_id: &str, machines: &[Machine]) -> Result<Site, Problem> {
        let descriptor = self.descriptor(&record.executor_bindings)?;
        descriptor.check()?;
        let machine_id = match descriptor.target() {
            Ok(Target::Local) => own_id.into(),
            Ok(Target::Machine(id)) => id.into(),
            Ok(Target::Url(_) | Target::Pool(_)) => {
                let why = "is bound to a URL or a pool, and to no machine; add that machine's `entity-id`";
                return Err(Problem::invalid("", why));
            }
            Err(_) => String::new(),
        };
        let runs = !matches!(self, Self::Tool(Tool { runs: Err(_), .. }));
        let profiles = if runs { self.profiles(record) } else { Vec::new() };
        if machine_id != own_id {
            if matches!(self, Self::Tool(tool) if tool.needs_browser) {
                return Err(Tool::oauth_must_be_local());
            }
            if profiles.iter().any(|profile| matches!(profile, ProfileRef::Inline(_))) {
                return Err(Problem::invalid(
                    "",
                    "is on another machine, which an inline trust profile cannot reach; put that in both catalogs, and name it",
                ));
            }
        }
        let reference = |profile: &ProfileRef| {
            let name = profile.name();
            let pinned = record.trust_references.iter().find(|pinned| pinned.name == name);
            let pinned =
                pinned.ok_or_else(|| Problem::invalid("trust-references", "lacks a profile"))?;
            Ok(TrustReference {
                name,
                revision: pinned.revision.clone(),
                inline_json: profile.inline_json(),
            })
        };
        let copy = record.copy.as_ref().filter(|copy| copy.machine_id.0 == machine_id);
        let origin = record.caller_directory.as_ref();
        // No part of a session with a copy works in the folder that was copied.
        let callers =
            origin.filter(|folder| folder.machine_id.0 == machine_id && record.copy.is_none());
        let lacks_copy = record.copy.is_some()
            && copy.is_none()
            && matches!(self, Self::Tool(tool) if tool.works_in_folder());
        let astray = "is not on the machine that has the session's working copy; after a takeover, repeat that";
        let working_directory =
            record.working_directory.as_ref().or(callers.map(|folder| &folder.path));
        // The name is only shown to people, so fall back to the id if the directory lacks it.
        let listed = Directory::find_among(machines, &machine_id);
        let known = listed.map(|machine| machine.name.clone());
        let unknown = if machine_id.is_empty() { descriptor.type_name() } else { &machine_id };
        let has_own_profile = matches!(self, Self::Tool(tool) if tool.has_own_profile());
        let is_added_server = matches!(self, Self::Tool(tool) if tool.is_catalog_entry() && record.added_servers.contains(&tool.name));
        let profiles: Vec<_> = profiles.iter().map(reference).collect::<Result<_, _>>()?;
        let catalog_entry = matches!(self, Self::Tool(tool) if tool.is_catalog_entry());
        let takes_image = !catalog_entry
            && matches!(
                self,
                Self::Tool(Tool { runs: Ok(Runs::Server(open_start::Server::Program(_))), .. })
            );
        Ok(Site {
            is_added_server,
            is_outdated: machine_id != own_id && listed.is_some_and(Machine::is_outdated),
            profiles: profiles.clone(),
            reach: if has_own_profile { Vec::new() } else { record.reach.clone() },
            copy: copy.map(working_copy),
            target_json: descriptor
                .target()
                .and_then(|_| if lacks_copy { Err(Problem::invalid("", astray)) } else { Ok(()) })
                .map(|()| descriptor.target_json()),
            route: descriptor.route().unwrap_or_default(),
            placement: Placement {
                machine_name: known.unwrap_or_else(|| unknown.into()),
                machine_id,
                trust: if is_added_server { Vec::new() } else { profiles },
                working_directory: working_directory.cloned().unwrap_or_default(),
                copy_of: copy.and(origin).map(|folder| folder.path.clone()).unwrap_or_default(),
                catalog_entry,
                pool: descriptor.pool().unwrap_or_default().into(),
                image: descriptor.image().filter(|_| takes_image).unwrap_or_default(),
            },
        })
    }
}

impl Plan {
    pub(crate) fn new(parsed: &ParsedRecord, network: &Network) -> Result<Self, Problem> {
        let ParsedRecord { record, definition } = parsed;
        let machines = network.directory().machines().unwrap_or_default();
        let site = |component: ComponentRef<'_>| {
            component.site(record, &network.me().machine_id, &machines)
        };
        let model = site(ComponentRef::Model(&definition.model)).map_err(|p| p.within("model"))?;
        let mut tools = Vec::new();
        let provider_subagent_id = record.provider_subagent_id.clone();
        for tool in definition.tools.iter().filter(|_| provider_subagent_id.is_none()) {
            let site = site(ComponentRef::Tool(tool))
                .map_err(|p| p.within(&format!("tools[{}]", tool.name)))?;
            tools.push((tool.clone(), site));
        }
        let information = Information {
            session_id: record.agent_session_id.to_string(),
            agent_id: definition.name.clone(),
            name: definition.name.clone(),
            display_name: definition.display_name.clone(),
            description: definition.description.clone(),
            accepts_user_input: provider_subagent_id.is_none(),
            model_id: Some(definition.model.id.clone()),
            definition_json: record.definition.to_string(),
            model_placement: Some(model.placement.clone()),
            ..Default::default()
        };
        Ok(Self {
            information,
            definition: definition.clone(),
            model_json: record.definition["model"].to_string(),
            model,
            tools,
            provider_kind: match provider_subagent_id {
                Some(_) => ProviderKind::Agent,
                None => definition.model.provider_kind(),
            },
            provider_subagent_id,
        })
    }

    /// Returns the index and the filter of the agent's own tools. A model has none.
    pub(crate) fn agent_tools(&self) -> Option<(usize, &ProviderToolFilter)> {
        self.tools.iter().enumerate().find_map(|(index, (tool, _))| match &tool.runs {
            Ok(Runs::AgentTools(filter)) => Some((index, filter)),
            _ => None,
        })
    }

    /// The first built-in `filesystem` tool, with its index.
    pub(crate) fn file_tool(&self) -> Option<(usize, &Tool)> {
        self.tools
            .iter()
            .map(|(tool, _)| tool)
            .enumerate()
            .find(|(_, tool)| tool.is_builtin("filesystem"))
    }

    /// The tools that work in the session's folder.
    pub(crate) fn folder_tools(&self) -> impl Iterator<Item = &(Tool, Site)> {
        self.tools.iter().filter(|(tool, _)| tool.works_in_folder())
    }

    /// Whether the session has tools that are not an agent's own.
    pub(crate) fn has_other_tools(&self) -> bool {
        self.tools.iter().any(|(tool, _)| !matches!(tool.runs, Ok(Runs::AgentTools(_)) | Err(_)))
    }

    /// Returns the tools as viewers see them while the session is stopped.
    pub(crate) fn components(&self) -> Vec<Component> {
        let component = |(tool, site): &(Tool, Site)| {
            let mut component = Component { name: tool.name.clone(), ..Default::default() };
            match tool.runs.clone() {
                Ok(_) => {
                    component.set_state(ComponentState::Stopped);
                    component.placement = Some(site.placement.clone());
                }
                Err(problem) => {
                    component.set_state(ComponentState::Unavailable);
                    component.error = Some(
                        problem
                            .about(&format!("The tool `{}`", tool.name), Operation::Tool)
                            .publish(),
                    );
                }
            }
            component
        };
        self.tools.iter().map(component).collect()
    }
}
