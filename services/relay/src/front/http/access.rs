//! Who may use the front: the checks of `Host`, `Origin` and the token.

use std::net::IpAddr;

use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderMap, StatusCode, Uri};
use subtle::ConstantTimeEq;

use super::reply::Refusal;

pub struct Access {
    /// Without a token, anybody who can connect is admitted.
    pub token: Option<String>,
    /// The host names that are accepted besides `localhost` and IP addresses.
    pub hosts: Vec<String>,
}

fn parse_ip(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}

impl Access {
    fn is_allowed_name(&self, host: &str) -> bool {
        let mut names = self.hosts.iter().map(String::as_str).chain(["localhost"]);
        names.any(|name| name.eq_ignore_ascii_case(host))
    }

    pub(super) fn check(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        // This stops DNS rebinding: a web page can point its own name here, but not an address.
        let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let Some(host) = host
            .filter(|host| self.is_allowed_name(host.host()) || parse_ip(host.host()).is_some())
        else {
            let message =
                "This server is not known by that `Host`. Start it with `--allow-host NAME`.";
            return Err(Refusal::new(StatusCode::FORBIDDEN, message));
        };
        let is_allowed_origin = |origin: &Authority| {
            let is_loopback = parse_ip(origin.host()).is_some_and(|ip| ip.is_loopback());
            *origin == host || is_loopback || self.is_allowed_name(origin.host())
        };
        let mut origins =
            headers.get_all(ORIGIN).iter().map(|origin| Uri::try_from(origin.as_bytes()));
        if !origins.all(|uri| {
            uri.is_ok_and(|uri| uri.scheme().and(uri.authority()).is_some_and(is_allowed_origin))
        }) {
            let message = "A page of that `Origin` may not use this server.";
            return Err(Refusal::new(StatusCode::FORBIDDEN, message));
        }
        let given =
            headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let given = given
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map_or("", |(_, token)| token.trim());
        if let Some(token) = &self.token
            && !bool::from(token.as_bytes().ct_eq(given.as_bytes()))
        {
            let message = "Send the token as `Authorization: Bearer TOKEN`.";
            return Err(Refusal::new(StatusCode::UNAUTHORIZED, message));
        }
        Ok(())
    }
}
