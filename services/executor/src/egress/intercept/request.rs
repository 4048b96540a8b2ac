//! What a request must be like before it may carry a key.

use http::header::{
    ACCEPT_ENCODING, CONNECTION, FORWARDED, HOST, PROXY_AUTHORIZATION, SEC_WEBSOCKET_EXTENSIONS,
    TE, UPGRADE,
};
use http::{HeaderValue, Request, Uri};
use hyper::upgrade::OnUpgrade;
use outrigger_trust::Destination;

use crate::egress::dial::host_and_port;

/// With the first two a server sends the request back, and with the last it passes it on.
const REFUSED_METHODS: [&str; 3] = ["TRACE", "TRACK", "CONNECT"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scheme {
    Http,
    Https,
}

/// Fails with the reason unless the request names the server that it will be sent to, and no other.
/// One address can serve many sites, and `Host` chooses among them.
pub(super) fn check<B>(
    request: &Request<B>,
    to: &Destination,
    scheme: Scheme,
) -> Result<(), &'static str> {
    if REFUSED_METHODS.iter().any(|name| request.method().as_str().eq_ignore_ascii_case(name)) {
        return Err("it has a credential, which that method could give away");
    }
    let default_port = if scheme == Scheme::Https { 443 } else { 80 };
    let names_it = |uri: &Uri| {
        uri.authority().is_some_and(|authority| !authority.as_str().contains('@'))
            && host_and_port(uri, Some(default_port)).is_some_and(|(host, port)| {
                port == to.port && host.trim_end_matches('.').eq_ignore_ascii_case(&to.host)
            })
    };
    let mut hosts = request.headers().get_all(HOST).iter();
    let host = hosts.next().filter(|_| hosts.next().is_none());
    let host = host.and_then(|host| Uri::try_from(host.as_bytes()).ok());
    let uri = request.uri();
    if host.is_some_and(|host| host.scheme().is_none() && names_it(&host))
        && (uri.authority().is_none() || names_it(uri))
    {
        return Ok(());
    }
    Err("it has a credential, and the request's `Host` or URL names another server")
}

/// Takes out what is meant for a proxy, and asks for an answer that can be searched for a key.
/// Returns the process's end of the WebSocket, if the request opens one.
pub(super) fn prepare<B>(request: &mut Request<B>) -> Option<OnUpgrade> {
    *request.uri_mut() =
        request.uri().path_and_query().cloned().map(Into::into).unwrap_or_default();
    let headers = request.headers_mut();
    let upgrade = headers.remove(UPGRADE);
    for name in [CONNECTION, FORWARDED, PROXY_AUTHORIZATION, SEC_WEBSOCKET_EXTENSIONS, TE] {
        headers.remove(name);
    }
    for name in ["proxy-connection", "x-forwarded-host"] {
        headers.remove(name);
    }
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));

    let websocket = upgrade.filter(|name| name.as_bytes().eq_ignore_ascii_case(b"websocket"))?;
    headers.insert(UPGRADE, websocket);
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    Some(hyper::upgrade::on(request))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_taken(target: &str, hosts: &[&str]) -> bool {
        let request = hosts.iter().fold(Request::get(target), |it, host| it.header(HOST, *host));
        check(&request.body(()).unwrap(), &"api.test:443".parse().unwrap(), Scheme::Https).is_ok()
    }

    #[test]
    fn only_a_request_that_names_the_server_everywhere_is_taken() {
        for host in ["api.test", "API.test.:443"] {
            assert!(is_taken("/", &[host]) && is_taken("https://api.test/a", &[host]), "{host}");
        }
        for host in [
            "",
            "other.test",
            "api.test:444",
            "api.test:443x",
            "api.test.other.test",
            "other.test@api.test",
            "https://api.test",
            "api.test/other.test",
            "api.test, other.test",
        ] {
            assert!(!is_taken("/", &[host]), "{host}");
        }
        assert!(!is_taken("/", &[]) && !is_taken("/", &["api.test", "api.test"]));
        for target in ["https://other.test/", "https://api.test:1/", "https://a@api.test/"] {
            assert!(!is_taken(target, &["api.test"]), "{target}");
        }
    }
}
