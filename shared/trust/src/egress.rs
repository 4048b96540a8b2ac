//! Hosts that a profile allows, and the classes of address.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

/// An entry of `allowed-hosts`: `host`, `*.domain` or `host:port`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub(crate) struct HostPattern {
    /// The name is in lower case. An IPv6 address has its brackets.
    host: String,
    port: Option<u16>,
}

impl TryFrom<String> for HostPattern {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        const FORM: &str = "malformed, expected `host`, `*.domain` or `host:port`";
        let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((host, port)) => (host, Some(port.parse().map_err(|_| FORM)?)),
            None => (text.as_str(), None),
        };
        let is_label = |label: &str| {
            !label.is_empty()
                && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        let is_ipv6 = host
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'))
            .is_some_and(|inner| inner.parse::<Ipv6Addr>().is_ok());
        let is_name = host.strip_prefix("*.").unwrap_or(host).split('.').all(is_label);
        (is_name || is_ipv6).then(|| Self { host: host.to_ascii_lowercase(), port }).ok_or(FORM)
    }
}

impl HostPattern {
    /// Whether it names one host, as it must to allow a private address.
    pub(crate) fn is_literal(&self) -> bool {
        !self.host.starts_with('*')
    }

    pub(crate) fn matches(&self, host: &str, port: u16) -> bool {
        self.covers(&host.to_ascii_lowercase()) && self.port.is_none_or(|own| own == port)
    }

    fn covers(&self, host: &str) -> bool {
        self.host.strip_prefix('*').map_or(self.host == host, |ending| host.ends_with(ending))
    }

    /// Returns a pattern for what both match.
    pub(crate) fn intersect(&self, other: &Self) -> Option<Self> {
        let narrower = self
            .covers(&other.host)
            .then_some(other)
            .or(other.covers(&self.host).then_some(self))?;
        let ports_agree = self.port.zip(other.port).is_none_or(|(left, right)| left == right);
        ports_agree.then(|| Self { host: narrower.host.clone(), port: self.port.or(other.port) })
    }
}

/// One port of one host.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Destination {
    /// The name is in lower case. An IPv6 address has its brackets.
    pub host: String,
    pub port: u16,
}

impl Destination {
    /// The longest name that DNS has.
    pub const NAME_BYTES: usize = 253;

    /// Returns the host's address, if it is written as one.
    pub fn address(&self) -> Option<IpAddr> {
        self.host.trim_matches(['[', ']']).parse().ok()
    }

    /// Returns the class of its address, if that is known with no look-up.
    pub fn literal_class(&self) -> Option<AddressClass> {
        let of_localhost = (self.host == "localhost").then_some(AddressClass::Private);
        self.address().map(AddressClass::of).or(of_localhost)
    }

    /// Returns the addresses that it has inside a sandbox, if it names the computer that it is on.
    pub fn loopback_addresses(&self) -> &'static [IpAddr] {
        const BOTH: &[IpAddr] = &[IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
        match self.host.as_str() {
            "localhost" => BOTH,
            "127.0.0.1" => &BOTH[..1],
            "[::1]" => &BOTH[1..],
            _ => &[],
        }
    }
}

impl FromStr for Destination {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match HostPattern::try_from(text.to_owned()) {
            Ok(HostPattern { host, port: Some(port @ 1..) })
                if !host.starts_with('*') && host.len() <= Self::NAME_BYTES =>
            {
                Ok(Self { host, port })
            }
            _ => Err("expected HOST:PORT, such as localhost:5432"),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// What it takes to be allowed to dial an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressClass {
    Public,
    /// This includes loopback addresses.
    Private,
    /// These are never dialled: link-local addresses, where clouds serve credentials, and any that
    /// is not one host's.
    Never,
}

impl AddressClass {
    pub fn of(address: IpAddr) -> Self {
        match address.to_canonical() {
            IpAddr::V4(address) => Self::of_v4(address),
            IpAddr::V6(address) => Self::of_v6(address),
        }
    }

    fn of_v4(address: Ipv4Addr) -> Self {
        match address.octets() {
            [0 | 224.., ..] | [169, 254, ..] => Self::Never,
            [100, 64..=127, ..] | [192, 0, 0, _] | [198, 18 | 19, ..] => Self::Private,
            _ if address.is_private() || address.is_loopback() || address.is_documentation() => {
                Self::Private
            }
            _ => Self::Public,
        }
    }

    fn of_v6(address: Ipv6Addr) -> Self {
        let embedded =
            |high: u16, low: u16| Self::of_v4((u32::from(high) << 16 | u32::from(low)).into());
        match address.segments() {
            // NAT64 and 6to4 lead to an IPv4 address.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => embedded(high, low),
            [0x2001, 0 | 0xdb8, ..] => Self::Private,
            [0x2000..=0x3fff, ..] => Self::Public,
            _ if address.is_loopback() || address.is_unique_local() => Self::Private,
            _ => Self::Never,
        }
    }
}
