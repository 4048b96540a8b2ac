//! The `web_request` tool. It dials only addresses that it has checked, at each redirect too.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use outrigger_trust::{AddressClass, HostPattern, Trust};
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

type Failure = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Web(pub(crate) Reach);

/// The addresses beyond the public ones that a profile names.
#[derive(Clone)]
pub(crate) struct Reach {
    is_private_allowed: bool,
    hosts: Vec<HostPattern>,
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

impl Reach {
    pub(crate) fn arguments(trust: &Trust) -> Vec<String> {
        let hosts = trust.allowed_hosts().into_iter().flatten().filter(|host| host.is_literal());
        hosts
            .map(ToString::to_string)
            .chain(trust.names_private_network().then(|| PRIVATE.into()))
            .collect()
    }

    pub(crate) fn read(arguments: &[String]) -> io::Result<Self> {
        let (flags, hosts): (Vec<_>, Vec<_>) =
            arguments.iter().partition(|argument| *argument == PRIVATE);
        let hosts = hosts
            .iter()
            .map(|host| host.parse().map_err(io::Error::other))
            .collect::<io::Result<_>>()?;
        Ok(Self { is_private_allowed: !flags.is_empty(), hosts })
    }

    fn allows(&self, host: &str, address: SocketAddr) -> bool {
        match AddressClass::of(address.ip()) {
            AddressClass::Public => true,
            AddressClass::Private => {
                self.is_private_allowed
                    || self.hosts.iter().any(|named| named.matches(host, address.port()))
            }
            AddressClass::Never => false,
        }
    }

    /// A client that can dial only the addresses which the URL's host has now.
    async fn client(&self, url: &Url) -> Result<reqwest::Client, Failure> {
        let (host, port) = url
            .host_str()
            .zip(url.port_or_known_default())
            .filter(|_| matches!(url.scheme(), "http" | "https"))
            .ok_or("only `http` and `https` URLs can be fetched")?;
        let addresses: Vec<_> = match host.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) => vec![(address, port).into()],
            Err(_) => tokio::net::lookup_host((host, port)).await?.collect(),
        };
        if !addresses.iter().all(|address| self.allows(host, *address)) {
            return Err(format!(
                "{host} is not a public address, and the trust profile does not name it"
            )
            .into());
        }
        let builder =
            reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        Ok(builder.user_agent("outrigger").resolve_to_addrs(host, &addresses).build()?)
    }

    async fn fetch(&self, request: Request) -> Result<Result<String, String>, Failure> {
        let Request { url, method, mut headers, mut body } = request;
        let (mut url, mut method): (Url, Method) =
            (url.parse()?, method.as_deref().unwrap_or("GET").to_uppercase().parse()?);
        for _ in 0..=MAX_REDIRECTS {
            let mut request = self.client(&url).await?.request(method.clone(), url.clone());
            request =
                headers.iter().fold(request, |request, (name, value)| request.header(name, value));
            let response =
                body.iter().cloned().fold(request, reqwest::RequestBuilder::body).send().await?;
            let Some(location) =
                response.headers().get(LOCATION).filter(|_| response.status().is_redirection())
            else {
                return show(response).await;
            };
            let next = url.join(str::from_utf8(location.as_bytes())?)?;
            if next.origin() != url.origin() {
                headers.clear();
            }
            if ![StatusCode::TEMPORARY_REDIRECT, StatusCode::PERMANENT_REDIRECT]
                .contains(&response.status())
                && method != Method::HEAD
            {
                (method, body) = (Method::GET, None);
            }
            url = next;
        }
        Err("it redirects more than 5 times".into())
    }
}

async fn show(mut response: Response) -> Result<Result<String, String>, Failure> {
    let kind = response
        .headers()
        .get(CONTENT_TYPE)
        .and_then(|kind| kind.to_str().ok())
        .unwrap_or("no content type");
    let (status, mut bytes) = (response.status(), Vec::new());
    let mut text = format!("{status}, {kind}, from {}\n\n", response.url());
    while bytes.len() <= RESULT_BYTES
        && let Some(chunk) = response.chunk().await?
    {
        bytes.extend(chunk);
    }
    text += &match bytes.contains(&0) {
        true => "[The body is not text.]".into(),
        false => String::from_utf8_lossy(&bytes[..bytes.len().min(RESULT_BYTES)]),
    };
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

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_redirect_to_an_address_that_is_not_named_is_not_dialled() {
        let named = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let other = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        other.set_nonblocking(true).unwrap();
        let address = named.local_addr().unwrap().to_string();
        let redirect = async {
            let mut socket = named.accept().await.unwrap().0;
            assert!(socket.read(&mut [0; 4096]).await.unwrap() > 0);
            let answer = format!(
                "HTTP/1.1 302 Found\r\nlocation: http://{}/\r\ncontent-length: 0\r\n\r\n",
                other.local_addr().unwrap()
            );
            socket.write_all(answer.as_bytes()).await.unwrap();
        };
        let request =
            serde_json::from_value(serde_json::json!({"url": format!("http://{address}/")}))
                .unwrap();
        let reach = Reach::read(&[address]).unwrap();
        let (fetched, ()) = tokio::join!(reach.fetch(request), redirect);
        assert!(fetched.unwrap_err().to_string().contains("not a public address"));
        assert_eq!(other.accept().unwrap_err().kind(), io::ErrorKind::WouldBlock);
    }
}
