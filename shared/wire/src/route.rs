//! The URL of a node, and a choice of how to reach one.

use tonic::codegen::http::Uri;

/// How a caller wants a machine reached.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Route {
    /// Dial the address that the machine announced, or else a hub at which it listens.
    #[default]
    Any,
    /// Dial the machine's node at this URL.
    Url(String),
    /// Go through one of the hubs at these URLs.
    Hubs(Vec<String>),
}

/// The `host:port` in a node's URL: `https://HOST:PORT`, or the same with `http` or with no
/// scheme. The connection is mutual TLS in every case.
pub fn node_address(url: &str) -> Option<String> {
    let uri: Uri = url.parse().ok()?;
    let host = uri.host().filter(|host| !host.is_empty())?;
    let written = uri.authority()?;
    let port = match (uri.scheme_str(), uri.port_u16()) {
        (None | Some("https" | "http"), Some(port @ 1..))
            if *written == *format!("{host}:{port}") =>
        {
            port
        }
        (Some("https"), None) if written == host => 443,
        (Some("http"), None) if written == host => 80,
        _ => return None,
    };
    let is_bare = matches!(uri.path(), "" | "/") && !url.contains(['?', '#', '@']);
    is_bare.then(|| format!("{host}:{port}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_a_host_and_a_port_and_no_more() {
        for (url, address) in [
            ("https://hub:7420/", "hub:7420"),
            ("hub:7420", "hub:7420"),
            ("http://[::1]:1", "[::1]:1"),
            ("https://hub", "hub:443"),
        ] {
            assert_eq!(node_address(url).as_deref(), Some(address));
        }
        let bad =
            "hub :1 ftp://hub:1 https://hub:0 https://hub:99999 https://u@hub:1 https://hub:1/x";
        for url in bad.split(' ').chain([
            "",
            "https://hub:1?x",
            "https://hub:1#x",
            "http://1[:s:]:7420",
            "[::1]x:1",
        ]) {
            assert_eq!(node_address(url), None, "{url}");
        }
    }
}
