//! Validates a file by itself, with no node.

use outrigger_manifest::{Entity, EntityKind, McpServer, Problem, ProfileRef, ResolvedManifest};
use outrigger_trust::Profile;

use crate::{Catalog, files};

impl Catalog {
    /// Describes each invalid file. The messages have paths, so they stay on this machine.
    pub fn invalid_files(&self) -> Vec<String> {
        let problem = |file: files::EntityFile| match file.entity {
            Ok(entity) => {
                check(&entity).err().map(|problem| format!("{}: {problem}.", file.path.display()))
            }
            Err(cause) => Some(cause.trim_end().into()),
        };
        files::load(&self.folder).into_iter().filter_map(problem).collect()
    }
}

/// Validates an entity, and returns its warnings.
pub fn check(entity: &Entity) -> Result<Vec<Problem>, Problem> {
    if entity.id.as_ref().is_some_and(|id| uuid::Uuid::try_parse(id).is_err()) {
        return Err(Problem::invalid("entity-id", "must be a UUID"));
    }
    if entity.names.iter().any(|name| name.is_empty() || name.iter().any(String::is_empty)) {
        return Err(Problem::invalid("names", "has an empty name or part; remove it"));
    }
    let within = |problem: Problem| problem.within(entity.payload_member);
    let (mut warnings, profiles) = match entity.kind {
        EntityKind::Manifest | EntityKind::Definition => {
            let agent = ResolvedManifest::resolve(entity, None)?;
            (agent.warnings, agent.definition.profiles())
        }
        EntityKind::McpServer => {
            let (server, warnings) = McpServer::read(&entity.payload).map_err(within)?;
            (warnings.into_iter().map(within).collect(), server.trust_profile.into_iter().collect())
        }
        EntityKind::TrustProfile => (Profile::read(&entity.payload)?.warnings, Vec::new()),
        EntityKind::Note | EntityKind::Machine | EntityKind::Session => (Vec::new(), Vec::new()),
        EntityKind::Other => {
            (vec![Problem::invalid("entity-types", "has no type that Outrigger uses")], Vec::new())
        }
    };
    for profile in profiles {
        if let ProfileRef::Inline(members) = profile {
            let within = |problem: Problem| problem.within("trust-profile");
            warnings.extend(
                Profile::read(&members.into()).map_err(within)?.warnings.into_iter().map(within),
            );
        }
    }
    Ok(warnings)
}
