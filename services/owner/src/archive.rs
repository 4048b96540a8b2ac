//! Exporting a session as a stream of entries, and importing it again.

mod export;
mod import;
mod restore;

use std::collections::BTreeMap;

use outrigger_manifest::{Bindings, Descriptor, Problem, ProfileRef, Selection, document};
use outrigger_store::{CallerDirectory, CopyRecord, Pinned, Record};
use outrigger_wire::SessionId;
use outrigger_wire::v1::Approvals;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) use self::export::{check_exportable, export, export_alone};
pub(crate) use self::import::{Inheritance, import};
use crate::plan::ParsedRecord;

const VERSION: u32 = 1;

/// The JSON Schema of an archive's `session_json` entry.
pub fn schema() -> schemars::Schema {
    schemars::schema_for!(Session)
}

/// A stored session, as it is exported and imported.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
#[schemars(rename = "AgentSession", extend("required" = ["definition"], "not" = {"required": ["compiled-policy"]}))]
struct Session {
    /// Absent from a record that stands alone, with no history.
    archive_version: Option<u32>,
    agent_session_id: String,
    parent_session_id: Option<String>,
    host_profile_entity_id: Option<String>,
    ownership_generation: u64,
    continue_in_background: bool,
    /// An import ignores it, and asks.
    approvals: Setting,
    parameter_values: BTreeMap<String, String>,
    parameter_selections: BTreeMap<String, Selection>,
    executor_bindings: WrittenBindings,
    executor_trust_profiles: BTreeMap<String, String>,
    trust_profile: Option<ProfileRef>,
    inherited_trust_profiles: Vec<ProfileRef>,
    trust_references: Vec<Pinned>,
    working_directory: Option<String>,
    caller_directory: Option<CallerDirectory>,
    /// For a subagent that its parent's provider ran: its id there.
    #[serde(skip_serializing_if = "Option::is_none")]
    provider_subagent_id: Option<String>,
    /// An import has no files, until they are pushed.
    #[serde(skip_serializing_if = "Option::is_none")]
    copy: Option<CopyRecord>,
    /// The tools that are confined by the profiles of their catalog entries alone.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    added_servers: Vec<String>,
    definition: Value,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct WrittenBindings {
    session: Option<Descriptor>,
    components: BTreeMap<String, Descriptor>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Setting {
    #[default]
    Ask,
    Allow,
    Refuse,
}

impl Session {
    fn new(record: Record, head: &outrigger_chat::Head) -> Self {
        let Bindings { session, components } = record.executor_bindings;
        Self {
            archive_version: Some(VERSION),
            agent_session_id: head.session_id.clone(),
            parent_session_id: head.ancestors.last().cloned(),
            host_profile_entity_id: Some(head.owner_machine_id.clone()),
            ownership_generation: head.generation,
            continue_in_background: head.continue_in_background,
            approvals: match head.approvals() {
                Approvals::Unspecified | Approvals::Ask => Setting::Ask,
                Approvals::Allow => Setting::Allow,
                Approvals::Refuse => Setting::Refuse,
            },
            executor_bindings: WrittenBindings { session: Some(session), components },
            trust_profile: record.trust_profile,
            inherited_trust_profiles: record.inherited_trust_profiles,
            trust_references: record.trust_references,
            working_directory: record.working_directory,
            caller_directory: record.caller_directory,
            provider_subagent_id: record.provider_subagent_id,
            copy: record.copy,
            added_servers: record.added_servers,
            definition: record.definition,
            parameter_values: record.parameter_values,
            parameter_selections: record.parameter_selections,
            executor_trust_profiles: record.executor_trust_profiles,
        }
    }

    fn read(json: &str) -> Result<Self, Problem> {
        let value: Value = serde_json::from_str(json)
            .map_err(|error| Problem::invalid("", "is not JSON").detailed(error))?;
        if value["archive-version"].as_u64().is_some_and(|version| version > VERSION.into()) {
            return Err(Problem::unsupported(
                "archive-version",
                "so new an archive; upgrade the node",
            ));
        }
        let (session, unknown): (Self, _) = document::read(&value)?;
        if let Some(member) = unknown.iter().find(|member| member.ends_with("compiled-policy")) {
            return Err(Problem::invalid(member, "is never part of a session; remove it"));
        }
        document::text(session.definition.to_string().as_bytes())
            .map_err(|p| p.within("definition"))?;
        Ok(session)
    }

    /// Makes the record of a new session. A profile that only the definition names still applies.
    fn into_record(self) -> Result<ParsedRecord, Problem> {
        let WrittenBindings { session, components } = self.executor_bindings;
        let host = self.host_profile_entity_id.as_deref().map(Descriptor::machine);
        let record = Record {
            agent_session_id: SessionId::random(),
            definition: self.definition,
            parameter_values: self.parameter_values,
            parameter_selections: self.parameter_selections,
            executor_trust_profiles: self.executor_trust_profiles,
            executor_bindings: Bindings {
                session: session.or(host).unwrap_or_else(Descriptor::local),
                components,
            },
            trust_profile: self.trust_profile,
            inherited_trust_profiles: self.inherited_trust_profiles,
            trust_references: self.trust_references,
            working_directory: self.working_directory,
            caller_directory: self.caller_directory,
            provider_subagent_id: self.provider_subagent_id,
            // A file cannot approve anything.
            reach: Vec::new(),
            copy: self.copy,
            added_servers: self.added_servers,
        };
        let ParsedRecord { mut record, definition } =
            ParsedRecord::parse(record).map_err(|problem| problem.within("definition"))?;
        record.trust_profile = record.trust_profile.or(definition.trust_profile.clone());
        if self.archive_version.is_none() {
            record.working_directory =
                record.working_directory.or(definition.model.working_directory.clone());
        }
        Ok(ParsedRecord { record, definition })
    }
}
