//! What a person is asked before a manifest is launched.

use serde_json::Value;

use crate::agent::Manifest;
use crate::{Entity, EntityKind, Field, Problem, document};

#[derive(Debug, PartialEq)]
pub struct Form {
    pub title: Option<String>,
    pub description: Option<String>,
    pub fields: Vec<Field>,
}

impl Form {
    /// A definition has no fields.
    pub fn of(entity: &Entity) -> Result<Self, Problem> {
        let text = |member| entity.payload.get(member).and_then(Value::as_str).map(str::to_owned);
        let mut fields = Vec::new();
        if entity.kind == EntityKind::Manifest {
            let read = document::read::<Manifest>(&entity.payload);
            let read = read.and_then(|(it, _)| it.parameters.unwrap_or_default().into_fields());
            fields = read.map_err(|problem| problem.within(entity.payload_member))?;
        }
        Ok(Self { title: text("displayName"), description: text("description"), fields })
    }
}
