//! An HTTP server's address and credentials, which go to no other origin.

use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use outrigger_catalog::Secrets;
use outrigger_manifest::placeholder::{Variables, expand, unescape};
use outrigger_wire::v1::{HttpServer, HttpTransport};
use outrigger_wire::{Code, Error, Operation, is_loopback};
use reqwest::redirect::{Attempt, Policy};
use reqwest::{Client, RequestBuilder, Response, Url};

use super::failure::Failure;
use crate::caller::Caller;
use crate::oauth::{Refreshes, Tokens};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const REDIRECTS: usize = 5;

pub(crate) struct Endpoint {
    client: Client,
    url: Url,
    pub(super) transport: HttpTransport,
    has_key: bool,
    needs_login: bool,
    tokens: Option<Tokens>,
    /// What to do if it refuses us.
    advice: String,
}

fn invalid(what: &str) -> Error {
    Operation::Launch
        .error(Code::InvalidRequest, format!("An MCP server's {what}. Mend its entry."))
}

pub(crate) fn parse_url(written: &str) -> Result<Url, Error> {
    let url =
        Url::parse(&unescape(written)).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| invalid("`endpoint` must be an `http://` or `https://` URL"))
}

impl Endpoint {
    /// Dials nothing.
    pub(crate) fn new(written: &HttpServer, variables: Variables<'_>) -> Result<Self, Error> {
        let url = parse_url(&written.url)?;
        let bearer = format!("Bearer {}", written.api_key);
        let key = (!written.api_key.is_empty()).then_some((AUTHORIZATION.as_str(), &bearer));
        let mut headers = HeaderMap::new();
        for (name, value) in
            written.headers.iter().map(|(name, value)| (name.as_str(), value)).chain(key)
        {
            let name = HeaderName::try_from(name)
                .map_err(|_| invalid("`headers` has a name that HTTP cannot carry"))?;
            let mut value = HeaderValue::try_from(expand(value, variables)?)
                .map_err(|_| invalid("key or header has a line break or a control character"))?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        let (origin, has_key) = (url.origin(), headers.contains_key(AUTHORIZATION));
        let redirects = move |attempt: Attempt<'_>| {
            let keeps_body = matches!(attempt.status().as_u16(), 307 | 308);
            let is_near = attempt.url().origin() == origin && attempt.previous().len() <= REDIRECTS;
            if keeps_body && is_near { attempt.follow() } else { attempt.stop() }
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
        let (transport, needs_login) = (written.transport(), written.oauth.is_some());
        let advice = "Check its key on that machine.".into();
        Ok(Self { client, url, transport, has_key, needs_login, tokens: None, advice })
    }

    /// Uses this machine's login for the URL, if there is no key. `entry` is the server's name in the
    /// catalog. Blocks on the disk.
    pub(crate) fn sign_in(
        &mut self,
        entry: Option<&str>,
        secrets: &Secrets,
        refreshes: &Refreshes,
    ) -> Result<(), Error> {
        if self.has_key {
            return Ok(());
        }
        self.advice =
            format!("Run `outrigger mcp login {}` on that machine.", entry.unwrap_or("URL"));
        self.tokens = Tokens::stored(&self.url, secrets, refreshes)?;
        Ok(())
    }

    /// A URL that the server named, if it has the same origin.
    pub(super) fn beside(&self, named: &str) -> Option<Url> {
        self.url.join(named).ok().filter(|url| url.origin() == self.url.origin())
    }

    pub(super) fn request(&self, method: Method, to: Option<&Url>) -> RequestBuilder {
        self.client.request(method, to.unwrap_or(&self.url).clone())
    }

    /// A request is sent again only after a 401, which says that it was not acted on.
    pub(super) async fn send(
        &self,
        request: RequestBuilder,
        caller: &Caller,
    ) -> Result<Response, Failure> {
        let refused = |what| {
            let what = format!("{what}. {}", self.advice);
            Failure::Unauthorized(caller.error(Code::Unauthorized, &what))
        };
        let send = async |request: RequestBuilder| {
            let response = request.send().await.map_err(|error| Failure::of(error, caller))?;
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
                    let what = "has a login that could not be refreshed, so the request did not \
                                run. Try again.";
                    Failure::NotSent(caller.error(Code::Unavailable, what).noting(cause))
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
