//! One server as another client writes it.

use std::collections::BTreeMap;

use outrigger_manifest::{Problem, document};
use serde::Deserialize;
use serde_json::{Map, Value};

/// How a client spells a command.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Layout {
    /// It uses `command`, `args` and `env`.
    Common,
    /// It has one list in `command`, and uses `environment`.
    Opencode,
    /// It uses the common layout, or makes `command` an object with `path`, `args` and `env`.
    Zed,
}

/// A server's settings. The aliases cover the member names of every supported client.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct ForeignServer {
    #[serde(rename = "type")]
    pub(crate) transport: String,
    pub(crate) command: Option<String>,
    pub(crate) args: Vec<Value>,
    #[serde(alias = "environment")]
    pub(crate) env: BTreeMap<String, Value>,
    pub(crate) env_vars: Vec<String>,
    #[serde(rename = "envFile")]
    pub(crate) env_file: Option<String>,
    pub(crate) cwd: Option<String>,
    #[serde(alias = "serverUrl", alias = "httpUrl")]
    pub(crate) url: Option<String>,
    #[serde(alias = "http_headers")]
    pub(crate) headers: BTreeMap<String, Value>,
    pub(crate) env_http_headers: BTreeMap<String, String>,
    pub(crate) bearer_token: Option<String>,
    pub(crate) bearer_token_env_var: Option<String>,
    #[serde(alias = "auth")]
    pub(crate) oauth: Option<Oauth>,
    pub(crate) scopes: Vec<String>,
    #[serde(alias = "enabled_tools", alias = "includeTools")]
    pub(crate) tools: Option<Vec<String>>,
    #[serde(alias = "disabledTools", alias = "excludeTools")]
    pub(crate) disabled_tools: Vec<String>,
    pub(crate) disabled: bool,
    pub(crate) enabled: Option<bool>,
    /// The members that mean nothing here.
    #[serde(skip)]
    pub(crate) unknown_members: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Oauth {
    #[serde(alias = "CLIENT_ID", alias = "client_id")]
    pub(crate) client_id: Option<String>,
    #[serde(alias = "CLIENT_SECRET", alias = "client_secret")]
    pub(crate) client_secret: Option<String>,
    pub(crate) scopes: Vec<String>,
    /// More scopes, separated by spaces.
    pub(crate) scope: String,
    pub(crate) enabled: Option<bool>,
}

impl ForeignServer {
    pub(crate) fn read(written: &Value, layout: Layout) -> Result<Self, Problem> {
        let (mut members, _): (Map<String, Value>, _) = document::read(written)?;
        members.retain(|name, value| !(value.is_null() || (name == "oauth" && value.is_boolean())));
        match (layout, members.get("command").cloned()) {
            (Layout::Opencode, Some(Value::Array(mut words))) if !words.is_empty() => {
                members
                    .extend([("command".into(), words.remove(0)), ("args".into(), words.into())]);
            }
            (Layout::Zed, Some(Value::Object(command))) => {
                let given = command.into_iter().filter(|(_, value)| !value.is_null());
                members.extend(given.map(|(name, value)| {
                    (if name == "path" { "command".into() } else { name }, value)
                }));
            }
            _ => {}
        }
        document::read(&members.into())
            .map(|(foreign, unknown_members)| Self { unknown_members, ..foreign })
    }

    /// Lists the members that do not apply: those for HTTP in a program's entry, and the reverse.
    pub(crate) fn misplaced(&self) -> Vec<&'static str> {
        let has_token = self.bearer_token.is_some() || self.bearer_token_env_var.is_some();
        let members = match self.command {
            Some(_) => [
                ("url", self.url.is_some()),
                ("headers", !self.headers.is_empty() || !self.env_http_headers.is_empty()),
                ("bearer_token", has_token),
                ("oauth", self.oauth.is_some()),
            ],
            None => [
                ("args", !self.args.is_empty()),
                ("env", !self.env.is_empty() || !self.env_vars.is_empty()),
                ("envFile", self.env_file.is_some()),
                ("cwd", self.cwd.is_some()),
            ],
        };
        members.into_iter().filter_map(|(name, is_there)| is_there.then_some(name)).collect()
    }
}
