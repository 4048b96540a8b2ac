//! One trust profile, as written.

use std::collections::BTreeSet;
use std::sync::Arc;

use outrigger_manifest::{Descriptor, Problem, document, reference};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::calls::CallSchema;
use crate::credentials::{Credentials, WrittenCredential};
use crate::network::{Capability, NetworkRules, PrivateHosts, ProxyRule, UnlistedHosts};
use crate::retired::{self, MountPoint, NetworkAccess};
use crate::{Combined, DataSharing, HostPattern, Limits, Mode, PathRule, Trust, Upstream, paths};

pub(crate) const BASES: &str = "base-trust-profiles";

/// A parsed profile, before its bases are looked up.
#[derive(Clone, Debug)]
pub struct Profile {
    /// The policy members as written: what the revision covers.
    pub(crate) written: Map<String, Value>,
    pub(crate) bases: Vec<(String, Mode)>,
    pub(crate) own: Trust,
    pub warnings: Vec<Problem>,
}

/// What a component may do. An absent member restricts nothing; an empty list allows nothing.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "TrustProfile", deny_unknown_fields)]
#[schemars(extend("patternProperties" = {"^(\\$schema|\\$comment|entity-id|entity-types|names|display-name)$": true}))]
struct Members {
    /// References, or `{profile, inheritance-mode}`.
    #[serde(default)]
    base_trust_profiles: Vec<Value>,
    /// Machines that may host: ids or names, `.` for the session's owner, or `*`.
    hosting_workspaces_client_instances: Option<Vec<String>>,
    default_execution_target: Option<Descriptor>,
    /// JSON Schemas over `{toolName, serverName, input}`. A call must match one.
    allowed_mcp_tool_call_schemas: Option<Vec<Value>>,
    /// A call must match none.
    #[serde(default)]
    restricted_mcp_tool_call_schemas: Vec<Value>,
    filesystem_paths: Option<Vec<PathRule>>,
    /// Hidden even inside a grant.
    denied_paths: Option<BTreeSet<String>>,
    /// Readable, but changed, made or removed only with a person's approval. One `/**/` stands for
    /// any folders, and `${git-control-files}` for git's hooks, configuration and pointers.
    protected_paths: Option<BTreeSet<String>>,
    /// The host's variables to pass in. Absent: none.
    environment: Option<BTreeSet<String>>,
    /// The host's toolchains, caches that are kept, and a part of git's settings. Absent: no.
    toolchains: Option<bool>,
    network_capabilities: Option<BTreeSet<Capability>>,
    allowed_hosts: Option<BTreeSet<HostPattern>>,
    /// Absent: `refuse`, if there are `allowed-hosts`.
    unlisted_hosts: Option<UnlistedHosts>,
    /// Secrets that the proxy puts into requests, so that the process never holds them. Absent: none.
    credentials: Option<Vec<WrittenCredential>>,
    limits: Option<Limits>,
    data_sharing: Option<DataSharing>,
    https_proxy_policy: Option<ProxyPolicy>,
    /// Retired.
    mount_points: Option<Vec<MountPoint>>,
    /// Retired.
    network_access_policy: Option<NetworkAccess>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
struct ProxyPolicy {
    mode: ProxyMode,
    proxy_url: Option<String>,
    /// The name of a secret that holds `USER:PASSWORD`.
    credentials_reference: Option<Value>,
}

impl ProxyPolicy {
    fn read(self) -> Result<ProxyRule, Problem> {
        let invalid = |advice| Problem::invalid("https-proxy-policy.proxy-url", advice);
        if self.mode == ProxyMode::Disabled {
            return Ok(ProxyRule::Disabled);
        }
        let url = self
            .proxy_url
            .ok_or_else(|| invalid("is missing; add it, or set `mode` to `disabled`"))?;
        if url.contains('@') {
            return Err(invalid(
                "has a password; put `USER:PASSWORD` in a secret, and name that in `credentials-reference`",
            ));
        }
        let named = self.credentials_reference.as_ref().and_then(reference);
        let credentials = named.and_then(|name| name.rsplit('/').next().map(String::from));
        let is_required = self.mode == ProxyMode::Required;
        Ok(ProxyRule::Through(Upstream { url, credentials, is_required }))
    }
}

#[derive(Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum ProxyMode {
    Disabled,
    Optional,
    Required,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
struct Base {
    profile: Value,
    #[serde(default)]
    inheritance_mode: Mode,
}

/// Returns the JSON Schema of a profile's file.
pub fn schema() -> schemars::Schema {
    schemars::schema_for!(Members)
}

impl Profile {
    /// Reads an entity's payload. An unknown member is an error: a typo would drop a restriction.
    pub fn read(payload: &Value) -> Result<Self, Problem> {
        let (mut written, _): (Map<String, Value>, _) = document::read(payload)?;
        written.retain(|member, _| !["$schema", "$comment"].contains(&member.as_str()));
        // In YAML a list whose entries were all commented out is null, and so would read as absent.
        if let Some((member, _)) = written.iter().find(|(_, value)| value.is_null()) {
            return Err(Problem::invalid(
                member,
                "has no value; write `[]` to allow nothing, or remove it",
            ));
        }
        let (members, unknown): (Members, _) = document::read(payload)?;
        if let Some(member) = unknown.first() {
            return Err(Problem::invalid(member, "is unknown; check its spelling"));
        }
        let warnings = [
            ("mount-points", "filesystem-paths"),
            ("network-access-policy", "network-capabilities"),
        ];
        let warnings = warnings
            .iter()
            .filter(|(old, _)| written.contains_key(*old))
            .map(|(old, new)| retired::warning(old, new))
            .collect();
        let bases = members.base_trust_profiles.iter().enumerate();
        let bases = bases
            .map(|(index, entry)| base(entry).map_err(|p| p.within(&format!("{BASES}[{index}]"))))
            .collect::<Result<_, _>>()?;
        Ok(Self { written, bases, own: members.into_trust()?, warnings })
    }

    /// Marks a profile that Outrigger ships. What such a profile grants is meant for a project, and
    /// not for `~`.
    pub fn built_in(mut self) -> Self {
        self.own.needs_project = self.own.paths.is_some();
        self
    }
}

impl Members {
    fn into_trust(self) -> Result<Trust, Problem> {
        let mounted: Option<Vec<_>> = self
            .mount_points
            .map(|points| points.into_iter().filter_map(MountPoint::path).collect());
        check_paths(self.filesystem_paths.as_deref(), "filesystem-paths")?;
        check_paths(mounted.as_deref(), "mount-points")?;
        self.denied_paths
            .iter()
            .flatten()
            .try_for_each(|path| paths::check(path, "denied-paths"))?;
        self.protected_paths.iter().flatten().try_for_each(|path| paths::check_protected(path))?;
        if let Some(target) = &self.default_execution_target {
            target.check().map_err(|problem| problem.within("default-execution-target"))?;
        }
        let paths = [self.filesystem_paths, mounted]
            .into_iter()
            .flatten()
            .reduce(|own, mounted| own.into_iter().chain(mounted).collect());
        let capabilities = [
            self.network_capabilities,
            self.network_access_policy.map(NetworkAccess::capabilities),
        ];
        let capabilities =
            capabilities.into_iter().flatten().reduce(|own, retired| &own & &retired);
        let literals = self.allowed_hosts.iter().flatten().filter(|host| host.is_literal());
        let limits_network =
            capabilities.is_some() || self.allowed_hosts.is_some() || self.unlisted_hosts.is_some();
        let network_rules = limits_network.then(|| NetworkRules {
            hosts: self.allowed_hosts.clone(),
            unlisted: self.unlisted_hosts,
            capabilities: capabilities.clone(),
        });
        let private = match (&capabilities, &self.allowed_hosts) {
            (None, None) => None,
            (Some(has), _) if has.contains(&Capability::PrivateNetworkClientServer) => {
                Some(PrivateHosts::All)
            }
            _ => Some(PrivateHosts::Of(literals.cloned().collect())),
        };
        let allowed = self
            .allowed_mcp_tool_call_schemas
            .map(|schemas| call_schemas(&schemas, "allowed"))
            .transpose()?;
        let restricted = call_schemas(&self.restricted_mcp_tool_call_schemas, "restricted")?;
        Ok(Trust {
            machines: self
                .hosting_workspaces_client_instances
                .map(|list| Combined::One(list).into()),
            default_target: self.default_execution_target,
            allowed_calls: allowed.map(|schemas| Combined::One(schemas).into()),
            restricted_calls: restricted.into_iter().map(Arc::new).collect(),
            paths: paths.map(|rules| Combined::One(rules).into()),
            denied_paths: self.denied_paths,
            protected_paths: self.protected_paths,
            needs_project: false,
            limits: self.limits.unwrap_or_default(),
            network_rules: network_rules.map(|rules| Combined::One(rules).into()),
            ceiling_private: None,
            credentials: self.credentials.map(Credentials::read).transpose()?,
            ceiling_credentials: None,
            environment: self.environment,
            toolchains: self.toolchains,
            capabilities,
            hosts: self.allowed_hosts,
            data_sharing: self.data_sharing,
            private: private.map(|reach| Combined::One(reach).into()),
            proxy: self.https_proxy_policy.map(ProxyPolicy::read).transpose()?,
        })
    }
}

fn check_paths(rules: Option<&[PathRule]>, list: &str) -> Result<(), Problem> {
    for (index, rule) in rules.unwrap_or_default().iter().enumerate() {
        paths::check_granted(&rule.source_path, &format!("{list}[{index}].source-path"))?;
        if rule.target_path.as_ref().is_some_and(|to| *to != rule.source_path) {
            return Err(Problem::invalid(
                &format!("{list}[{index}].target-path"),
                "must equal `source-path`; remove it",
            ));
        }
    }
    Ok(())
}

fn base(entry: &Value) -> Result<(String, Mode), Problem> {
    let Base { profile, inheritance_mode } = match entry.get("profile") {
        Some(_) => document::read(entry)?.0,
        None => Base { profile: entry.clone(), inheritance_mode: Mode::Restrictive },
    };
    let name = reference(&profile)
        .ok_or_else(|| Problem::invalid("", "must be a name, or `{profile, inheritance-mode}`"))?;
    Ok((name, inheritance_mode))
}

fn call_schemas(schemas: &[Value], which: &str) -> Result<Vec<CallSchema>, Problem> {
    let compile = |(index, schema)| {
        let member = format!("{which}-mcp-tool-call-schemas[{index}]");
        outrigger_manifest::typos::check_call_schema(schema)
            .map_err(|problem| problem.within(&member))?;
        CallSchema::new(schema).map_err(|error| {
            Problem::invalid(&member, "is not a self-contained JSON Schema").detailed(error)
        })
    };
    schemas.iter().enumerate().map(compile).collect()
}
