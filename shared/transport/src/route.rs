//! The ways in which a machine may be reached.

use outrigger_wire::v1::Presence;
use outrigger_wire::{Route, limits, node_address};

use crate::Service;

/// One address at which to try to reach a machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DialTarget {
    /// The service's own `host:port`.
    Direct(String),
    /// A hub's `host:port`.
    Hub(String),
}

/// Whether a `host:port` is on loopback, and so is useless to another computer.
pub fn is_loopback(address: &str) -> bool {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
    let ip = host.trim_matches(['[', ']']).parse::<std::net::IpAddr>();
    host == "localhost" || ip.is_ok_and(|ip| ip.is_loopback())
}

impl DialTarget {
    /// Lists the ways through the hubs at these URLs.
    pub fn hubs(urls: &[String]) -> impl Iterator<Item = Self> {
        urls.iter().filter_map(|url| node_address(url)).take(limits::HUBS).map(Self::Hub)
    }

    /// Lists the ways to try, in order, for a machine that announced `presence`. `own_hub` is this
    /// machine's executor: a hub may not be able to dial the address under which others know it.
    pub(crate) fn along(
        route: &Route,
        presence: &Presence,
        service: Service,
        own_hub: Option<String>,
    ) -> Vec<DialTarget> {
        let announced = |service: Service| presence.addresses.get(service.name());
        match route {
            Route::Any => {
                let own_hub = own_hub.filter(|_| !presence.hub_urls.is_empty());
                let direct = announced(service).cloned().map(DialTarget::Direct);
                let first = direct.into_iter().chain(own_hub.map(DialTarget::Hub));
                first.chain(DialTarget::hubs(&presence.hub_urls)).collect()
            }
            Route::Url(url) => {
                // The URL is the executor's. A service in a process of its own has another port.
                let apart = announced(service)
                    .filter(|_| announced(service) != announced(Service::Executor));
                let at = |address: String| {
                    let (host, port) = address.rsplit_once(':')?;
                    let port = apart.and_then(|address| address.rsplit(':').next()).unwrap_or(port);
                    Some(DialTarget::Direct(format!("{host}:{port}")))
                };
                node_address(url).and_then(at).into_iter().collect()
            }
            Route::Hubs(urls) => DialTarget::hubs(urls).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_named_route_is_the_only_one_and_otherwise_a_direct_one_comes_first() {
        let addresses = [("executor", "a:1"), ("owner", "a:1"), ("relay", "a:2")];
        let presence = Presence {
            addresses: addresses.map(|(service, at)| (service.into(), at.into())).into(),
            hub_urls: vec!["https://h:3".into()],
            ..Default::default()
        };
        let ways = |route: Route, service| {
            DialTarget::along(&route, &presence, service, Some("own:4".into()))
        };
        let (direct, hub) =
            (|at: &str| DialTarget::Direct(at.into()), |at: &str| DialTarget::Hub(at.into()));
        assert_eq!(ways(Route::Any, Service::Relay), [direct("a:2"), hub("own:4"), hub("h:3")]);
        assert_eq!(ways(Route::Hubs(vec!["g:5".into()]), Service::Relay), [hub("g:5")]);
        assert_eq!(ways(Route::Url("https://b:6".into()), Service::Owner), [direct("b:6")]);
        assert_eq!(ways(Route::Url("https://b:6".into()), Service::Relay), [direct("b:2")]);
    }
}
