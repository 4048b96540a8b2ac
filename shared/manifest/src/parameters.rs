//! A manifest's parameters, and what they come to at one launch.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Problem, document};

/// What is given at a launch.
#[derive(Clone, Debug, Default)]
pub struct Inputs {
    pub values: BTreeMap<String, String>,
    pub selections: BTreeMap<String, Selection>,
    /// `PROVIDER/ID`.
    pub model: Option<String>,
    pub endpoint: Option<String>,
    /// The name of the secret that holds the model's key.
    pub key_secret: Option<String>,
}

/// One parameter of the manifest.
#[derive(Debug, PartialEq)]
pub struct Field {
    pub name: String,
    pub description: Option<String>,
    pub required: bool,
    pub kind: FieldKind,
}

/// The type of a parameter, with its default.
#[derive(Debug, PartialEq)]
pub enum FieldKind {
    Text(Option<String>),
    Executor(Option<Selection>),
}

impl Field {
    /// Returns whether a launch fails unless it is given.
    pub fn needs_answer(&self) -> bool {
        self.required && matches!(self.kind, FieldKind::Text(None) | FieldKind::Executor(None))
    }
}

/// The value of an `executor` parameter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Selection {
    /// A trust profile's name or id: its default execution target, under that profile.
    TrustProfile(String),
    /// A machine's name or id.
    UserComputerProfile(String),
}

#[derive(Default, Deserialize, JsonSchema)]
pub(crate) struct Parameters {
    #[serde(default)]
    properties: Vec<Parameter>,
}

#[derive(Deserialize, JsonSchema)]
struct Parameter {
    name: String,
    #[serde(default)]
    kind: ParameterKind,
    #[serde(default)]
    required: bool,
    /// Text, or for an `executor` a selection.
    default: Option<Value>,
    description: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum ParameterKind {
    #[default]
    String,
    Executor,
}

/// The value of every declared parameter, or `None` for one that is unset.
#[derive(Debug, Default)]
pub(crate) struct Arguments {
    pub(crate) values: BTreeMap<String, Option<String>>,
    pub(crate) selections: BTreeMap<String, Option<Selection>>,
}

fn selection(value: &Value) -> Result<Selection, Problem> {
    let parsed = value.as_str().map(document::parse).unwrap_or_else(|| Ok(value.clone()));
    let advice =
        r#"needs a selection: `{"trust-profile": NAME}` or `{"user-computer-profile": MACHINE}`"#;
    parsed
        .and_then(|value| document::read(&value))
        .map(|read| read.0)
        .map_err(|_| Problem::invalid("", advice))
}

impl Parameters {
    pub(crate) fn into_fields(self) -> Result<Vec<Field>, Problem> {
        let mut defaults = self.arguments(None)?.selections;
        let field = |Parameter { name, kind, required, default, description }| {
            let kind = match kind {
                ParameterKind::String => {
                    FieldKind::Text(default.as_ref().and_then(Value::as_str).map(Into::into))
                }
                ParameterKind::Executor => FieldKind::Executor(defaults.remove(&name).flatten()),
            };
            Field { name, description, required, kind }
        };
        Ok(self.properties.into_iter().map(field).collect())
    }

    /// With no inputs, as when a file is only being checked, each parameter gets a stand-in.
    pub(crate) fn arguments(&self, inputs: Option<&Inputs>) -> Result<Arguments, Problem> {
        let mut arguments = Arguments::default();
        for (index, parameter) in self.properties.iter().enumerate() {
            let added = parameter.add_to(&mut arguments, inputs);
            added.map_err(|problem| problem.within(&format!("parameters.properties[{index}]")))?;
        }
        let Some(inputs) = inputs else { return Ok(arguments) };
        let is_declared = |name: &&String| {
            arguments.values.contains_key(*name) || arguments.selections.contains_key(*name)
        };
        let stray_value = inputs.values.keys().find(|name| !is_declared(name));
        let stray_selection =
            inputs.selections.keys().find(|name| !arguments.selections.contains_key(*name));
        match stray_value
            .map(|name| ("", name))
            .or(stray_selection.map(|name| ("`executor` ", name)))
        {
            Some((kind, name)) => Err(Problem::invalid(
                "parameters",
                format!("has no {kind}parameter named `{name:.128}`; check its spelling"),
            )),
            None => Ok(arguments),
        }
    }
}

impl Parameter {
    fn add_to(&self, arguments: &mut Arguments, inputs: Option<&Inputs>) -> Result<(), Problem> {
        let name = &self.name;
        if arguments.values.contains_key(name) || arguments.selections.contains_key(name) {
            return Err(Problem::invalid("name", "is that of an earlier parameter; rename one"));
        }
        if name.is_empty() || name.contains(['}', ':']) {
            return Err(Problem::invalid("name", "is empty, or has a `}` or a `:`; rename it"));
        }
        let given = inputs
            .and_then(|inputs| inputs.values.get(name))
            .map(|text| Value::from(text.as_str()));
        let written = given.or(self.default.clone());
        let (is_set, flag) = match self.kind {
            ParameterKind::String => {
                let text = match written {
                    Some(Value::String(text)) => Some(text),
                    Some(_) => {
                        return Err(Problem::invalid("default", "must be text; put it in quotes"));
                    }
                    None => inputs.is_none().then(|| name.clone()),
                };
                arguments.values.insert(name.clone(), text.clone());
                (text.is_some(), format!("--param {name}=VALUE"))
            }
            ParameterKind::Executor => {
                let selected = inputs.and_then(|inputs| inputs.selections.get(name)).cloned();
                let selected = selected.or(written.as_ref().map(selection).transpose()?);
                arguments.selections.insert(name.clone(), selected.clone());
                (selected.is_some() || inputs.is_none(), format!("--executor {name}=machine:NAME"))
            }
        };
        if self.required && !is_set {
            Err(Problem::invalid(
                "",
                format!("the parameter `{name}` is required; give it with `{flag}`"),
            ))
        } else {
            Ok(())
        }
    }
}
