//! One trust profile, as written.

use std::sync::Arc;

use jsonschema::Validator;
use outrigger_manifest::{Descriptor, Problem, document, reference};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub(crate) const BASES: &str = "base-trust-profiles";

/// A parsed profile, before its bases are looked up.
#[derive(Clone, Debug)]
pub struct Profile {
    /// The policy members as written: what the revision covers.
    pub(crate) written: Map<String, Value>,
    pub(crate) bases: Vec<String>,
    pub(crate) rules: Arc<Rules>,
}

#[derive(Debug)]
pub(crate) struct Rules {
    pub(crate) members: Members,
    pub(crate) allowed_calls: Option<Vec<Validator>>,
    pub(crate) restricted_calls: Vec<Validator>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Members {
    #[serde(default)]
    base_trust_profiles: Vec<Value>,
    pub(crate) hosting_workspaces_client_instances: Option<Vec<String>>,
    allowed_mcp_tool_call_schemas: Option<Vec<Value>>,
    #[serde(default)]
    restricted_mcp_tool_call_schemas: Vec<Value>,
    pub(crate) filesystem_paths: Option<Vec<PathRule>>,
    pub(crate) denied_paths: Option<Vec<String>>,
    pub(crate) environment: Option<Vec<String>>,
    pub(crate) toolchains: Option<bool>,
    pub(crate) network_capabilities: Option<Vec<Capability>>,
    pub(crate) allowed_hosts: Option<Vec<String>>,
    pub(crate) data_sharing: Option<DataSharing>,
    pub(crate) https_proxy_policy: Option<ProxyPolicy>,
    #[serde(rename = "default-execution-target")]
    _default_execution_target: Option<Descriptor>,
}

/// An entry of `filesystem-paths`.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct PathRule {
    /// May start with `~` or `${working-directory}`.
    pub source_path: String,
    pub access_mode: Access,
    /// Skip the entry if the path does not exist.
    #[serde(default)]
    pub optional: bool,
    target_path: Option<String>,
}

/// What a grant allows. The greater includes the lesser.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Access {
    ReadOnly,
    ReadWrite,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Capability {
    InternetClient,
    PrivateNetworkClientServer,
}

#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum DataSharing {
    Full,
    None,
    Regime(String),
}

#[derive(Debug, Deserialize)]
pub(crate) struct ProxyPolicy {
    pub(crate) mode: ProxyMode,
    #[serde(rename = "proxy-url")]
    _proxy_url: Option<String>,
}

#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ProxyMode {
    Disabled,
    Optional,
    Required,
}

impl Profile {
    /// Reads an entity's payload. An unknown member is an error: a typo would drop a restriction.
    pub fn read(payload: &Value) -> Result<Self, Problem> {
        let (mut written, _): (Map<String, Value>, _) = document::read(payload)?;
        written.shift_remove("$schema");
        // In YAML a list whose entries were all commented out is null, and so would read as absent.
        if let Some((member, _)) = written.iter().find(|(_, value)| value.is_null()) {
            let mend = "has no value; write `[]` to allow nothing, or remove it";
            return Err(Problem::invalid(member, mend));
        }
        let (members, unknown): (Members, _) = document::read(payload)?;
        match unknown.first().map(String::as_str) {
            Some(retired @ ("mount-points" | "network-access-policy")) => {
                let what = "retired members; use `filesystem-paths` and `network-capabilities`";
                return Err(Problem::unsupported(retired, what));
            }
            Some(member) => return Err(Problem::invalid(member, "is unknown; check its spelling")),
            None => {}
        }
        let moved = |rule: &PathRule| rule.target_path.iter().any(|to| *to != rule.source_path);
        if let Some(index) = members.filesystem_paths.iter().flatten().position(moved) {
            let member = format!("filesystem-paths[{index}].target-path");
            return Err(Problem::invalid(&member, "must equal `source-path`; remove it"));
        }

        let bases = members.base_trust_profiles.iter().map(base).collect::<Result<_, _>>()?;
        let allowed = members.allowed_mcp_tool_call_schemas.as_deref();
        let restricted = &members.restricted_mcp_tool_call_schemas;
        let rules = Rules {
            allowed_calls: allowed.map(|schemas| validators(schemas, "allowed")).transpose()?,
            restricted_calls: validators(restricted, "restricted")?,
            members,
        };
        Ok(Self { written, bases, rules: Arc::new(rules) })
    }
}

fn base(entry: &Value) -> Result<String, Problem> {
    let malformed = || Problem::invalid(BASES, "must list names, or `{profile, inheritance-mode}`");
    let Some(profile) = entry.get("profile") else { return reference(entry).ok_or_else(malformed) };
    match entry.get("inheritance-mode").map(Value::as_str) {
        None | Some(Some("restrictive")) => reference(profile).ok_or_else(malformed),
        Some(Some("permissive")) => Err(Problem::unsupported(BASES, "permissive inheritance")),
        Some(_) => Err(malformed()),
    }
}

fn validators(schemas: &[Value], which: &str) -> Result<Vec<Validator>, Problem> {
    let compile = |(index, schema)| {
        jsonschema::validator_for(schema).map_err(|error| {
            let member = format!("{which}-mcp-tool-call-schemas[{index}]");
            Problem::invalid(&member, "is not a self-contained JSON Schema").detailed(error)
        })
    };
    schemas.iter().enumerate().map(compile).collect()
}
