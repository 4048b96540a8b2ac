//! Checks a destination, and connects to the very address that was checked.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderValue, Method, Request, StatusCode, Uri};
use outrigger_catalog::Secrets;
use outrigger_sandbox::Failure;
use outrigger_trust::{AddressClass, Destination, Network, Trust};
use outrigger_wire::Code;
use tokio::net::{TcpStream, ToSocketAddrs};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) enum DialError {
    Refused(Refusal),
    Unreachable(String),
}

#[derive(Clone, Copy)]
pub(super) enum Refusal {
    Unlisted,
    Class,
    NotApproved,
}

impl Refusal {
    pub(super) fn reason(self) -> &'static str {
        match self {
            Self::Unlisted => "it is not in the profile's `allowed-hosts`",
            Self::Class => "the profile does not allow its class of address",
            Self::NotApproved => "it is not in the profile's `allowed-hosts`, and was not approved",
        }
    }
}

pub(super) struct Route {
    pub(super) stream: TcpStream,
    /// This is set if the stream leads to a proxy, and not to the destination.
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

/// Returns `None` if anything but a port follows the host. `Uri` takes that for no port, and the
/// next reader of the URL might not.
pub(super) fn host_and_port(uri: &Uri, default: Option<u16>) -> Option<(&str, u16)> {
    let host = uri.host()?;
    let written = uri.authority()?.as_str().rsplit('@').next()?;
    let port = match written.strip_prefix(host)? {
        "" | ":" => default?,
        rest => rest.strip_prefix(':').filter(|port| !port.starts_with('+'))?.parse().ok()?,
    };
    Some((host, port))
}

/// Returns the destination of a request to the proxy.
pub(super) fn destination<B>(request: &Request<B>) -> Option<Destination> {
    let uri = request.uri();
    let (host, port) = match (request.method() == Method::CONNECT, uri.scheme_str()) {
        (true, None) => host_and_port(uri, None)?,
        (false, Some("http")) => host_and_port(uri, Some(80))?,
        _ => return None,
    };
    let host = host.trim_end_matches('.').to_ascii_lowercase();
    (1..=Destination::NAME_BYTES).contains(&host.len()).then_some(Destination { host, port })
}

impl DialError {
    /// Returns the proxy's answer to a request for `to`.
    pub(super) fn into_response(self, to: &Destination) -> Response {
        match self {
            Self::Refused(refusal) => {
                let text = format!("The sandbox refuses {to}: {}.\n", refusal.reason());
                (StatusCode::FORBIDDEN, text).into_response()
            }
            Self::Unreachable(cause) => {
                let text = format!("{to} cannot be reached: {cause}.\n");
                (StatusCode::BAD_GATEWAY, text).into_response()
            }
        }
    }
}

impl From<io::Error> for DialError {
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
        let upstream = match written.map(|proxy| (Upstream::new(proxy, secrets), proxy.is_required))
        {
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

    /// `approve` asks whether a connection that the profiles leave to a person may be made. It is
    /// told whether the address is known to be private.
    pub(super) async fn dial<F: Future<Output = bool>>(
        &self,
        to: &Destination,
        approve: impl Fn(bool) -> F,
    ) -> Result<Route, DialError> {
        let trust = &self.trust;
        let host = &*to.host;
        let port = to.port;
        let ask = |is_private| {
            let approved = approve(is_private);
            async {
                if approved.await { Ok(()) } else { Err(DialError::Refused(Refusal::NotApproved)) }
            }
        };
        // A look-up can carry data out, so the name is judged first.
        let mut approved = None;
        if !trust.allows_name(host, port) {
            let may_approve = |class| trust.may_approve(host, port, class);
            let class = match to.literal_class() {
                Some(AddressClass::Never) => return Err(DialError::Refused(Refusal::Class)),
                Some(class) => class,
                None if may_approve(AddressClass::Public) => AddressClass::Public,
                None => AddressClass::Private,
            };
            if !may_approve(class) {
                return Err(DialError::Refused(Refusal::Unlisted));
            }
            ask(class == AddressClass::Private).await?;
            approved = Some(class);
        }
        let found = tokio::net::lookup_host((host.trim_matches(['[', ']']), port)).await;
        let found: io::Result<Vec<SocketAddr>> = found.map(Iterator::collect);
        // Behind a proxy, often only that can look public names up.
        let has = |class| match &found {
            Ok(addresses) => {
                addresses.iter().any(|address| AddressClass::of(address.ip()) == class)
            }
            Err(_) => class == AddressClass::Public,
        };
        for class in [AddressClass::Never, AddressClass::Private, AddressClass::Public] {
            if !has(class) || trust.allows(host, port, class) || approved == Some(class) {
                continue;
            }
            if !trust.may_approve(host, port, class) {
                return Err(DialError::Refused(Refusal::Class));
            }
            if approved != Some(AddressClass::Private) {
                ask(class == AddressClass::Private).await?;
                approved = Some(class);
            }
        }
        let is_local = !to.loopback_addresses().is_empty();
        if let Some(upstream) =
            self.upstream.as_ref().filter(|proxy| proxy.is_required || !is_local)
        {
            match connect(&upstream.address).await {
                Ok(stream) => return Ok(Route { stream, upstream: Some(upstream.clone()) }),
                Err(error) if upstream.is_required => {
                    return Err(DialError::Unreachable(format!(
                        "the required proxy failed: {error}"
                    )));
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

pub(super) async fn connect(address: impl ToSocketAddrs) -> io::Result<TcpStream> {
    let stream = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??;
    stream.set_nodelay(true).map(|()| stream)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_malformed_port_is_never_taken_for_the_default() {
        let judged =
            |url: &str| destination(&Request::get(url).body(()).unwrap()).map(|to| to.to_string());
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
