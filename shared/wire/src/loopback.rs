//! Telling the URLs that mean this computer, which no proxy should be asked for.

use std::net::IpAddr;

use url::{Host, Url};

/// Returns whether the URL's host is `localhost`, a name below it, or a loopback or unspecified
/// address. No name is resolved.
pub fn is_loopback(url: &Url) -> bool {
    let address = match url.host() {
        Some(Host::Domain(name)) => {
            return name.trim_end_matches('.').rsplit('.').next() == Some("localhost");
        }
        Some(Host::Ipv4(address)) => IpAddr::V4(address),
        Some(Host::Ipv6(address)) => address.to_canonical(),
        None => return false,
    };
    address.is_loopback() || address.is_unspecified()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_this_computer_is_loopback_and_no_other_host_is() {
        let check = |host: &str| is_loopback(&Url::parse(&format!("http://{host}:1/")).unwrap());
        let names = ["localhost", "LocalHost.", "a.b.localhost"];
        let addresses =
            ["127.0.0.1", "127.9.8.7", "[::1]", "[::ffff:127.0.0.1]", "0.0.0.0", "[::]"];
        for host in names.into_iter().chain(addresses) {
            assert!(check(host), "{host}");
        }
        for host in ["localhost.test", "notlocalhost", "127.0.0.1.test", "192.0.2.1", "[::2]"] {
            assert!(!check(host), "{host}");
        }
    }
}
