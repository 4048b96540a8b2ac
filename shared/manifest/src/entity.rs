//! A file's content: a bare payload, or one in an entity wrapper.

use serde::Deserialize;
use serde_json::Value;

use crate::{Problem, document};

const WRAPPER_KEYS: [&str; 4] = ["entity-id", "entity-types", "names", "display-name"];

/// The entity types that mean something to us.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntityKind {
    Manifest,
    Definition,
    McpServer,
    TrustProfile,
    Note,
    Machine,
    Session,
    Other,
}

/// Each kind's entity type, and the member that holds its payload, if the file itself does not.
const TYPES: [(EntityKind, &str, &str); 7] = [
    (EntityKind::Manifest, "agent-manifest", "manifest"),
    (EntityKind::Definition, "agent-definition", "definition"),
    (EntityKind::McpServer, "mcp-server", "mcp-server"),
    (EntityKind::TrustProfile, "llm-trust-profile", ""),
    (EntityKind::Machine, "user-computer-profile", ""),
    (EntityKind::Session, "agent-session", ""),
    (EntityKind::Note, "note", ""),
];

impl EntityKind {
    pub fn named(entity_type: &str) -> Self {
        TYPES.iter().find(|known| known.1 == entity_type).map_or(Self::Other, |known| known.0)
    }

    pub fn name(self) -> &'static str {
        TYPES.iter().find(|known| known.0 == self).map_or("entity", |known| known.1)
    }
}

/// A payload with what identifies it.
#[derive(Clone, Debug)]
pub struct Entity {
    pub kind: EntityKind,
    pub id: Option<String>,
    /// A bare payload has no names.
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
            crate::typos::check_wrapper(&value, payload_member)?;
            let missing = || Problem::invalid(payload_member, "is missing; put the payload there");
            members.remove(payload_member).ok_or_else(missing)?
        };
        Ok(Self { kind, id: wrapper.entity_id, names: wrapper.names, payload, payload_member })
    }
}

/// An entity of another type may also be a note, so that comes last.
fn wrapped_kind(types: &[String]) -> (EntityKind, &'static str) {
    let known = TYPES.iter().find(|known| types.iter().any(|name| name == known.1));
    known.map_or((EntityKind::Other, ""), |known| (known.0, known.2))
}

fn bare_kind(payload: &Value) -> EntityKind {
    let has = |member| payload.get(member).is_some();
    if has("agent-session-id") {
        EntityKind::Session
    } else if ["template", "resources", "parameters"].into_iter().any(has) {
        EntityKind::Manifest
    } else if has("serverName") || has("connection") {
        EntityKind::McpServer
    } else if has("kind") || has("model") {
        EntityKind::Definition
    } else {
        EntityKind::TrustProfile
    }
}
