//! Judging a destination, and connecting to the very address that was judged.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;
use std::{fmt, io};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderValue, Method, Request, Uri};
use outrigger_catalog::Secrets;
use outrigger_sandbox::{Failure, Gateway};
use outrigger_trust::{Network, Trust};
use outrigger_wire::Code;
use tokio::net::{TcpStream, ToSocketAddrs};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The longest name that DNS has.
const NAME_BYTES: usize = 253;

pub(super) struct Destination {
    /// In lower case. An IPv6 address has its brackets.
    host: String,
    port: u16,
}

pub(super) enum Fault {
    Refused(&'static str),
    Unreachable(String),
}

pub(super) struct Route {
    pub(super) stream: TcpStream,
    /// If that leads to a proxy, and not to the destination.
    pub(super) upstream: Option<Upstream>,
}

#[derive(Clone)]
pub(super) struct Upstream {
    address: String,
    is_required: bool,
    pub(super) login: Option<HeaderValue>,
}

pub(super) struct Dialler {
    trust: Trust,
    upstream: Option<Upstream>,
}

/// `None` if anything but a port follows the host. `Uri` takes that for no port, and the next
/// reader of the URL might not.
fn host_and_port(uri: &Uri, default: Option<u16>) -> Option<(&str, u16)> {
    let (host, written) = (uri.host()?, uri.authority()?.as_str().rsplit('@').next()?);
    let port = match written.strip_prefix(host)? {
        "" | ":" => default?,
        rest => rest.strip_prefix(':').filter(|port| !port.starts_with('+'))?.parse().ok()?,
    };
    Some((host, port))
}

impl Destination {
    pub(super) fn of<B>(request: &Request<B>) -> Option<Self> {
        let uri = request.uri();
        let (host, port) = match (request.method() == Method::CONNECT, uri.scheme_str()) {
            (true, None) => host_and_port(uri, None)?,
            (false, Some("http")) => host_and_port(uri, Some(80))?,
            _ => return None,
        };
        let host = host.trim_end_matches('.').to_ascii_lowercase();
        (1..=NAME_BYTES).contains(&host.len()).then_some(Self { host, port })
    }

    /// The addresses that it has inside the sandbox, if it names the computer that it is on.
    fn on_own_loopback(&self) -> &'static [IpAddr] {
        const BOTH: &[IpAddr] = &[IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
        match self.host.as_str() {
            "localhost" => BOTH,
            "127.0.0.1" => &BOTH[..1],
            "[::1]" => &BOTH[1..],
            _ => &[],
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Unreachable(error.to_string())
    }
}

impl Upstream {
    fn new(written: &outrigger_trust::Upstream, secrets: &Secrets) -> Result<Self, Failure> {
        let url = written.url.parse::<Uri>().ok().filter(|url| url.scheme_str() == Some("http"));
        let address = url.as_ref().and_then(|url| host_and_port(url, Some(80)));
        let address = address.map(|(host, port)| format!("{host}:{port}"));
        let advice = "The `proxy-url` of its profile must be `http://HOST:PORT`.";
        let address =
            address.ok_or_else(|| Failure::new(Code::UnsupportedPolicy, advice, &written.url))?;
        let login = |name: &String| {
            let advice = format!(
                "Its proxy needs a login. Run `outrigger secret set {name:.128}` there, and give USER:PASSWORD."
            );
            let secret = secrets.get(name).map_err(Failure::setup)?;
            let secret = secret.ok_or_else(|| Failure::new(Code::LaunchFailed, advice, name))?;
            format!("Basic {}", BASE64_STANDARD.encode(secret)).parse().map_err(Failure::setup)
        };
        let login = written.credentials.as_ref().map(login).transpose()?;
        Ok(Self { address, is_required: written.is_required, login })
    }
}

impl Dialler {
    pub(super) fn new(trust: Trust, secrets: &Secrets) -> Result<Self, Failure> {
        let written = trust.upstream().filter(|_| trust.network() != Network::None);
        let upstream = match written.map(|it| (Upstream::new(it, secrets), it.is_required)) {
            Some((Err(unusable), false)) => {
                tracing::warn!(
                    cause = unusable.cause,
                    "An optional proxy is skipped. {}",
                    unusable.advice
                );
                None
            }
            other => other.map(|(upstream, _)| upstream).transpose()?,
        };
        Ok(Self { trust, upstream })
    }

    pub(super) async fn dial(&self, to: &Destination, gateway: &Gateway) -> Result<Route, Fault> {
        // A test suite's own server, say. Clients send even that through their proxy.
        for address in to.on_own_loopback() {
            if let Ok(stream) = gateway.connect_inside((*address, to.port).into()).await {
                return Ok(Route { stream, upstream: None });
            }
        }
        // A look-up can carry data out, so the name is judged first.
        if !self.trust.allows_name(&to.host, to.port) {
            return Err(Fault::Refused("it is not in the profile's `allowed-hosts`"));
        }
        let found = tokio::net::lookup_host((to.host.trim_matches(['[', ']']), to.port)).await;
        let found: io::Result<Vec<SocketAddr>> = found.map(Iterator::collect);
        let is_allowed = match &found {
            Ok(addresses) => addresses.iter().all(|it| self.trust.allows_address(&to.host, *it)),
            // Behind a proxy, often only that can look public names up.
            Err(_) => self.trust.allows_public_addresses(),
        };
        if !is_allowed {
            return Err(Fault::Refused("the profile does not allow its class of address"));
        }
        let is_local = !to.on_own_loopback().is_empty();
        if let Some(upstream) = self.upstream.as_ref().filter(|it| it.is_required || !is_local) {
            match connect(&upstream.address).await {
                Ok(stream) => return Ok(Route { stream, upstream: Some(upstream.clone()) }),
                Err(error) if upstream.is_required => {
                    return Err(Fault::Unreachable(format!("the required proxy failed: {error}")));
                }
                Err(error) => tracing::debug!(%error, "the optional proxy is skipped"),
            }
        }
        let mut connected = Err(io::ErrorKind::NotFound.into());
        for address in found? {
            if connected.is_err() {
                connected = connect(address).await;
            }
        }
        Ok(Route { stream: connected?, upstream: None })
    }
}

async fn connect(address: impl ToSocketAddrs) -> io::Result<TcpStream> {
    let stream = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??;
    stream.set_nodelay(true).map(|()| stream)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_malformed_port_is_never_taken_for_the_default() {
        let judged = |url: &str| {
            Destination::of(&Request::get(url).body(()).unwrap()).map(|to| to.to_string())
        };
        for url in ["http://Site.:80/", "http://site:/", "http://user:1@site/"] {
            assert_eq!(judged(url).as_deref(), Some("site:80"), "{url}");
        }
        let secrets = Secrets::in_home("/nonexistent".as_ref());
        for url in ["http://user:wo0/", "http://site:65558/", "http://site:+1/", "http://[::1]x:1/"]
        {
            assert_eq!(judged(url), None, "{url}");
            let proxy =
                outrigger_trust::Upstream { url: url.into(), credentials: None, is_required: true };
            assert!(Upstream::new(&proxy, &secrets).is_err(), "{url}");
        }
    }
}
