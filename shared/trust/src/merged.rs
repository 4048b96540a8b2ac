//! [`Trust`]: merged profiles, and the questions that they answer.

mod network;

use std::collections::BTreeSet;
use std::sync::Arc;

use outrigger_manifest::Descriptor;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::calls::{Call, CallSchema};
use crate::credentials::{Credential, Credentials};
use crate::network::{Capability, NetworkRules, PrivateHosts, ProxyRule};
use crate::{Combined, HostPattern, Limits, Mode, PathRule};

/// The members of one or more profiles. The default has none, and so restricts nothing.
#[derive(Clone, Debug, Default)]
pub struct Trust {
    pub(crate) machines: Option<Arc<Combined<Vec<String>>>>,
    pub(crate) default_target: Option<Descriptor>,
    pub(crate) allowed_calls: Option<Arc<Combined<Vec<CallSchema>>>>,
    pub(crate) restricted_calls: Vec<Arc<CallSchema>>,
    pub(crate) paths: Option<Arc<Combined<Vec<PathRule>>>>,
    pub(crate) denied_paths: Option<BTreeSet<String>>,
    pub(crate) protected_paths: Option<BTreeSet<String>>,
    pub(crate) needs_project: bool,
    pub(crate) limits: Limits,
    pub(crate) environment: Option<BTreeSet<String>>,
    pub(crate) toolchains: Option<bool>,
    pub(crate) capabilities: Option<BTreeSet<Capability>>,
    pub(crate) hosts: Option<BTreeSet<HostPattern>>,
    pub(crate) data_sharing: Option<DataSharing>,
    pub(crate) private: Option<Arc<Combined<PrivateHosts>>>,
    pub(crate) proxy: Option<ProxyRule>,
    pub(crate) network_rules: Option<Arc<Combined<NetworkRules>>>,
    /// The private addresses that a ceiling allows. No approval reaches past them.
    pub(crate) ceiling_private: Option<Arc<Combined<PrivateHosts>>>,
    pub(crate) credentials: Option<Credentials>,
    /// The credentials that a ceiling allows. They are kept apart, since it gives none by itself.
    pub(crate) ceiling_credentials: Option<Credentials>,
}

/// A machine that is asked to host a component.
#[derive(Clone, Copy, Debug)]
pub struct Host<'a> {
    pub id: &'a str,
    pub name: &'a str,
    /// It is empty unless the machine is in a pool.
    pub pool: &'a str,
    /// Whether the machine also owns the session.
    pub is_owner: bool,
}

/// What a contained process may reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Network {
    None,
    /// Only some hosts or classes of address can be reached, or only through a proxy.
    Filtered,
    Open,
}

/// The greater keeps more.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DataSharing {
    None,
    Regime(String),
    Full,
}

/// A member that one side leaves out takes the other side's value.
fn merge_member<T>(own: &mut Option<T>, other: Option<T>, merge: impl FnOnce(T, T) -> T) {
    *own = match (own.take(), other) {
        (Some(own), Some(other)) => Some(merge(own, other)),
        (own, other) => own.or(other),
    };
}

fn merge_sets<T: Ord + Clone>(mode: Mode) -> impl Fn(BTreeSet<T>, BTreeSet<T>) -> BTreeSet<T> {
    move |left, right| if mode == Mode::Restrictive { &left & &right } else { &left | &right }
}

impl Trust {
    pub fn restrict(&mut self, other: Self) {
        self.merge(Mode::Restrictive, other);
    }

    /// Denials and protections add up in either mode.
    pub(crate) fn merge(&mut self, mode: Mode, other: Self) {
        merge_member(&mut self.machines, other.machines, |a, b| Combined::join(mode, a, b));
        merge_member(&mut self.default_target, other.default_target, |own, _| own);
        merge_member(&mut self.allowed_calls, other.allowed_calls, |a, b| {
            Combined::join(mode, a, b)
        });
        self.restricted_calls.extend(other.restricted_calls);
        merge_member(&mut self.paths, other.paths, |a, b| Combined::join(mode, a, b));
        merge_member(&mut self.denied_paths, other.denied_paths, merge_sets(Mode::Permissive));
        merge_member(
            &mut self.protected_paths,
            other.protected_paths,
            merge_sets(Mode::Permissive),
        );
        self.needs_project |= other.needs_project;
        merge_member(&mut self.limits.memory, other.limits.memory, |a, b| mode.pick(a, b));
        merge_member(&mut self.limits.processes, other.limits.processes, |a, b| mode.pick(a, b));
        merge_member(&mut self.limits.cpus, other.limits.cpus, |a, b| mode.pick(a, b));
        merge_member(&mut self.environment, other.environment, merge_sets(mode));
        merge_member(&mut self.toolchains, other.toolchains, |a, b| mode.pick(a, b));
        merge_member(&mut self.capabilities, other.capabilities, merge_sets(mode));
        merge_member(&mut self.hosts, other.hosts, |a, b| match mode {
            Mode::Restrictive => {
                a.iter().flat_map(|one| b.iter().filter_map(|other| one.intersect(other))).collect()
            }
            Mode::Permissive => &a | &b,
        });
        merge_member(&mut self.data_sharing, other.data_sharing, |a, b| match (&a, &b, mode) {
            (DataSharing::Regime(_), DataSharing::Regime(_), Mode::Restrictive) if a != b => {
                DataSharing::None
            }
            (DataSharing::Regime(_), DataSharing::Regime(_), _) => a,
            _ => mode.pick(a, b),
        });
        merge_member(&mut self.private, other.private, |a, b| Combined::join(mode, a, b));
        merge_member(&mut self.proxy, other.proxy, |a, b| a.merge(mode, b));
        merge_member(&mut self.network_rules, other.network_rules, |a, b| {
            Combined::join(mode, a, b)
        });
        merge_member(&mut self.ceiling_private, other.ceiling_private, |a, b| {
            Combined::join(mode, a, b)
        });
        merge_member(&mut self.credentials, other.credentials, |a, b| a.merge(mode, b));
        merge_member(&mut self.ceiling_credentials, other.ceiling_credentials, |a, b| {
            a.merge(mode, b)
        });
    }

    /// Converts it to a host's ceiling, in which an absent `environment`, `toolchains` or
    /// `credentials` means none. Returns `None` if it does not state `filesystem-paths`, which the
    /// caller's profiles could then choose.
    pub fn into_ceiling(mut self) -> Option<Self> {
        self.environment.get_or_insert_default();
        self.toolchains.get_or_insert(false);
        self.ceiling_credentials = Some(self.credentials.take().unwrap_or_default());
        // Otherwise a caller's capability would open private addresses under its wildcards.
        if self.hosts.is_none() && self.names_unlisted_hosts() {
            self.hosts = Some(BTreeSet::new());
            self.close_unnamed_private();
        }
        self.ceiling_private.clone_from(&self.private);
        if self.hosts.is_some() {
            self.capabilities.get_or_insert([Capability::InternetClient].into());
        }
        self.paths.is_some().then_some(self)
    }

    pub fn default_target(&self) -> Descriptor {
        self.default_target.clone().unwrap_or_else(Descriptor::local)
    }

    pub fn allows_host(&self, host: Host<'_>) -> bool {
        let matches = |entry: &String| match entry.as_str() {
            "*" => true,
            "." => host.is_owner,
            named if let Some(pool) = named.strip_prefix(outrigger_wire::POOL_PREFIX) => {
                !pool.is_empty() && pool.eq_ignore_ascii_case(host.pool)
            }
            named => named.eq_ignore_ascii_case(host.id) || named.eq_ignore_ascii_case(host.name),
        };
        self.machines.as_ref().is_none_or(|lists| lists.allows(|list| list.iter().any(matches)))
    }

    pub fn restricts_calls(&self) -> bool {
        self.allowed_calls.is_some() || !self.restricted_calls.is_empty()
    }

    pub fn allows_call(&self, call: Call<'_>) -> bool {
        let call = call.to_json();
        let any = |schemas: &Vec<CallSchema>| schemas.iter().any(|schema| schema.matches(&call));
        self.allowed_calls.as_ref().is_none_or(|lists| lists.allows(any))
            && !self.restricted_calls.iter().any(|schema| schema.matches(&call))
    }

    /// Whether every call of this tool is sure to be allowed, so that none needs to be checked.
    pub fn allows_every_call(&self, server: &str, tool: &str) -> bool {
        let call = Call { server, tool, input: &json!({}) }.to_json();
        let any = |schemas: &Vec<CallSchema>| {
            schemas.iter().any(|schema| schema.matches_any_input(&call))
        };
        self.allowed_calls.as_ref().is_none_or(|lists| lists.allows(any))
            && self.restricted_calls.iter().all(|schema| schema.matches_no_input(&call))
    }

    pub fn requires_containment(&self) -> bool {
        self.network() != Network::Open
            || self.paths.is_some()
            || self.denied_paths.is_some()
            || self.protected_paths.is_some()
            || self.credentials.is_some()
            || self.limits != Limits::default()
            || self.data_sharing.as_ref().is_some_and(|sharing| *sharing != DataSharing::Full)
    }

    /// Returns each profile's `filesystem-paths`, which the launch host resolves and then merges.
    pub fn paths(&self) -> Option<&Combined<Vec<PathRule>>> {
        self.paths.as_deref()
    }

    pub fn denied_paths(&self) -> impl Iterator<Item = &String> {
        self.denied_paths.iter().flatten()
    }

    pub fn protected_paths(&self) -> impl Iterator<Item = &String> {
        self.protected_paths.iter().flatten()
    }

    /// Whether the working directory must be below the user's home, or beside it.
    pub fn needs_project(&self) -> bool {
        self.needs_project
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// Returns the host's variables that a process may be given.
    pub fn environment(&self) -> impl Iterator<Item = &String> {
        self.environment.iter().flatten()
    }

    /// Returns the credentials that a process gets, as far as a ceiling allows them.
    pub fn credentials(&self) -> impl Iterator<Item = Credential> {
        self.wanted_credentials().filter_map(|wanted| self.within_ceiling(wanted))
    }

    /// Returns a credential that the profiles name, and of which a ceiling leaves nothing.
    pub fn credential_beyond_ceiling(&self) -> Option<&Credential> {
        self.wanted_credentials().find(|wanted| self.within_ceiling(wanted).is_none())
    }

    fn wanted_credentials(&self) -> impl Iterator<Item = &Credential> {
        self.credentials.iter().flat_map(|credentials| credentials.0.values())
    }

    fn within_ceiling(&self, wanted: &Credential) -> Option<Credential> {
        match &self.ceiling_credentials {
            Some(ceiling) => ceiling.narrow(wanted),
            None => Some(wanted.clone()),
        }
    }

    pub fn data_sharing(&self) -> Option<&DataSharing> {
        self.data_sharing.as_ref()
    }

    pub fn wants_toolchains(&self) -> bool {
        self.toolchains == Some(true)
    }
}
