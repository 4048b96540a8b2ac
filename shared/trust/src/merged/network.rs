//! Where a contained process may connect, and which connections a person may approve.

use std::net::SocketAddr;

use super::{Network, Trust};
use crate::network::{Capability, NetworkRules, PrivateHosts, ProxyRule, Upstream};
use crate::{AddressClass, Combined, HostPattern};

impl Trust {
    pub fn network(&self) -> Network {
        let is_filtered =
            self.capabilities.as_ref().is_some_and(|has| !has.contains(&Capability::Unfiltered));
        if self.capabilities.as_ref().is_some_and(|has| has.is_empty())
            || (self.lists_no_host() && !self.asks())
            || self.proxy == Some(ProxyRule::Impossible)
        {
            Network::None
        } else if is_filtered
            || self.hosts.is_some()
            || self.names_unlisted_hosts()
            || self.upstream().is_some_and(|upstream| upstream.is_required)
        {
            Network::Filtered
        } else {
            Network::Open
        }
    }

    fn lists_no_host(&self) -> bool {
        self.hosts.as_ref().map_or(self.names_unlisted_hosts(), |hosts| hosts.is_empty())
    }

    pub fn upstream(&self) -> Option<&Upstream> {
        match &self.proxy {
            Some(ProxyRule::Through(upstream)) => Some(upstream),
            _ => None,
        }
    }

    /// Whether a profile says in so many words that private addresses may be dialled.
    pub fn names_private_network(&self) -> bool {
        let names = Capability::PrivateNetworkClientServer;
        self.capabilities.as_ref().is_some_and(|has| has.contains(&names))
    }

    /// Makes private addresses need a profile that names them, also on an open network.
    pub fn close_unnamed_private(&mut self) {
        self.private.get_or_insert_with(|| Combined::One(PrivateHosts::Of(Vec::new())).into());
    }

    /// Whether `host` may even be looked up. An IPv6 address has its brackets.
    pub fn allows_name(&self, host: &str, port: u16) -> bool {
        let is_listed = |pattern: &HostPattern| pattern.matches(host, port);
        self.network() != Network::None
            && !self.lists_no_host()
            && self.hosts.as_ref().is_none_or(|hosts| hosts.iter().any(is_listed))
    }

    pub fn allows_public_addresses(&self) -> bool {
        self.capabilities.as_ref().is_none_or(|has| has.contains(&Capability::InternetClient))
    }

    /// Whether `address`, which `host` was found to have, may be dialled.
    pub fn allows_address(&self, host: &str, address: SocketAddr) -> bool {
        self.allows(host, address.port(), AddressClass::of(address.ip()))
    }

    /// Whether an address of this class may be dialled under this name, with no approval.
    pub fn allows(&self, host: &str, port: u16, class: AddressClass) -> bool {
        let reaches = |reach: &PrivateHosts| reach.reaches(host, port);
        self.allows_name(host, port)
            && match class {
                AddressClass::Public => self.allows_public_addresses(),
                AddressClass::Private => {
                    self.names_private_network()
                        || self.private.as_ref().is_none_or(|each| each.allows(reaches))
                }
                AddressClass::Never => false,
            }
    }

    /// Whether any of its profiles has `unlisted-hosts`, which makes an absent list an empty one.
    pub(crate) fn names_unlisted_hosts(&self) -> bool {
        let names = |rules: &NetworkRules| rules.unlisted.is_some();
        self.network_rules.iter().any(|each| each.fold(&names, &|_, left, right| left || right))
    }

    /// Whether there is any host that a person could approve.
    fn asks(&self) -> bool {
        let takes_some = |rules: &NetworkRules| {
            rules.takes_unlisted() || rules.hosts.iter().any(|hosts| !hosts.is_empty())
        };
        self.network_rules.iter().any(|each| {
            each.fold(&NetworkRules::asks, &|_, left, right| left || right)
                && each.allows(takes_some)
        })
    }

    /// Whether a person may approve a connection to an address of this class under this name.
    pub fn may_approve(&self, host: &str, port: u16, class: AddressClass) -> bool {
        let is_within_ceiling = class != AddressClass::Private
            || self
                .ceiling_private
                .iter()
                .all(|each| each.allows(|private| private.reaches(host, port)));
        let allows = |rules: &NetworkRules| rules.allows_if_approved(host, port, class);
        self.network() != Network::None
            && self.asks()
            && is_within_ceiling
            && self.network_rules.iter().all(|each| each.allows(allows))
    }
}

#[cfg(test)]
mod tests;
