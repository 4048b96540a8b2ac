//! Where a session's components run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Descriptor, Problem};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bindings {
    /// The executor of the components that name none.
    pub session: Descriptor,
    /// The other executors, by name.
    pub components: BTreeMap<String, Descriptor>,
}

impl Bindings {
    /// An executor of this name is the default for a model that names none.
    pub const MODEL_DEFAULT: &str = "--model-on";
    /// An executor of this name is the default for tools that are processes.
    pub const TOOLS_DEFAULT: &str = "--tools-on";

    /// Returns the descriptor of `executor`, or of the executor named `default` if there is none.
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
