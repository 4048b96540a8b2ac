//! What a manifest's resources add to its template.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::parameters::Arguments;
use crate::problem::all_within;
use crate::{Descriptor, Problem, Selection, Tool, document, reference};

/// The option of a `parameter` executor that applies when a machine is selected, and no profile.
const DEFAULT_PROFILE: &str = "default-trust-profile";

/// A resolved executor resource.
#[derive(Clone, Debug, PartialEq)]
pub enum Executor {
    At(Descriptor),
    /// This trust profile's default execution target, under that profile.
    Profile(String),
    /// A machine that a parameter has chosen, under the resource's `default-trust-profile`.
    Confined(Descriptor, String),
    /// A parameter will decide at launch. This occurs only while a file is being checked.
    Undecided,
}

/// An executor, a tool or a model. A tool may also have the members of a definition's tool.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Resource {
    kind: ResourceKind,
    /// An executor's strategy; `fixed` or `mcp-server-entity` for a tool; a model's id.
    id: String,
    name: Option<String>,
    #[serde(default)]
    options: Map<String, Value>,
    connection_descriptor: Option<Descriptor>,
    #[serde(rename = "description")]
    _description: Option<String>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum ResourceKind {
    Executor,
    Tool,
    Model,
}

#[derive(Default)]
pub(crate) struct Resources {
    pub(crate) executors: BTreeMap<String, Executor>,
    /// The tools, each with its path in the manifest.
    pub(crate) tools: Vec<(String, Value)>,
    pub(crate) warnings: Vec<Problem>,
}

/// What resources are read against.
pub(crate) struct Context<'a> {
    pub(crate) arguments: &'a Arguments,
    pub(crate) is_launch: bool,
    pub(crate) model: &'a mut Value,
}

impl Resources {
    pub(crate) fn read(written: &[Value], mut context: Context<'_>) -> Result<Self, Problem> {
        let mut resources = Self::default();
        for (index, resource) in written.iter().enumerate() {
            let path = format!("resources[{index}]");
            let warnings = resources
                .add(resource, &path, &mut context)
                .map_err(|problem| problem.within(&path))?;
            resources.warnings.extend(all_within(warnings, &path));
        }
        Ok(resources)
    }

    fn add(
        &mut self,
        written: &Value,
        path: &str,
        context: &mut Context<'_>,
    ) -> Result<Vec<Problem>, Problem> {
        let (resource, unknown): (Resource, _) = document::read(written)?;
        let mut warnings = document::ignored(unknown);
        let name = resource.name.clone().filter(|name| !name.trim().is_empty());
        let name = name.ok_or_else(|| Problem::invalid("name", "is missing; add one"));
        match resource.kind {
            ResourceKind::Executor => {
                let name = name?;
                if name.starts_with("--") {
                    return Err(Problem::invalid(
                        "name",
                        "starts with `--`, which is kept for flags; rename it",
                    ));
                }
                let executor = resource.executor(&name, context)?;
                if let Executor::At(descriptor) = &executor {
                    warnings.extend(
                        descriptor.target().err().map(|why| why.within("connection-descriptor")),
                    );
                }
                if self.executors.insert(name, executor).is_some() {
                    return Err(Problem::invalid(
                        "name",
                        "is that of an earlier executor; rename one",
                    ));
                }
            }
            ResourceKind::Tool => {
                let mut tool = written.as_object().cloned().unwrap_or_default();
                tool.shift_remove("id");
                let name = name?;
                tool["kind"] = match resource.id.as_str() {
                    "fixed" => name.into(),
                    "mcp-server-entity" => resource.id.into(),
                    _ => {
                        return Err(Problem::invalid(
                            "id",
                            "must be `fixed` or `mcp-server-entity`",
                        ));
                    }
                };
                let tool = Value::from(tool);
                warnings = Tool::read(&tool)?.1;
                self.tools.push((path.into(), tool));
            }
            ResourceKind::Model if context.model["id"] == resource.id.as_str() => {
                let options = &mut context.model["options"];
                let own = options.as_object().cloned().unwrap_or_default();
                *options = resource.options.into_iter().chain(own).collect::<Map<_, _>>().into();
            }
            ResourceKind::Model => warnings
                .push(Problem::invalid("id", "is not the template's model, so this has no effect")),
        }
        Ok(warnings)
    }
}

impl Resource {
    fn executor(&self, name: &str, context: &Context<'_>) -> Result<Executor, Problem> {
        let option = |key: &str, what: &str| {
            let missing = || {
                Problem::invalid(
                    &format!("options.{key}"),
                    format!("must name {what}, for the executor `{name}`"),
                )
            };
            self.options.get(key).and_then(reference).ok_or_else(missing)
        };
        let machine = |id: &str| Executor::At(Descriptor::machine(id));
        match self.id.as_str() {
            "local" => Ok(Executor::At(Descriptor::local())),
            "user-computer-profile-entity" => Ok(machine(&option("entity-id", "a machine")?)),
            "trust-profile" => option("trust-profile", "a trust profile").map(Executor::Profile),
            "connection-descriptor" => {
                let missing = || Problem::invalid("connection-descriptor", "is missing; add one");
                let descriptor = self.connection_descriptor.clone().ok_or_else(missing)?;
                descriptor.check().map_err(|problem| problem.within("connection-descriptor"))?;
                Ok(Executor::At(descriptor))
            }
            "parameter" => {
                let parameter = option("parameter", "a parameter")?;
                match context.arguments.selections.get(&parameter) {
                    Some(Some(Selection::TrustProfile(profile))) => {
                        Ok(Executor::Profile(profile.clone()))
                    }
                    Some(Some(Selection::UserComputerProfile(id))) => {
                        if !self.options.contains_key(DEFAULT_PROFILE) {
                            return Ok(machine(id));
                        }
                        Ok(Executor::Confined(
                            Descriptor::machine(id),
                            option(DEFAULT_PROFILE, "a trust profile")?,
                        ))
                    }
                    Some(None) if !context.is_launch => Ok(Executor::Undecided),
                    Some(None) => Err(Problem::invalid(
                        "",
                        format!(
                            "the executor `{name}` needs a selection; give `--executor {parameter}=machine:NAME`"
                        ),
                    )),
                    None => Err(Problem::invalid(
                        "options.parameter",
                        format!(
                            "must name a parameter of kind `executor`, for the executor `{name}`"
                        ),
                    )),
                }
            }
            _ => Err(Problem::invalid(
                "id",
                format!(
                    "is unknown; for the executor `{name}`, write `local`, `parameter`, `user-computer-profile-entity`, `trust-profile` or `connection-descriptor`"
                ),
            )),
        }
    }
}
