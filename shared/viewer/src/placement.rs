//! Where a session's model and tools run, and how they are confined.

use std::collections::BTreeMap;

use outrigger_wire::v1::{
    Component, ComponentState, ContainmentKind, Error, Information, Machine, Placement, Snapshot,
};

use crate::format::{self, Badge, Tone, short_id};

/// What is shown in place of an empty working directory.
pub const SESSION_FOLDER: &str = "a folder kept for the session";

/// The condition of a tool that runs with no sandbox.
pub const UNCONFINED: &str = "unconfined";

/// Looks up the name of a machine by its id, or by a function that runs there.
#[derive(Clone, Default)]
pub struct MachineNames {
    name_by_id: BTreeMap<String, String>,
    id_by_function: BTreeMap<String, String>,
}

impl MachineNames {
    pub fn new(machines: Vec<Machine>) -> Self {
        let name_by_id = machines.into_iter().map(|machine| (machine.id, machine.name)).collect();
        Self { name_by_id, id_by_function: BTreeMap::new() }
    }

    /// Adds the machines that a session's tools run on.
    pub fn add_tools(&mut self, tools: &[Component]) {
        for tool in tools {
            let Some(Placement { machine_id, machine_name, .. }) = &tool.placement else {
                continue;
            };
            self.name_by_id.insert(machine_id.clone(), machine_name.clone());
            for function in &tool.tool_names {
                self.id_by_function.insert(function.clone(), machine_id.clone());
            }
        }
    }

    /// An unknown machine goes by the start of its id.
    pub fn name<'a>(&'a self, id: &'a str) -> &'a str {
        self.name_by_id.get(id).map_or(short_id(id), String::as_str)
    }

    /// The name is empty if no known tool offers the function.
    pub fn of_function(&self, function: &str) -> &str {
        self.id_by_function.get(function).map_or("", |id| self.name(id))
    }
}

pub struct PlacementSummary {
    pub model: String,
    pub model_location: Option<Location>,
    pub tools: Vec<ToolSummary>,
}

pub struct Location {
    pub machine: String,
    /// The trust profiles that apply, as a phrase.
    pub profiles: String,
    /// `None` stands for [`SESSION_FOLDER`].
    pub folder: Option<String>,
}

pub struct ToolSummary {
    pub name: String,
    pub functions: Vec<String>,
    /// A tool of a kind that the owner lacks has no location.
    pub location: Option<Location>,
    pub state: ComponentState,
    /// This is `None` until the tool has started.
    pub containment: Option<Badge>,
    /// What the sandbox does not protect here. It is empty if there is nothing to say.
    pub caveat: String,
    pub error: Option<Error>,
}

impl PlacementSummary {
    pub fn of(state: &Snapshot) -> Self {
        Self::new(state.information.as_ref(), &state.tools)
    }

    pub fn new(information: Option<&Information>, tools: &[Component]) -> Self {
        let model_placement = information.and_then(|session| session.model_placement.as_ref());
        Self {
            model: information.map_or("", Information::model_id).into(),
            model_location: model_placement.map(Location::from),
            tools: tools.iter().map(ToolSummary::from).collect(),
        }
    }

    /// The machines in the order of their first mention, starting with the owner.
    pub fn machines<'a>(&'a self, owner: &'a str) -> Vec<&'a str> {
        let mut names = vec![owner];
        let of_tools = self.tools.iter().filter_map(|tool| tool.location.as_ref());
        for location in self.model_location.iter().chain(of_tools) {
            if !names.contains(&location.machine.as_str()) {
                names.push(&location.machine);
            }
        }
        names
    }

    /// For each machine that has tools, the condition among them that should worry a person most.
    pub fn worst_conditions(&self) -> BTreeMap<&str, Badge> {
        let mut worst = BTreeMap::<&str, (u8, Badge)>::new();
        for tool in &self.tools {
            let Some(Location { machine, .. }) = &tool.location else { continue };
            let ranked = tool.ranked_condition();
            if worst.get(machine.as_str()).is_none_or(|(rank, _)| *rank < ranked.0) {
                worst.insert(machine, ranked);
            }
        }
        worst.into_iter().map(|(machine, (_, condition))| (machine, condition)).collect()
    }
}

impl From<&Placement> for Location {
    fn from(placement: &Placement) -> Self {
        let names = placement.trust.iter().map(|profile| profile.name.as_str());
        Self {
            machine: placement.machine_name.clone(),
            profiles: match (format::profiles(names, placement.catalog_entry), &*placement.image) {
                (profiles, "") => profiles,
                (profiles, image) => format!("{profiles}, in the image {image}"),
            },
            folder: match placement.copy_of.as_str() {
                "" => Some(placement.working_directory.clone()).filter(|folder| !folder.is_empty()),
                origin => Some(format!("a copy of {origin}")),
            },
        }
    }
}

impl From<&Component> for ToolSummary {
    fn from(tool: &Component) -> Self {
        let sandbox = tool.containment.clone().unwrap_or_default();
        let containment = match sandbox.kind() {
            ContainmentKind::Contained => {
                Some(Tone::Good.badge(format!("contained by {}", sandbox.backend)))
            }
            ContainmentKind::NotAProcess => Some(Tone::Plain.badge("not a process")),
            ContainmentKind::Unconfined => Some(unconfined()),
            ContainmentKind::Unspecified => None,
        };
        Self {
            name: tool.name.clone(),
            functions: tool.tool_names.clone(),
            location: tool.placement.as_ref().map(Location::from),
            state: tool.state(),
            containment,
            caveat: sandbox.caveat,
            error: tool.error.clone(),
        }
    }
}

fn unconfined() -> Badge {
    Tone::Warning.badge(UNCONFINED)
}

impl ToolSummary {
    /// The tool's containment if it is ready, and otherwise its state.
    pub fn condition(&self) -> Badge {
        self.ranked_condition().1
    }

    /// A higher rank is more worrying.
    fn ranked_condition(&self) -> (u8, Badge) {
        match self.state {
            ComponentState::Failed => (5, Tone::Bad.badge("failed")),
            ComponentState::Ready => match self.containment.clone().unwrap_or_else(unconfined) {
                contained @ Badge { tone: Tone::Good, .. } => (2, contained),
                no_process @ Badge { tone: Tone::Plain, .. } => (1, no_process),
                unconfined => (4, unconfined),
            },
            ComponentState::Starting => (3, Tone::Plain.badge("starting")),
            ComponentState::Unavailable => (0, Tone::Warning.badge("unavailable")),
            ComponentState::Disabled => (0, Tone::Plain.badge("switched off")),
            ComponentState::Stopped | ComponentState::Unspecified => {
                (0, Tone::Plain.badge("not started"))
            }
        }
    }
}
