//! The `workspace-entity` tool: an agent may read entities, and write notes.

use outrigger_manifest::{Entity, EntityKind, document};
use outrigger_wire::{Code, Error, Operation};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{Catalog, check};

/// MCP servers are left out, since people put tokens in their `env`.
const READABLE: [EntityKind; 4] =
    [EntityKind::Note, EntityKind::TrustProfile, EntityKind::Manifest, EntityKind::Definition];
const MAX_NOTES: usize = 1000;
const NOTE_BYTES: usize = 64 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
enum Call {
    #[serde(rename = "workspaces_entity_get")]
    Get { entity: Option<String> },
    #[serde(rename = "workspaces_entity_update")]
    Update { entity: Value, concurrency_tag: Option<String> },
    #[serde(rename = "workspaces_entity_generate_guid")]
    GenerateGuid {},
}

fn tag(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..8])
}

fn about(problem: outrigger_manifest::Problem) -> Error {
    problem.about("The call", Operation::Tool)
}

impl Catalog {
    /// A function that is not known to only read counts as one that writes.
    pub fn entity_tool_may_write(function: &str) -> bool {
        !matches!(function, "workspaces_entity_get" | "workspaces_entity_generate_guid")
    }

    pub fn call_entity_tool(&self, function: &str, arguments: Value) -> Result<Value, Error> {
        match document::read(&json!({function: arguments})).map_err(about)?.0 {
            Call::Get { entity: None } => {
                let mut listed = Vec::new();
                for kind in READABLE {
                    let entities = self.list(kind, "")?.entities.into_iter();
                    listed.extend(entities.map(
                        |one| json!({"type": one.kind, "name": one.name, "entity-id": one.id}),
                    ));
                }
                Ok(listed.into())
            }
            Call::Get { entity: Some(name) } => {
                let mut found = READABLE.iter().map(|kind| self.get(*kind, &name, true));
                let found = found
                    .find(|got| !got.as_ref().is_err_and(|error| error.code() == Code::NotFound));
                let text = found
                    .unwrap_or_else(|| {
                        Err(Operation::Tool.error(Code::NotFound, "No entity has that id or name."))
                    })?
                    .text;
                Ok(
                    json!({"entity": document::parse(&text).map_err(about)?, "concurrency_tag": tag(&text)}),
                )
            }
            Call::Update { entity, concurrency_tag } => self.write_note(&entity, concurrency_tag),
            Call::GenerateGuid {} => Ok(uuid::Uuid::new_v4().to_string().into()),
        }
    }

    fn write_note(&self, written: &Value, seen: Option<String>) -> Result<Value, Error> {
        let refuse = |code, message| Err(Operation::Tool.error(code, message));
        let text = format!("{written:#}\n");
        let mut entity = Entity::parse(&text).map_err(about)?;
        if entity.kind != EntityKind::Note {
            return refuse(
                Code::Unauthorized,
                "Only notes can be written. Set `entity-types` to `[\"entity\", \"note\"]`.",
            );
        }
        check(&entity).map_err(about)?;
        let Some(id) = entity.id.clone() else {
            return refuse(Code::InvalidRequest, "A note needs an `entity-id`. Generate one.");
        };
        if entity.names.is_empty() {
            entity.names = vec![vec![id]];
        }
        let (folder, notes) = self.load_kind(EntityKind::Note)?;
        let old = self.replaced_file(&notes, &entity)?;
        if old.map(|old| tag(&old.text)) != seen {
            return refuse(
                Code::Conflict,
                "That is not the note's `concurrency_tag`. Get the note again; a new one takes no tag.",
            );
        }
        if text.len() > NOTE_BYTES || (old.is_none() && notes.len() >= MAX_NOTES) {
            return refuse(Code::LimitExceeded, "A machine keeps up to 1,000 notes of 64 KiB.");
        }
        self.store(folder, (&entity, &text), old, &notes)?;
        Ok(json!({"entity-id": entity.id, "concurrency_tag": tag(&text)}))
    }
}
