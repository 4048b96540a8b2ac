//! How an MCP server is reached.

use std::collections::BTreeMap;

use outrigger_wire::v1::{CommandLine, HttpServer, HttpTransport, OauthClient};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::placeholder::check_no_secret;
use crate::{Problem, stdio};

#[derive(Clone, Debug, PartialEq)]
pub enum Connection {
    Stdio(CommandLine),
    Http(HttpServer),
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "McpConnection")]
pub(crate) struct Written {
    /// `stdio`, `Anonymous`, `key` or `oauth`.
    kind: Option<String>,
    /// A `stdio://`, `http://` or `https://` URI.
    endpoint: Option<String>,
    command: Option<String>,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    cwd: Option<String>,
    /// Sent as a bearer token.
    api_key: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    client_id: Option<String>,
    client_secret: Option<String>,
    #[serde(default)]
    scopes: Vec<String>,
    #[serde(rename = "authenticationMode")]
    _authentication_mode: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum HttpType {
    Streamable,
    Sse,
    Auto,
}

impl Connection {
    pub(crate) fn is_oauth(&self) -> bool {
        matches!(self, Self::Http(HttpServer { oauth: Some(_), .. }))
    }
}

impl Written {
    pub(crate) fn read(mut self, http_type: Option<HttpType>) -> Result<Connection, Problem> {
        let kind = self.kind.as_deref().unwrap_or("anonymous").to_ascii_lowercase();
        if !["stdio", "anonymous", "key", "oauth"].contains(&kind.as_str()) {
            return Err(Problem::invalid(
                "connection.kind",
                "must be `stdio`, `Anonymous`, `key` or `oauth`",
            ));
        }
        let has_parts = self.command.is_some()
            || self.cwd.is_some()
            || !self.args.is_empty()
            || !self.env.is_empty();
        let line = match (self.endpoint.take(), has_parts) {
            (None, true) => CommandLine {
                command: self.command.unwrap_or_default(),
                args: self.args,
                env: self.env,
                cwd: self.cwd.unwrap_or_default(),
            },
            (Some(endpoint), false) => match stdio::parse(&endpoint) {
                Some(line) => line?,
                None => return self.http(endpoint, &kind, http_type),
            },
            _ => {
                return Err(Problem::invalid(
                    "connection",
                    "needs either an `endpoint`, or a `command` with its `args`, `env` and `cwd`",
                ));
            }
        };
        check_command(line).map(Connection::Stdio)
    }

    fn http(self, url: String, kind: &str, how: Option<HttpType>) -> Result<Connection, Problem> {
        check_no_secret(&url, "connection.endpoint")?;
        // With no scheme it may be a parameter's stand-in, which is judged at the launch.
        if url::Url::parse(&url).is_ok_and(|url| !matches!(url.scheme(), "http" | "https")) {
            return Err(Problem::invalid(
                "connection.endpoint",
                "must start with `stdio://`, `http://` or `https://`",
            ));
        }
        if kind == "key" && self.api_key.is_none() {
            return Err(Problem::invalid(
                "connection.apiKey",
                "is missing; write `${SECRET:NAME}`",
            ));
        }
        let transport = match how {
            Some(HttpType::Streamable) => HttpTransport::Streamable,
            Some(HttpType::Sse) => HttpTransport::Sse,
            Some(HttpType::Auto) | None => HttpTransport::Unspecified,
        };
        Ok(Connection::Http(HttpServer {
            url,
            transport: transport.into(),
            headers: self.headers,
            api_key: self.api_key.unwrap_or_default(),
            oauth: (kind == "oauth").then(|| OauthClient {
                client_id: self.client_id.unwrap_or_default(),
                client_secret: self.client_secret.unwrap_or_default(),
                scopes: self.scopes,
            }),
        }))
    }
}

pub(crate) fn check_command(line: CommandLine) -> Result<CommandLine, Problem> {
    if line.command.is_empty() {
        return Err(Problem::invalid("connection", "names no command; add `command`"));
    }
    line.args
        .iter()
        .chain([&line.command, &line.cwd])
        .try_for_each(|text| check_no_secret(text, "connection"))?;
    if line.env.keys().any(|name| name.is_empty() || name.contains('=')) {
        return Err(Problem::invalid(
            "connection.env",
            "has a name that is empty or holds `=`; rename it",
        ));
    }
    Ok(line)
}
