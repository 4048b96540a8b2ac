//! Where a session's components run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Descriptor, Problem};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bindings {
    /// For components that name no executor.
    pub session: Descriptor,
    /// By executor name.
    pub components: BTreeMap<String, Descriptor>,
}

impl Bindings {
    /// If there is an executor of this name, it is for models that name none.
    pub const MODEL_DEFAULT: &str = "--model-on";
    /// The same for tools that are processes.
    pub const TOOLS_DEFAULT: &str = "--tools-on";

    /// The descriptor of a component that names `executor`, or else takes `default`.
    pub fn of(&self, executor: Option<&str>, default: &str) -> Result<Descriptor, Problem> {
        let Some(name) = executor else {
            return Ok(self.components.get(default).unwrap_or(&self.session).clone());
        };
        match self.components.get(name) {
            Some(descriptor) => Ok(descriptor.clone()),
            None if name == "local" => Ok(Descriptor::local()),
            None => Err(unknown_executor(name)),
        }
    }
}

pub(crate) fn unknown_executor(name: &str) -> Problem {
    Problem::invalid(
        "executor",
        format!("names `{name}`, which is no executor; add a resource of kind `executor`"),
    )
}
