//! An HTTP server's address and credentials, which go to no other origin.

use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use outrigger_catalog::Secrets;
use outrigger_manifest::placeholder::{Variables, expand};
use outrigger_wire::v1::{HttpServer, HttpTransport};
use outrigger_wire::{Code, Error, Operation, is_loopback};
use reqwest::redirect::{Attempt, Policy};
use reqwest::{Client, RequestBuilder, Response, Url};

use super::failure::Failure;
use crate::caller::Caller;
use crate::entry::{invalid_entry, parse_url};
use crate::oauth::{RefreshLocks, Tokens};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_REDIRECTS: usize = 5;

pub(crate) struct Endpoint {
    client: Client,
    url: Url,
    pub(super) transport: HttpTransport,
    has_key: bool,
    needs_login: bool,
    tokens: Option<Tokens>,
    /// The advice in the error when the server refuses our credentials.
    advice: String,
}

impl Endpoint {
    /// Resolves the entry's placeholders. It opens no connection.
    pub(crate) fn new(server: &HttpServer, variables: Variables<'_>) -> Result<Self, Error> {
        let url = parse_url(&server.url)?;
        let bearer = format!("Bearer {}", server.api_key);
        let key = (!server.api_key.is_empty()).then_some((AUTHORIZATION.as_str(), &bearer));
        let mut headers = HeaderMap::new();
        for (name, value) in
            server.headers.iter().map(|(name, value)| (name.as_str(), value)).chain(key)
        {
            let name = HeaderName::try_from(name)
                .map_err(|_| invalid_entry("`headers` has a name that HTTP cannot carry"))?;
            let mut value = HeaderValue::try_from(expand(value, variables)?).map_err(|_| {
                invalid_entry("key or header has a line break or a control character")
            })?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        let origin = url.origin();
        let has_key = headers.contains_key(AUTHORIZATION);
        let redirects = move |attempt: Attempt<'_>| {
            let keeps_body = matches!(attempt.status().as_u16(), 307 | 308);
            let is_allowed =
                attempt.url().origin() == origin && attempt.previous().len() <= MAX_REDIRECTS;
            if keeps_body && is_allowed { attempt.follow() } else { attempt.stop() }
        };
        // A request that fails on a reused connection may or may not have been read, so it could
        // not be sent again. With a connection of its own, it cannot meet one that has gone stale.
        let mut client = Client::builder().pool_max_idle_per_host(0);
        if is_loopback(&url) {
            client = client.no_proxy();
        }
        let client = client.user_agent("outrigger").default_headers(headers);
        let client =
            client.connect_timeout(CONNECT_TIMEOUT).redirect(Policy::custom(redirects)).build();
        let client = client.map_err(|error| {
            Operation::Launch
                .error(Code::LaunchFailed, "No HTTP client could be set up.")
                .because(&error)
        })?;
        let transport = server.transport();
        let needs_login = server.oauth.is_some();
        let advice = "Check its key on that machine.".into();
        Ok(Self { client, url, transport, has_key, needs_login, tokens: None, advice })
    }

    /// Uses this machine's login for the URL, if there is no key. `entry` is the server's name in the
    /// catalog. Blocks on the disk.
    pub(crate) fn sign_in(
        &mut self,
        entry: Option<&str>,
        secrets: &Secrets,
        refresh_locks: &RefreshLocks,
    ) -> Result<(), Error> {
        if self.has_key {
            return Ok(());
        }
        self.advice =
            format!("Run `outrigger mcp login {}` on that machine.", entry.unwrap_or("URL"));
        self.tokens = Tokens::stored(&self.url, secrets, refresh_locks)?;
        Ok(())
    }

    /// Resolves a URL that the server sent. Returns `None` if it has another origin.
    pub(super) fn same_origin_url(&self, reference: &str) -> Option<Url> {
        self.url.join(reference).ok().filter(|url| url.origin() == self.url.origin())
    }

    pub(super) fn request(&self, method: Method, url: Option<&Url>) -> RequestBuilder {
        self.client.request(method, url.unwrap_or(&self.url).clone())
    }

    /// A request is sent again only after a 401, which says that it was not acted on.
    pub(super) async fn send(
        &self,
        request: RequestBuilder,
        caller: &Caller,
    ) -> Result<Response, Failure> {
        let refused = |problem| {
            let problem = format!("{problem}. {}", self.advice);
            Failure::Unauthorized(caller.error(Code::Unauthorized, &problem))
        };
        let send = async |request: RequestBuilder| {
            let response =
                request.send().await.map_err(|error| Failure::from_reqwest(error, caller))?;
            Ok::<_, Failure>(
                Some(response).filter(|response| response.status() != StatusCode::UNAUTHORIZED),
            )
        };
        let Some(tokens) = &self.tokens else {
            if self.needs_login && !self.has_key {
                return Err(refused("needs a login"));
            }
            return send(request).await?.ok_or_else(|| refused("answers 401"));
        };
        let mut rejected = None;
        for request in [request.try_clone(), Some(request)].into_iter().flatten() {
            let token = tokens.get(rejected).await.map_err(|error| match error {
                Some(cause) => {
                    let problem = "has a login that could not be refreshed, so the request did not \
                                run. Try again.";
                    Failure::NotSent(caller.error(Code::Unavailable, problem).noting(cause))
                }
                None => refused("has a login that has expired"),
            })?;
            if let Some(response) = send(request.bearer_auth(&token)).await? {
                return Ok(response);
            }
            rejected = Some(token);
        }
        Err(refused("refuses its login"))
    }
}
