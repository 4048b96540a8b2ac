//! Where a contained process may connect, and through which proxy.

use std::net::SocketAddr;

use crate::profile::Capability;
use crate::{AddressClass, Combined, HostPattern, Mode, Network, Trust};

/// The private addresses that one profile allows. It is kept apart for each profile, so that a
/// literal entry of one cannot open what another keeps closed.
#[derive(Debug)]
pub(crate) enum PrivateReach {
    All,
    Of(Vec<HostPattern>),
}

impl PrivateReach {
    pub(crate) fn reaches(&self, host: &str, port: u16) -> bool {
        match self {
            Self::All => true,
            Self::Of(hosts) => hosts.iter().any(|it| it.matches(host, port)),
        }
    }
}

/// A proxy that connections go through.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Upstream {
    pub url: String,
    /// The name of a secret that holds `USER:PASSWORD`.
    pub credentials: Option<String>,
    /// Otherwise it is skipped when it cannot be reached.
    pub is_required: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ProxyRule {
    Disabled,
    Through(Upstream),
    /// Two different proxies are required, and no connection can pass both.
    Impossible,
}

impl ProxyRule {
    /// The greater allows more.
    fn freedom(&self) -> u8 {
        match self {
            Self::Impossible => 0,
            Self::Through(Upstream { is_required: true, .. }) => 1,
            Self::Through(_) | Self::Disabled => 2,
        }
    }

    pub(crate) fn merge(self, mode: Mode, other: Self) -> Self {
        match (self.freedom(), other.freedom()) {
            (1, 1) if mode == Mode::Restrictive && self != other => Self::Impossible,
            (own, theirs) if mode.pick(own, theirs) == own => self,
            _ => other,
        }
    }
}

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
        self.private.get_or_insert_with(|| Combined::One(PrivateReach::Of(Vec::new())).into());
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
        let reaches = |reach: &PrivateReach| reach.reaches(host, port);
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
}

#[cfg(test)]
mod tests;
