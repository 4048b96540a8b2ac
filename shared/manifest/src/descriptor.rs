//! Connection descriptors: how to reach a machine.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Problem;

/// Kept verbatim, so that a type which we do not know still round-trips.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Descriptor(Value);

/// What a descriptor reaches.
#[derive(Debug, PartialEq, Eq)]
pub enum Target<'a> {
    /// The machine that interprets it.
    Local,
    /// A machine, by id or by name.
    Machine(&'a str),
}

/// One `type` of descriptor.
struct Kind {
    name: &'static str,
    /// The members that it needs, each with its JSON type.
    members: &'static [(&'static str, &'static str)],
    /// `None` if this version cannot connect so.
    reach: fn(&Value) -> Option<Target<'_>>,
}

const REGISTRY: [Kind; 4] = [
    Kind { name: "local", members: &[], reach: |_| Some(Target::Local) },
    Kind {
        name: "user-computer-profile",
        members: &[("entity-id", "string")],
        reach: |written| written["entity-id"].as_str().map(Target::Machine),
    },
    Kind { name: "http", members: &[("url", "string")], reach: |_| None },
    Kind {
        name: "reverse-http",
        members: &[("entity-id", "string"), ("hub-urls", "array")],
        reach: |_| None,
    },
];

impl Descriptor {
    pub fn local() -> Self {
        Self(json!({"type": "local"}))
    }

    pub fn machine(id: &str) -> Self {
        Self(json!({"type": "user-computer-profile", "entity-id": id}))
    }

    pub fn read(value: &Value) -> Result<Self, Problem> {
        let descriptor = Self(value.clone());
        descriptor.check().map(|()| descriptor)
    }

    pub fn type_name(&self) -> &str {
        self.0["type"].as_str().unwrap_or_default()
    }

    fn kind(&self) -> Option<&'static Kind> {
        REGISTRY.iter().find(|kind| kind.name == self.type_name())
    }

    /// Checks its form. A type that is not in the registry may have any members.
    pub fn check(&self) -> Result<(), Problem> {
        if !(1..=64).contains(&self.type_name().len()) {
            return Err(Problem::invalid("type", "must name a kind of connection; try `local`"));
        }
        for (member, json_type) in self.kind().map_or(&[][..], |kind| kind.members) {
            let value = &self.0[member];
            if !if *json_type == "array" { value.is_array() } else { value.is_string() } {
                return Err(Problem::invalid(
                    member,
                    format!("is needed, as a JSON {json_type}; add it"),
                ));
            }
        }
        self.nested().map_or(Ok(()), |nested| nested.check().map_err(|p| p.within("target")))
    }

    pub fn target(&self) -> Result<Target<'_>, Problem> {
        self.check()?;
        let reached = self.kind().and_then(|kind| (kind.reach)(&self.0));
        reached.ok_or_else(|| {
            Problem::unsupported("type", &format!("`{}` connections", self.type_name()))
        })
    }

    /// The descriptor that the machine which was reached interprets.
    pub fn nested(&self) -> Option<Self> {
        self.0.get("target").filter(|target| !target.is_null()).cloned().map(Self)
    }

    /// Checks that it and its nested targets all mean the machine that `is_here` knows.
    pub fn check_leads_here(&self, is_here: &dyn Fn(&str) -> bool) -> Result<(), Problem> {
        match self.target()? {
            Target::Machine(other) if !is_here(other) => {
                Err(Problem::unsupported("entity-id", "going on to a further machine"))
            }
            _ => self.nested().map_or(Ok(()), |nested| nested.check_leads_here(is_here)),
        }
    }

    /// Replaces the name that a person typed with the machine's id.
    pub fn pin(&mut self, machine_id: &str) {
        if let Some(named) = self.0.get_mut("entity-id") {
            *named = machine_id.into();
        }
    }

    pub fn to_json(&self) -> String {
        self.0.to_string()
    }
}

impl Default for Descriptor {
    fn default() -> Self {
        Self::local()
    }
}

impl JsonSchema for Descriptor {
    fn schema_name() -> Cow<'static, str> {
        "ConnectionDescriptor".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let rule = |kind: &Kind| {
            let typed = kind
                .members
                .iter()
                .map(|(name, json_type)| (name.to_string(), json!({"type": json_type})));
            let names: Vec<_> = kind.members.iter().map(|member| member.0).collect();
            json!({
                "if": {"properties": {"type": {"const": kind.name}}},
                "then": {"properties": typed.collect::<serde_json::Map<_, _>>(), "required": names},
            })
        };
        json_schema!({
            "description": "How to reach a machine. Any `type` is valid; the known ones need their members.",
            "type": "object",
            "required": ["type"],
            "properties": {"type": {"type": "string"}, "target": generator.subschema_for::<Self>()},
            "allOf": REGISTRY.iter().filter(|kind| !kind.members.is_empty()).map(rule).collect::<Vec<_>>(),
        })
    }
}
