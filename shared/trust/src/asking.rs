//! `unlisted-hosts`: which connections a person may approve.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::profile::Capability;
use crate::{AddressClass, HostPattern, Network, Trust};

/// What becomes of a connection to a host that `allowed-hosts` does not list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum UnlistedHosts {
    Refuse,
    Ask,
}

/// One profile's own network members. They are kept apart, so that a profile which asks cannot
/// open what another refuses.
#[derive(Debug)]
pub(crate) struct NetworkRules {
    pub(crate) hosts: Option<BTreeSet<HostPattern>>,
    pub(crate) unlisted: Option<UnlistedHosts>,
    pub(crate) capabilities: Option<BTreeSet<Capability>>,
}

impl NetworkRules {
    fn asks(&self) -> bool {
        self.unlisted == Some(UnlistedHosts::Ask)
    }

    fn takes_unlisted(&self) -> bool {
        self.asks() || (self.hosts.is_none() && self.unlisted.is_none())
    }

    fn allows_if_approved(&self, host: &str, port: u16, class: AddressClass) -> bool {
        let mut listed = self.hosts.iter().flatten().filter(|it| it.matches(host, port)).peekable();
        let has = |capability| self.capabilities.as_ref().map(|has| has.contains(&capability));
        (self.takes_unlisted() || listed.peek().is_some())
            && match class {
                AddressClass::Public => has(Capability::InternetClient).unwrap_or(true),
                AddressClass::Private => {
                    has(Capability::PrivateNetworkClientServer).unwrap_or(self.asks())
                        || listed.any(HostPattern::is_literal)
                }
                AddressClass::Never => false,
            }
    }
}

impl Trust {
    /// Whether any of its profiles has `unlisted-hosts`, which makes an absent list an empty one.
    pub(crate) fn names_unlisted_hosts(&self) -> bool {
        let names = |rules: &NetworkRules| rules.unlisted.is_some();
        self.network_rules.iter().any(|each| each.fold(&names, &|_, left, right| left || right))
    }

    /// Whether there is any host that a person could approve.
    pub(crate) fn asks(&self) -> bool {
        let takes_some =
            |it: &NetworkRules| it.takes_unlisted() || it.hosts.iter().any(|it| !it.is_empty());
        self.network_rules.iter().any(|each| {
            each.fold(&NetworkRules::asks, &|_, left, right| left || right)
                && each.allows(takes_some)
        })
    }

    /// Whether a person may approve a connection to an address of this class under this name.
    pub fn may_approve(&self, host: &str, port: u16, class: AddressClass) -> bool {
        let is_within_ceiling = class != AddressClass::Private
            || self.ceiling_private.iter().all(|each| each.allows(|it| it.reaches(host, port)));
        let allows = |rules: &NetworkRules| rules.allows_if_approved(host, port, class);
        self.network() != Network::None
            && self.asks()
            && is_within_ceiling
            && self.network_rules.iter().all(|each| each.allows(allows))
    }
}
