//! The part of a session that is settled when it is created.

use std::collections::BTreeMap;

use outrigger_manifest::{Bindings, ProfileRef, Selection};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

/// What a session is, and where its components run. It holds what people wrote, and nothing that
/// a launch host resolved.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Record {
    pub agent_session_id: Uuid,
    pub definition: Value,
    pub parameter_values: BTreeMap<String, String>,
    pub parameter_selections: BTreeMap<String, Selection>,
    pub executor_bindings: Bindings,
    /// By executor name: the profile that chose its machine, and so applies there.
    pub executor_trust_profiles: BTreeMap<String, String>,
    /// The session's own profile.
    pub trust_profile: Option<ProfileRef>,
    /// For a subagent: the profiles of the sessions above it, which also apply.
    pub inherited_trust_profiles: Vec<ProfileRef>,
    /// Every profile that a component of the session may be launched under.
    pub trust_references: Vec<Pinned>,
    pub working_directory: Option<String>,
    pub caller_directory: Option<CallerDirectory>,
    /// For a subagent that its parent's provider runs: its id there.
    pub provider_subagent_id: Option<String>,
    /// The `HOST:PORT`s that a person approved beforehand.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reach: Vec<String>,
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
    pub machine_id: String,
    pub path: String,
}
