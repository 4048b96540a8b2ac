//! A file's content: a bare payload, or one in an entity wrapper.

use serde::Deserialize;
use serde_json::Value;

use crate::{Problem, document};

const WRAPPER_KEYS: [&str; 4] = ["entity-id", "entity-types", "names", "display-name"];

/// The entity types that this version uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntityKind {
    Manifest,
    Definition,
    TrustProfile,
    Other,
}

/// A payload with what identifies it.
#[derive(Clone, Debug)]
pub struct Entity {
    pub kind: EntityKind,
    pub id: Option<String>,
    /// Empty for a bare payload.
    pub names: Vec<Vec<String>>,
    pub payload: Value,
    /// The member of the file that holds the payload. Empty if the file itself does.
    pub payload_member: &'static str,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Wrapper {
    entity_id: Option<String>,
    entity_types: Option<Vec<String>>,
    #[serde(default)]
    names: Vec<Vec<String>>,
}

impl Entity {
    /// Parses a file's text.
    pub fn parse(source: &str) -> Result<Self, Problem> {
        let value = document::parse(source)?;
        let Value::Object(mut members) = value.clone() else {
            return Err(Problem::invalid("", "must be a JSON object or a YAML mapping"));
        };
        let (wrapper, _): (Wrapper, _) = document::read(&value)?;
        let (kind, payload_member) = match &wrapper.entity_types {
            Some(types) => wrapped_kind(types),
            None => (bare_kind(&value), ""),
        };
        let payload = if payload_member.is_empty() {
            members.retain(|key, _| !WRAPPER_KEYS.contains(&key.as_str()));
            members.into()
        } else {
            let missing = || Problem::invalid(payload_member, "is missing; put the payload there");
            members.remove(payload_member).ok_or_else(missing)?
        };
        Ok(Self { kind, id: wrapper.entity_id, names: wrapper.names, payload, payload_member })
    }
}

fn wrapped_kind(types: &[String]) -> (EntityKind, &'static str) {
    let known = types.iter().find_map(|name| match name.as_str() {
        "agent-manifest" => Some((EntityKind::Manifest, "manifest")),
        "agent-definition" => Some((EntityKind::Definition, "definition")),
        "llm-trust-profile" => Some((EntityKind::TrustProfile, "")),
        _ => None,
    });
    known.unwrap_or((EntityKind::Other, ""))
}

fn bare_kind(payload: &Value) -> EntityKind {
    let has = |member| payload.get(member).is_some();
    if has("template") {
        EntityKind::Manifest
    } else if has("kind") || has("model") {
        EntityKind::Definition
    } else if has("serverName") {
        EntityKind::Other
    } else {
        EntityKind::TrustProfile
    }
}

/// Reads a reference to an entity: an id, a name, a name as a list, or `{"$ref": ...}`. Gives
/// the id, or the name joined with `/`.
pub fn reference(value: &Value) -> Option<String> {
    let inner = value.pointer("/$ref/entity-name").or_else(|| value.pointer("/$ref/entity-id"));
    let name = match inner.unwrap_or(value) {
        Value::String(name) => name.clone(),
        Value::Array(parts) => {
            parts.iter().map(Value::as_str).collect::<Option<Vec<_>>>()?.join("/")
        }
        _ => return None,
    };
    (!name.is_empty()).then_some(name)
}

/// The trust profile that an optional member names.
pub(crate) fn trust_profile(
    value: Option<&Value>,
    member: &str,
) -> Result<Option<String>, Problem> {
    let Some(value) = value else { return Ok(None) };
    reference(value).map(Some).ok_or_else(|| {
        if value.is_object() && value.get("$ref").is_none() {
            Problem::unsupported(member, "an inline trust profile; name one from the catalog")
        } else {
            Problem::invalid(member, "must name a trust profile, such as `read-only`")
        }
    })
}
