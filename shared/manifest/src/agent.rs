//! From a manifest to what a session stores: a definition, and its executors.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::bindings::unknown_executor;
use crate::parameters::Parameters;
use crate::problem::{all_within, join};
use crate::resources::{Context, Resource, Resources};
use crate::substitute::substitute;
use crate::{
    Definition, Entity, EntityKind, Executor, Inputs, Model, Problem, Selection, Target,
    definition, document, placeholder, typos,
};

/// A manifest or a definition, ready to launch. Resolving one opens no connection.
#[derive(Debug)]
pub struct ResolvedManifest {
    /// The definition as written, with values put in and the tool resources among its tools.
    pub written: Value,
    pub definition: Definition,
    /// Machines are still named as the person typed them.
    pub executors: BTreeMap<String, Executor>,
    /// The parameters' values, including the defaults.
    pub values: BTreeMap<String, String>,
    pub selections: BTreeMap<String, Selection>,
    pub warnings: Vec<Problem>,
}

/// A definition, with the parameters and executors that it is launched with.
#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "AgentManifest")]
pub(crate) struct Manifest {
    #[serde(rename = "name")]
    _name: String,
    #[serde(rename = "displayName")]
    display_name: Option<String>,
    description: Option<String>,
    #[serde(rename = "metadata")]
    _metadata: Option<Value>,
    pub(crate) parameters: Option<Parameters>,
    #[schemars(with = "definition::Written")]
    template: Map<String, Value>,
    #[schemars(with = "Option<Vec<Resource>>")]
    resources: Option<Vec<Value>>,
}

impl ResolvedManifest {
    /// Resolves a manifest or a definition. With no inputs it only checks the file, and leaves open
    /// what a launch would decide.
    pub fn resolve(entity: &Entity, inputs: Option<&Inputs>) -> Result<Self, Problem> {
        let resolved = match entity.kind {
            EntityKind::Manifest => Self::new(&entity.payload, "template", inputs),
            EntityKind::Definition if entity.payload.is_object() => {
                Self::new(&json!({"name": "", "template": entity.payload}), "", inputs)
            }
            _ => Err(Problem::invalid(
                "",
                "is neither a manifest, which has a `template`, nor a definition, which has a `model`",
            )),
        };
        let check = if entity.kind == EntityKind::Manifest {
            typos::check_manifest
        } else {
            typos::check_definition
        };
        let resolved = resolved.and_then(|agent| check(&entity.payload).map(|()| agent));
        let mut agent = resolved.map_err(|problem| problem.within(entity.payload_member))?;
        agent.warnings = all_within(agent.warnings, entity.payload_member).collect();
        Ok(agent)
    }

    /// `path` is where the template is in the file.
    fn new(payload: &Value, path: &str, inputs: Option<&Inputs>) -> Result<Self, Problem> {
        let (manifest, unknown): (Manifest, _) = document::read(payload)?;
        let mut template = manifest.template;
        for (member, text) in
            [("displayName", manifest.display_name), ("description", manifest.description)]
        {
            if let Some(text) = text {
                template.entry(member).or_insert(text.into());
            }
        }
        let arguments = manifest.parameters.unwrap_or_default().arguments(inputs)?;
        let mut written = substitute(template.into(), &arguments).map_err(|p| p.within(path))?;
        let read = |written: &Value| Definition::read(written).map_err(|p| p.within(path));
        // The rest of the definition is judged only once the model has all of its options.
        Model::read(&written["model"]).map_err(|p| p.within(&join(path, "model")))?;

        let context = Context {
            arguments: &arguments,
            is_launch: inputs.is_some(),
            model: &mut written["model"],
        };
        let resources = Resources::read(&manifest.resources.unwrap_or_default(), context)?;
        if let Some(inputs) = inputs {
            inputs.replace_model(&mut written["model"])?;
        }
        let mut warnings = document::ignored(unknown);
        let own = read(&written)?;
        warnings.extend(all_within(own.warnings, path).chain(resources.warnings));
        let (places, tools): (Vec<_>, Vec<_>) = resources.tools.into_iter().unzip();
        if !tools.is_empty() {
            let own = written["tools"].as_array().into_iter().flatten().cloned();
            written["tools"] = own.chain(tools).collect();
        }
        // YAML's aliases and parameters can make a definition far larger than its file.
        document::text(written.to_string().as_bytes())?;

        let agent = Self {
            definition: read(&written)?,
            written,
            executors: resources.executors,
            values: arguments
                .values
                .into_iter()
                .filter_map(|(name, value)| Some((name, value?)))
                .collect(),
            selections: arguments
                .selections
                .into_iter()
                .filter_map(|(name, value)| Some((name, value?)))
                .collect(),
            warnings,
        };
        let own_places = (0..own.tools.len()).map(|index| join(path, &format!("tools[{index}]")));
        agent
            .check_executor(agent.definition.model.executor.as_deref())
            .map_err(|p| p.within(&join(path, "model.options")))?;
        for (tool, place) in agent.definition.tools.iter().zip(own_places.chain(places)) {
            agent.check_tool(tool, inputs.is_some()).map_err(|problem| problem.within(&place))?;
        }
        Ok(agent)
    }

    fn check_executor(&self, name: Option<&str>) -> Result<Option<&Executor>, Problem> {
        match name.map(|name| (name, self.executors.get(name))) {
            Some((name, None)) if name != "local" => Err(unknown_executor(name)),
            other => Ok(other.and_then(|found| found.1)),
        }
    }

    /// At a launch the owner checks where OAuth runs, since it knows which machine it is.
    fn check_tool(&self, tool: &crate::Tool, is_launch: bool) -> Result<(), Problem> {
        tool.check_rules()?;
        let executor = self.check_executor(tool.executor.as_deref())?;
        let is_elsewhere =
            matches!(executor, Some(Executor::At(at)) if at.target() != Ok(Target::Local));
        if tool.needs_browser && is_elsewhere && !is_launch {
            return Err(crate::Tool::oauth_must_be_local());
        }
        let Some(inner) = tool.inline_agent() else { return Ok(()) };
        self.check_executor(inner.model.executor.as_deref())
            .map_err(|p| p.within("definition.model.options"))?;
        let check = |(index, tool)| {
            self.check_tool(tool, is_launch)
                .map_err(|p| p.within(&format!("definition.tools[{index}]")))
        };
        inner.tools.iter().enumerate().try_for_each(check)
    }
}

impl Inputs {
    /// One provider's key never goes to another, and one model's prices are not another's.
    /// An ACP agent stays the provider, and is told the model.
    pub fn replace_model(&self, model: &mut Value) -> Result<(), Problem> {
        let is_acp = model["provider"] == "acp";
        let mut remove = |parent: &str, member: &str| {
            model
                .pointer_mut(parent)
                .and_then(Value::as_object_mut)
                .and_then(|members| members.shift_remove(member))
        };
        if let Some(named) = &self.model {
            let malformed = || {
                Problem::invalid("", "a model is given as `PROVIDER/ID`, such as `ollama/qwen3`")
            };
            let (provider, id) = if is_acp {
                ("acp", named.as_str())
            } else {
                named
                    .split_once('/')
                    .filter(|(provider, _)| !provider.is_empty())
                    .ok_or_else(malformed)?
            };
            let is_same_provider = remove("", "provider").is_some_and(|old| old == provider);
            if !is_same_provider {
                remove("", "connection");
            }
            if remove("", "id").is_none_or(|old| old != id) || !is_same_provider {
                remove("/connection", "wireModel");
                remove("/options", "pricing");
                remove("/options", "contextWindow");
            }
            (model["id"], model["provider"]) = (id.into(), provider.into());
        }
        if let Some(endpoint) = &self.endpoint {
            model["connection"]["endpoint"] = placeholder::escape(endpoint).into();
        }
        if let Some(name) = &self.key_secret {
            model["connection"]["apiKey"] = placeholder::of_secret(name)?.into();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
