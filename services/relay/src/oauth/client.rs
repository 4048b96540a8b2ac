//! The HTTP client of a login, which reaches loopback without a proxy.

use std::time::Duration;

use outrigger_wire::is_loopback;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::redirect::Policy;
use reqwest::{Client, NoProxy, Proxy, Url};
use rmcp::transport::auth::{AuthError, AuthorizationManager, OAuthAddressPolicy};

const TIMEOUT: Duration = Duration::from_secs(30);
/// The hosts of [`is_loopback`], in the syntax of `NO_PROXY`.
const LOOPBACK: &str = "localhost,localhost.,127.0.0.0/8,::1,::ffff:127.0.0.0/104,0.0.0.0,::";

/// The OAuth client for the MCP server at `url`.
pub(super) async fn manager(url: &Url) -> Result<AuthorizationManager, AuthError> {
    let mut manager = AuthorizationManager::new_allowing_private_addresses(url.clone()).await?;
    // rmcp lets only a server on loopback name endpoints there. Its other endpoints may still be
    // behind the proxy.
    let proxies = if is_loopback(url) { proxies() } else { Vec::new() };
    if !proxies.is_empty() {
        let resolver = Resolver(OAuthAddressPolicy::new(url).allowing_private_addresses());
        let client = Client::builder().timeout(TIMEOUT).redirect(Policy::none());
        let client = proxies
            .into_iter()
            .fold(client.dns_resolver(resolver), |builder, proxy| builder.proxy(proxy));
        let client = client.build().map_err(|error| AuthError::InternalError(error.to_string()))?;
        manager.with_client(client)?;
    }
    Ok(manager)
}

/// The proxies that the environment names, each with an exception for loopback.
fn proxies() -> Vec<Proxy> {
    let variable =
        |name: &str| std::env::var(name).or_else(|_| std::env::var(name.to_lowercase())).ok();
    let exceptions = format!("{},{LOOPBACK}", variable("NO_PROXY").unwrap_or_default());
    let named = [
        variable("HTTP_PROXY").map(Proxy::http),
        variable("HTTPS_PROXY").map(Proxy::https),
        variable("ALL_PROXY").map(Proxy::all),
    ];
    // Like reqwest, this ignores a variable that holds no URL.
    let usable = named.into_iter().flatten().flatten();
    usable.map(|proxy| proxy.no_proxy(NoProxy::from_string(&exceptions))).collect()
}

/// Leaves out the addresses that rmcp's own client refuses, such as link-local ones.
struct Resolver(OAuthAddressPolicy);

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let policy = self.0;
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str().to_owned(), 0)).await?;
            Ok(Box::new(found.filter(move |address| policy.allows_resolved_ip(address.ip())))
                as Addrs)
        })
    }
}
