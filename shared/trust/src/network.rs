//! The network members of a profile.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{AddressClass, HostPattern, Mode};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Capability {
    InternetClient,
    PrivateNetworkClientServer,
    /// What `host-network` has beyond those two.
    #[serde(skip)]
    Unfiltered,
}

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
    pub(crate) fn asks(&self) -> bool {
        self.unlisted == Some(UnlistedHosts::Ask)
    }

    pub(crate) fn takes_unlisted(&self) -> bool {
        self.asks() || (self.hosts.is_none() && self.unlisted.is_none())
    }

    pub(crate) fn allows_if_approved(&self, host: &str, port: u16, class: AddressClass) -> bool {
        let mut listed =
            self.hosts.iter().flatten().filter(|pattern| pattern.matches(host, port)).peekable();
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

/// The private addresses that one profile allows. It is kept apart for each profile, so that a
/// literal entry of one cannot open what another keeps closed.
#[derive(Debug)]
pub(crate) enum PrivateHosts {
    All,
    Of(Vec<HostPattern>),
}

impl PrivateHosts {
    pub(crate) fn reaches(&self, host: &str, port: u16) -> bool {
        match self {
            Self::All => true,
            Self::Of(hosts) => hosts.iter().any(|pattern| pattern.matches(host, port)),
        }
    }
}

/// A proxy that connections go through.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Upstream {
    pub url: String,
    /// The name of a secret that holds `USER:PASSWORD`.
    pub credentials: Option<String>,
    /// A proxy that is not required is skipped when it cannot be reached.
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
    /// Ranks the rule. A greater rank allows more.
    fn permissiveness(&self) -> u8 {
        match self {
            Self::Impossible => 0,
            Self::Through(Upstream { is_required: true, .. }) => 1,
            Self::Through(_) | Self::Disabled => 2,
        }
    }

    pub(crate) fn merge(self, mode: Mode, other: Self) -> Self {
        match (self.permissiveness(), other.permissiveness()) {
            (1, 1) if mode == Mode::Restrictive && self != other => Self::Impossible,
            (own, theirs) if mode.pick(own, theirs) == own => self,
            _ => other,
        }
    }
}
