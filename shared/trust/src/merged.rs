//! The restrictive merge of profiles, and the questions that it answers.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::PathRule;
use crate::profile::{Capability, DataSharing, Members, ProxyMode, Rules};

/// Profiles that all apply. Each stays whole and every one must agree, so a merge cannot widen
/// anything. The default restricts nothing.
#[derive(Clone, Debug, Default)]
pub struct Trust {
    /// By revision, so that a base reached twice counts once.
    pub(crate) layers: BTreeMap<String, Arc<Rules>>,
}

/// A machine that is asked to host a component.
#[derive(Clone, Copy, Debug)]
pub struct Host<'a> {
    pub id: &'a str,
    pub name: &'a str,
    /// It also owns the session.
    pub is_owner: bool,
}

/// A tool call, under the tool's own name.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub server: &'a str,
    pub tool: &'a str,
    pub input: &'a Value,
}

/// What a contained process may reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Network {
    None,
    /// Some hosts or classes of address, or only through a proxy.
    Filtered,
    Open,
}

impl Trust {
    /// Merges `other` in, restrictively.
    pub fn restrict(&mut self, other: Self) {
        self.layers.extend(other.layers);
    }

    fn members(&self) -> impl Iterator<Item = &Members> {
        self.layers.values().map(|rules| &rules.members)
    }

    pub fn allows_host(&self, host: Host<'_>) -> bool {
        let matches = |entry: &String| match entry.as_str() {
            "*" => true,
            "." => host.is_owner,
            named => named.eq_ignore_ascii_case(host.id) || named.eq_ignore_ascii_case(host.name),
        };
        self.members()
            .filter_map(|members| members.hosting_workspaces_client_instances.as_ref())
            .all(|entries| entries.iter().any(matches))
    }

    pub fn allows_call(&self, call: Call<'_>) -> bool {
        let call = json!({"toolName": call.tool, "serverName": call.server, "input": call.input});
        let any = |schemas: &Vec<jsonschema::Validator>| schemas.iter().any(|s| s.is_valid(&call));
        self.layers.values().all(|rules| {
            rules.allowed_calls.as_ref().is_none_or(any) && !any(&rules.restricted_calls)
        })
    }

    pub fn requires_containment(&self) -> bool {
        self.network() != Network::Open
            || self.members().any(|members| {
                members.filesystem_paths.is_some()
                    || members.denied_paths.is_some()
                    || members.data_sharing.as_ref().is_some_and(|to| *to != DataSharing::Full)
            })
    }

    /// Each profile's `filesystem-paths`. A path is granted only as far as all lists grant it.
    pub fn path_lists(&self) -> impl Iterator<Item = &[PathRule]> {
        self.members().filter_map(|members| members.filesystem_paths.as_deref())
    }

    pub fn denied_paths(&self) -> impl Iterator<Item = &String> {
        self.members().flat_map(|members| members.denied_paths.iter().flatten())
    }

    /// The host's variables that a process may be given.
    pub fn environment(&self) -> Vec<&String> {
        common(self.members().filter_map(|members| members.environment.as_ref()))
            .unwrap_or_default()
    }

    pub fn wants_toolchains(&self) -> bool {
        self.members().filter_map(|members| members.toolchains).min().unwrap_or(false)
    }

    pub fn network(&self) -> Network {
        let capabilities: Option<Vec<&Capability>> =
            common(self.members().filter_map(|members| members.network_capabilities.as_ref()));
        let hosts = || self.members().filter_map(|members| members.allowed_hosts.as_ref());
        let proxied = self
            .members()
            .filter_map(|members| members.https_proxy_policy.as_ref())
            .any(|proxy| proxy.mode == ProxyMode::Required);
        if capabilities.as_ref().is_some_and(Vec::is_empty) || hosts().any(Vec::is_empty) {
            Network::None
        } else if capabilities.is_some() || hosts().next().is_some() || proxied {
            Network::Filtered
        } else {
            Network::Open
        }
    }
}

/// What all lists hold, or `None` if there is no list.
fn common<'a, T: PartialEq>(mut lists: impl Iterator<Item = &'a Vec<T>>) -> Option<Vec<&'a T>> {
    let mut kept: Vec<&T> = lists.next()?.iter().collect();
    for list in lists {
        kept.retain(|entry| list.contains(entry));
    }
    Some(kept)
}
