//! What a person is asked before a manifest is launched.

use serde_json::Value;

use crate::agent::Manifest;
use crate::{Entity, EntityKind, Problem, Selection, document};

#[derive(Debug, PartialEq)]
pub struct Form {
    pub title: Option<String>,
    pub description: Option<String>,
    pub fields: Vec<Field>,
}

/// One parameter.
#[derive(Debug, PartialEq)]
pub struct Field {
    pub name: String,
    pub description: Option<String>,
    pub required: bool,
    pub kind: FieldKind,
}

/// With its default.
#[derive(Debug, PartialEq)]
pub enum FieldKind {
    Text(Option<String>),
    Executor(Option<Selection>),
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

impl Field {
    /// Whether a launch fails unless it is given.
    pub fn needs_answer(&self) -> bool {
        self.required && matches!(self.kind, FieldKind::Text(None) | FieldKind::Executor(None))
    }
}
