//! The `web_request` tool. It dials only addresses that it has checked, at each redirect too.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use outrigger_trust::{AddressClass, Trust};
use reqwest::header::{CONTENT_TYPE, LOCATION};
use reqwest::{Method, Response, StatusCode};
use rmcp::handler::server::wrapper::Parameters;
use rmcp::service::RequestContext;
use rmcp::{RoleServer, tool, tool_router};
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use crate::RESULT_BYTES;

const MAX_REDIRECTS: usize = 5;
const TIMEOUT: Duration = Duration::from_secs(60);
const PRIVATE: &str = "--private";

type BoxError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Web(pub(crate) Egress);

/// How the tool reaches the network.
#[derive(Clone)]
pub(crate) enum Egress {
    /// It uses the executor's proxy, which checks each address.
    Proxy(String),
    Direct {
        is_private_allowed: bool,
    },
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Request {
    /// With `http://` or `https://`.
    url: String,
    /// The default is `GET`.
    method: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    body: Option<String>,
}

impl Egress {
    pub(crate) fn arguments(trust: &Trust) -> Vec<String> {
        if trust.names_private_network() { vec![PRIVATE.into()] } else { Vec::new() }
    }

    pub(crate) fn read(arguments: &[String]) -> Self {
        let direct = Self::Direct { is_private_allowed: arguments == [PRIVATE] };
        std::env::var(outrigger_sandbox::PROXY_VARIABLE).map_or(direct, Self::Proxy)
    }

    /// Builds a client that can dial only the addresses which the URL's host has now.
    async fn client(&self, url: &Url) -> Result<reqwest::Client, BoxError> {
        let (host, port) = url
            .host_str()
            .zip(url.port_or_known_default())
            .filter(|_| matches!(url.scheme(), "http" | "https"))
            .ok_or("only `http` and `https` URLs can be fetched")?;
        let builder = reqwest::Client::builder().user_agent("outrigger").no_proxy();
        let builder = builder.redirect(reqwest::redirect::Policy::none());
        let is_private_allowed = match self {
            Self::Proxy(proxy) => return Ok(builder.proxy(reqwest::Proxy::all(proxy)?).build()?),
            Self::Direct { is_private_allowed } => *is_private_allowed,
        };
        let addresses: Vec<_> =
            tokio::net::lookup_host((host.trim_matches(['[', ']']), port)).await?.collect();
        let allows = |address: &SocketAddr| match AddressClass::of(address.ip()) {
            AddressClass::Public => true,
            AddressClass::Private => is_private_allowed,
            AddressClass::Never => false,
        };
        if !addresses.iter().all(allows) {
            return Err(format!(
                "{host} is not a public address, and the trust profile does not name it"
            )
            .into());
        }
        Ok(builder.resolve_to_addrs(host, &addresses).build()?)
    }

    async fn fetch(&self, request: Request) -> Result<Result<String, String>, BoxError> {
        let Request { url, method, mut headers, mut body } = request;
        let mut url: Url = url.parse()?;
        let mut method: Method = method.as_deref().unwrap_or("GET").to_uppercase().parse()?;
        for _ in 0..=MAX_REDIRECTS {
            let mut request = self.client(&url).await?.request(method.clone(), url.clone());
            for (name, value) in &headers {
                request = request.header(name, value);
            }
            if let Some(body) = &body {
                request = request.body(body.clone());
            }
            let response = request.send().await?;
            let Some(location) =
                response.headers().get(LOCATION).filter(|_| response.status().is_redirection())
            else {
                return format_response(response).await;
            };
            let next = url.join(str::from_utf8(location.as_bytes())?)?;
            if next.origin() != url.origin() {
                headers.clear();
            }
            if ![StatusCode::TEMPORARY_REDIRECT, StatusCode::PERMANENT_REDIRECT]
                .contains(&response.status())
                && method != Method::HEAD
            {
                method = Method::GET;
                body = None;
            }
            url = next;
        }
        Err("it redirects more than 5 times".into())
    }
}

async fn format_response(mut response: Response) -> Result<Result<String, String>, BoxError> {
    let kind = response
        .headers()
        .get(CONTENT_TYPE)
        .and_then(|kind| kind.to_str().ok())
        .unwrap_or("no content type");
    let status = response.status();
    let mut bytes = Vec::new();
    let mut text = format!("{status}, {kind}, from {}\n\n", response.url());
    while bytes.len() <= RESULT_BYTES
        && let Some(chunk) = response.chunk().await?
    {
        bytes.extend(chunk);
    }
    if bytes.contains(&0) {
        text += "[The body is not text.]";
    } else {
        text += &String::from_utf8_lossy(&bytes[..bytes.len().min(RESULT_BYTES)]);
    }
    if bytes.len() > RESULT_BYTES {
        text += "\n[The rest is left out.]";
    }
    Ok(if status.is_success() { Ok(text) } else { Err(text) })
}

#[tool_router(server_handler)]
impl Web {
    #[tool(
        description = "Makes an HTTP request, follows redirects, and gives the status and the first 256 KiB of the body."
    )]
    async fn web_request(
        &self,
        Parameters(request): Parameters<Request>,
        context: RequestContext<RoleServer>,
    ) -> Result<String, String> {
        let fetched = context
            .ct
            .run_until_cancelled(tokio::time::timeout(TIMEOUT, self.0.fetch(request)))
            .await;
        let fetched = fetched
            .ok_or("The request was cancelled.")?
            .map_err(|_| "The request took over 60 s.")?;
        fetched.unwrap_or_else(|error| {
            Err(format!("The request failed: {}.", outrigger_wire::chain(&*error)))
        })
    }
}
