//! The input is a request's method and target. Nothing is looked up or dialled.

use http::{Method, Request};
use url::{Host, Url};

use crate::dial::destination;

pub(crate) fn check(input: &[u8]) {
    let Some((method, target)) = str::from_utf8(input).ok().and_then(|it| it.split_once(' '))
    else {
        return;
    };
    let Ok(request) = Request::builder().method(method).uri(target).body(()) else { return };
    let Some(judged) = destination(&request).map(|it| it.to_string()) else { return };
    let (host, port) = judged.rsplit_once(':').unwrap();

    // The server is sent this as `Host`, and an upstream proxy reads it for itself.
    let sent = request.uri().authority().unwrap().as_str().rsplit('@').next().unwrap();
    let sent = sent.to_ascii_lowercase();
    let rest = sent.strip_prefix(host).unwrap().trim_start_matches('.');
    match rest.strip_prefix(':').unwrap_or(rest) {
        "" => assert_eq!(port, "80"),
        written => assert_eq!(written.parse::<u64>().ok(), port.parse().ok(), "{sent}"),
    }

    let scheme = if request.method() == Method::CONNECT { "http://" } else { "" };
    let Ok(url) = Url::parse(&format!("{scheme}{}", request.uri())) else { return };
    assert_eq!(url.port_or_known_default(), port.parse().ok());
    match url.host().unwrap() {
        Host::Domain(name) => assert_eq!(name.trim_end_matches('.'), host),
        address => assert_eq!(Host::parse(host).unwrap(), address),
    }
}
