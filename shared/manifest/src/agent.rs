//! From a manifest to what a session stores: a definition, and executor bindings.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::problem::join;
use crate::{Bindings, Definition, Descriptor, Entity, EntityKind, Problem, Tool, document};

/// A manifest or a definition, ready to launch. Resolving one opens no connection.
#[derive(Debug)]
pub struct Agent {
    /// The definition as written, with the manifest's tool resources among its tools.
    pub written: Value,
    pub definition: Definition,
    /// Machines are still named as the person typed them.
    pub bindings: Bindings,
    pub warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Manifest {
    template: Map<String, Value>,
    #[serde(rename = "displayName")]
    display_name: Option<String>,
    description: Option<String>,
    parameters: Option<Parameters>,
    resources: Option<Vec<Value>>,
    #[serde(rename = "name")]
    _name: String,
    #[serde(rename = "metadata")]
    _metadata: Option<Value>,
}

#[derive(Deserialize)]
struct Parameters {
    #[serde(default)]
    properties: Vec<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct ExecutorResource {
    id: String,
    name: String,
    #[serde(default)]
    options: Map<String, Value>,
    connection_descriptor: Option<Descriptor>,
    #[serde(rename = "kind")]
    _kind: Value,
}

/// What a manifest's resources add to its template.
#[derive(Default)]
struct Resources {
    executors: BTreeMap<String, Descriptor>,
    tools: Vec<Value>,
    unknown: Vec<String>,
}

impl Agent {
    pub fn resolve(entity: &Entity) -> Result<Self, Problem> {
        let resolved = match entity.kind {
            EntityKind::Manifest => Self::from_manifest(&entity.payload),
            EntityKind::Definition => Self::new(entity.payload.clone(), "", Resources::default()),
            _ => Err(Problem::invalid(
                "",
                "is neither a manifest, which has a `template`, nor a definition, which has a `model`",
            )),
        };
        resolved.map_err(|problem| problem.within(entity.payload_member))
    }

    fn from_manifest(payload: &Value) -> Result<Self, Problem> {
        let (manifest, unknown): (Manifest, _) = document::read(payload)?;
        if manifest.parameters.is_some_and(|declared| !declared.properties.is_empty()) {
            return Err(Problem::unsupported("parameters", "parameters; write the values in"));
        }
        let mut resources = Resources { unknown, ..Default::default() };
        for (index, resource) in manifest.resources.iter().flatten().enumerate() {
            let path = format!("resources[{index}]");
            let unknown = resources.add(resource).map_err(|problem| problem.within(&path))?;
            resources.unknown.extend(unknown.iter().map(|member| join(&path, member)));
        }
        let mut template = manifest.template;
        for (member, text) in
            [("displayName", manifest.display_name), ("description", manifest.description)]
        {
            if let Some(text) = text {
                template.entry(member).or_insert(text.into());
            }
        }
        Self::new(template.into(), "template", resources)
    }

    fn new(mut written: Value, path: &str, resources: Resources) -> Result<Self, Problem> {
        let Resources { executors, tools, mut unknown } = resources;
        let read = |written: &Value| Definition::read(written).map_err(|p| p.within(path));
        let mut definition = read(&written)?;
        unknown.extend(definition.unknown.iter().map(|member| join(path, member)));
        if !tools.is_empty() {
            let own = written["tools"].as_array().into_iter().flatten().cloned();
            written["tools"] = own.chain(tools).collect();
            definition = read(&written)?;
        }

        let bindings = Bindings { session: Descriptor::local(), components: executors };
        bindings.of(definition.model.executor.as_deref())?;
        let mut warnings: Vec<_> =
            unknown.iter().map(|member| format!("`{member}` is unknown and ignored.")).collect();
        for tool in &definition.tools {
            bindings.of(tool.executor.as_deref())?;
            if let Err(problem) = &tool.runs {
                warnings.push(format!("The tool `{}` is unavailable: {problem}.", tool.name));
            }
        }
        Ok(Self { written, definition, bindings, warnings })
    }
}

impl Resources {
    /// Takes in one resource, and lists its unknown members.
    fn add(&mut self, resource: &Value) -> Result<Vec<String>, Problem> {
        match resource["kind"].as_str() {
            Some("executor") => self.add_executor(resource),
            Some("tool") => self.add_tool(resource),
            Some("model") => Err(Problem::unsupported("kind", "model resources")),
            _ => Err(Problem::invalid("kind", "must be `tool`, `executor` or `model`")),
        }
    }

    fn add_executor(&mut self, resource: &Value) -> Result<Vec<String>, Problem> {
        let (executor, unknown): (ExecutorResource, _) = document::read(resource)?;
        let descriptor = match executor.id.as_str() {
            "local" => Descriptor::local(),
            "user-computer-profile-entity" => {
                let mend = "must be a machine's id or name; `outrigger machines` lists them";
                let machine = executor.options.get("entity-id").and_then(Value::as_str);
                Descriptor::machine(machine.ok_or(Problem::invalid("options.entity-id", mend))?)
            }
            "connection-descriptor" => executor
                .connection_descriptor
                .ok_or(Problem::invalid("connection-descriptor", "is missing; add one"))?,
            id @ ("parameter" | "trust-profile") => {
                let what = format!("`{id}` executors; use `user-computer-profile-entity`");
                return Err(Problem::unsupported("id", &what));
            }
            _ => {
                let mend = "must be `local`, `user-computer-profile-entity`, \
                            `connection-descriptor`, `parameter` or `trust-profile`";
                return Err(Problem::invalid("id", mend));
            }
        };
        match self.executors.insert(executor.name, descriptor) {
            None => Ok(unknown),
            Some(_) => Err(Problem::invalid("name", "is that of an earlier executor; rename one")),
        }
    }

    fn add_tool(&mut self, resource: &Value) -> Result<Vec<String>, Problem> {
        let mut tool = resource.as_object().cloned().unwrap_or_default();
        let Some(Value::String(name)) = tool.get("name").cloned() else {
            return Err(Problem::invalid("name", "is missing; name the tool"));
        };
        let kind = match tool.shift_remove("id").as_ref().and_then(Value::as_str) {
            Some("fixed") => name,
            Some(id @ "mcp-server-entity") => id.into(),
            _ => return Err(Problem::invalid("id", "must be `fixed` or `mcp-server-entity`")),
        };
        tool.insert("kind".into(), kind.into());
        let tool = Value::from(tool);
        let (_, unknown) = Tool::read(&tool)?;
        self.tools.push(tool);
        Ok(unknown)
    }
}

#[cfg(test)]
mod tests;
