//! Who may use the front: the checks of `Host`, `Origin` and the token.

use std::net::IpAddr;

use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderMap, StatusCode, Uri};
use subtle::ConstantTimeEq;

use super::reply::Refusal;

pub struct Access {
    /// `None`: anybody who can connect.
    pub token: Option<String>,
    /// The names that it is reached under, beside `localhost` and addresses.
    pub hosts: Vec<String>,
}

fn address(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}

impl Access {
    fn is_named(&self, host: &str) -> bool {
        let mut names = self.hosts.iter().map(String::as_str).chain(["localhost"]);
        names.any(|name| name.eq_ignore_ascii_case(host))
    }

    pub(super) fn check(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        // A page can make a name of its own lead here, but not an address.
        let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let Some(host) = host.filter(|it| self.is_named(it.host()) || address(it.host()).is_some())
        else {
            let why = "This server is not known by that `Host`. Start it with `--allow-host NAME`.";
            return Err(Refusal::new(StatusCode::FORBIDDEN, why));
        };
        let is_near = |origin: &Authority| {
            let is_loopback = address(origin.host()).is_some_and(|it| it.is_loopback());
            *origin == host || is_loopback || self.is_named(origin.host())
        };
        let mut origins = headers.get_all(ORIGIN).iter().map(|it| Uri::try_from(it.as_bytes()));
        if !origins
            .all(|it| it.is_ok_and(|it| it.scheme().and(it.authority()).is_some_and(is_near)))
        {
            return Err(Refusal::new(
                StatusCode::FORBIDDEN,
                "A page of that `Origin` may not use this server.",
            ));
        }
        let given = headers.get(AUTHORIZATION).and_then(|it| it.to_str().ok()?.split_once(' '));
        let given =
            given.filter(|it| it.0.eq_ignore_ascii_case("bearer")).map_or("", |it| it.1.trim());
        match self
            .token
            .as_ref()
            .is_none_or(|token| token.as_bytes().ct_eq(given.as_bytes()).into())
        {
            true => Ok(()),
            false => Err(Refusal::new(
                StatusCode::UNAUTHORIZED,
                "Send the token as `Authorization: Bearer TOKEN`.",
            )),
        }
    }
}
