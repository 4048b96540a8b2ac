//! Another client's configuration: the servers in it, and the same file with ours in their place.

use std::collections::BTreeMap;
use std::fmt;

use outrigger_manifest::{Problem, document};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use toml_edit::DocumentMut;

/// Where Claude, Cursor and Copilot; VS Code; its older settings; and Codex keep their servers.
const ROOTS: [&str; 4] = ["/mcpServers", "/servers", "/mcp/servers", "/mcp_servers"];
/// What says how a server is reached. The other members are the client's own, and stay.
const REACH: [&str; 15] = [
    "command",
    "args",
    "env",
    "env_vars",
    "envFile",
    "cwd",
    "url",
    "serverUrl",
    "httpUrl",
    "headers",
    "http_headers",
    "env_http_headers",
    "bearer_token_env_var",
    "oauth",
    "auth",
];

/// One server, under the member names of all of those clients.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Foreign {
    #[serde(rename = "type")]
    pub(super) transport: String,
    pub(super) command: Option<String>,
    pub(super) args: Vec<Value>,
    pub(super) env: BTreeMap<String, Value>,
    pub(super) env_vars: Vec<String>,
    #[serde(rename = "envFile")]
    pub(super) env_file: Option<String>,
    pub(super) cwd: Option<String>,
    #[serde(alias = "serverUrl", alias = "httpUrl")]
    pub(super) url: Option<String>,
    #[serde(alias = "http_headers")]
    pub(super) headers: BTreeMap<String, Value>,
    pub(super) env_http_headers: BTreeMap<String, String>,
    pub(super) bearer_token_env_var: Option<String>,
    #[serde(alias = "auth")]
    pub(super) oauth: Option<Oauth>,
    #[serde(alias = "enabled_tools")]
    pub(super) tools: Option<Vec<String>>,
    #[serde(alias = "disabledTools")]
    pub(super) disabled_tools: Vec<String>,
    pub(super) disabled: bool,
    pub(super) enabled: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Oauth {
    #[serde(alias = "CLIENT_ID")]
    pub(super) client_id: Option<String>,
    #[serde(alias = "CLIENT_SECRET")]
    pub(super) client_secret: Option<String>,
}

pub(super) struct ClientFile {
    value: Value,
    root: &'static str,
    /// It keeps the comments and the layout.
    toml: Option<DocumentMut>,
}

impl ClientFile {
    pub(super) fn parse(text: &str) -> Result<Self, Problem> {
        let (value, toml) = if document::is_json(text) {
            (document::parse(text)?, None)
        } else {
            let invalid = |cause: String| {
                Problem::invalid("", "is neither JSON nor valid TOML").detailed(cause)
            };
            let toml: DocumentMut =
                text.parse().map_err(|it: toml_edit::TomlError| invalid(it.message().into()))?;
            (
                toml_edit::de::from_document(toml.clone())
                    .map_err(|it| invalid(it.message().into()))?,
                Some(toml),
            )
        };
        let roots = if toml.is_some() { &ROOTS[3..] } else { &ROOTS };
        let has_servers = |root: &&&str| {
            value.pointer(root).and_then(Value::as_object).is_some_and(|it| !it.is_empty())
        };
        let none = || {
            Problem::invalid("", "has no servers under `mcpServers`, `servers` or `mcp_servers`")
        };
        Ok(Self { root: roots.iter().find(has_servers).ok_or_else(none)?, value, toml })
    }

    pub(super) fn warnings(&self) -> impl Iterator<Item = String> {
        let projects = self.value["projects"].as_object().into_iter().flatten();
        let with_servers = projects
            .filter(|(_, it)| it["mcpServers"].as_object().is_some_and(|it| !it.is_empty()));
        with_servers
            .map(|(folder, _)| format!("the servers of the project {folder} are left as they are."))
    }

    pub(super) fn servers(&self) -> Vec<(String, Result<Foreign, Problem>)> {
        let read = |written: &Value| {
            let (mut members, _): (Map<String, Value>, _) = document::read(written)?;
            members.retain(|_, value| !value.is_null());
            document::read(&members.into()).map(|(foreign, _)| foreign)
        };
        let all = self.value.pointer(self.root).and_then(Value::as_object).into_iter().flatten();
        all.map(|(name, written)| (name.clone(), read(written))).collect()
    }

    pub(super) fn replace(
        &mut self,
        name: &str,
        command: &str,
        args: Vec<String>,
        env: Option<(&str, String)>,
    ) {
        if let Some(toml) = &mut self.toml {
            let Some(table) = toml["mcp_servers"][name].as_table_like_mut() else { return };
            REACH.iter().for_each(|member| drop(table.remove(member)));
            table.insert("command", toml_edit::value(command));
            table.insert("args", toml_edit::value(toml_edit::Array::from_iter(args)));
            env.map(|it| {
                table.insert("env", toml_edit::value(toml_edit::InlineTable::from_iter([it])))
            });
        } else if let Some(Value::Object(members)) =
            self.value.pointer_mut(self.root).map(|all| &mut all[name])
        {
            members.retain(|member, _| !REACH.contains(&member.as_str()));
            members
                .get_mut("type")
                .filter(|it| *it != "local")
                .into_iter()
                .for_each(|it| *it = "stdio".into());
            members.extend([("command".into(), command.into()), ("args".into(), args.into())]);
            members.extend(env.map(|(variable, value)| ("env".into(), json!({variable: value}))));
        }
    }
}

impl fmt::Display for ClientFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.toml {
            Some(toml) => toml.fmt(f),
            None => writeln!(f, "{:#}", self.value),
        }
    }
}
