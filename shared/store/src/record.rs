//! The part of a session that is settled when it is created.

use std::collections::BTreeMap;

use outrigger_manifest::{Bindings, ProfileRef, Selection};
use outrigger_wire::{MachineId, SessionId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What a session is, and where its components run. It holds what people wrote, and nothing that
/// a launch host resolved.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Record {
    pub agent_session_id: SessionId,
    pub definition: Value,
    pub parameter_values: BTreeMap<String, String>,
    pub parameter_selections: BTreeMap<String, Selection>,
    pub executor_bindings: Bindings,
    /// For each executor name, the profile that chose its machine and therefore applies there.
    pub executor_trust_profiles: BTreeMap<String, String>,
    /// The session's own profile.
    pub trust_profile: Option<ProfileRef>,
    /// The profiles of the sessions above a subagent, which also apply to it.
    pub inherited_trust_profiles: Vec<ProfileRef>,
    /// Every profile that a component of the session may be launched under.
    pub trust_references: Vec<Pinned>,
    pub working_directory: Option<String>,
    pub caller_directory: Option<CallerDirectory>,
    /// The agent's own id for a subagent that it runs itself.
    pub provider_subagent_id: Option<String>,
    /// The `HOST:PORT`s that a person approved beforehand.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reach: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copy: Option<CopyRecord>,
    /// The catalog's servers that a person added as tools. Each is confined by its entry's profile alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub added_servers: Vec<String>,
}

/// The session works in a copy of the project that its `caller-directory` is in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct CopyRecord {
    /// The machine that has the copy.
    #[schemars(with = "String")]
    pub machine_id: MachineId,
    /// A key that the copies of one folder share.
    pub project: String,
    /// The working directory, below the top of the project.
    pub subfolder: String,
    /// Globs of ignored files that are copied too.
    pub include: Vec<String>,
}

/// A trust profile at the revision that it had when the session was created or repinned.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Pinned {
    pub name: String,
    pub revision: String,
}

/// The folder from which the session was created.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct CallerDirectory {
    #[schemars(with = "String")]
    pub machine_id: MachineId,
    pub path: String,
}
