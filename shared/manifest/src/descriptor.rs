//! Connection descriptors, and the executor bindings that are made of them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Problem;

/// How to reach a machine. Kept verbatim, so that a type which we do not know still round-trips.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Descriptor(Value);

/// What a descriptor reaches.
#[derive(Debug, PartialEq, Eq)]
pub enum Target<'a> {
    /// The session's owner.
    Local,
    /// A machine, by id or by name.
    Machine(&'a str),
}

impl Descriptor {
    pub fn local() -> Self {
        Self(json!({"type": "local"}))
    }

    pub fn machine(id: &str) -> Self {
        Self(json!({"type": "user-computer-profile", "entity-id": id}))
    }

    /// Dispatches on the descriptor's `type`.
    pub fn target(&self) -> Result<Target<'_>, Problem> {
        if self.0.get("target").is_some() {
            return Err(Problem::unsupported("target", "a nested target"));
        }
        match self.0["type"].as_str() {
            Some("local") => Ok(Target::Local),
            Some("user-computer-profile") => self.0["entity-id"]
                .as_str()
                .map(Target::Machine)
                .ok_or_else(|| Problem::invalid("entity-id", "must be a machine's id or name")),
            Some(other) => Err(Problem::unsupported("type", &format!("`{other}` connections"))),
            None => Err(Problem::invalid("type", "is missing; try `local`")),
        }
    }

    /// Replaces the name that a person typed with the machine's id.
    pub fn pin(&mut self, machine_id: &str) {
        if let Some(named) = self.0.get_mut("entity-id") {
            *named = machine_id.into();
        }
    }
}

/// Where a session's components run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bindings {
    /// For components that name no executor.
    pub session: Descriptor,
    /// By executor name.
    pub components: BTreeMap<String, Descriptor>,
}

impl Bindings {
    /// The descriptor of a component that names `executor`.
    pub fn of(&self, executor: Option<&str>) -> Result<Descriptor, Problem> {
        let Some(name) = executor else { return Ok(self.session.clone()) };
        match self.components.get(name) {
            Some(descriptor) => Ok(descriptor.clone()),
            None if name == "local" => Ok(Descriptor::local()),
            None => Err(Problem::invalid(
                "resources",
                format!("has no executor named `{name}`; add one of kind `executor`"),
            )),
        }
    }
}
