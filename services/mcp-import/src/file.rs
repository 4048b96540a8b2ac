//! Another client's configuration: the servers in it, and the same file with ours in their place.

use std::fmt;

use jsonc_parser::cst::{CstInputValue, CstRootNode};
use outrigger_manifest::{Problem, document};
use serde_json::Value;
use toml_edit::DocumentMut;

use crate::foreign::{ForeignServer, Layout};

/// Where servers are kept by Claude, Cursor, Gemini and Copilot; VS Code; its settings and
/// opencode 2; opencode 1; and Zed.
const JSON_ROOTS: [&str; 5] =
    ["/mcpServers", "/servers", "/mcp/servers", "/mcp", "/context_servers"];
/// Where Codex keeps its servers.
const TOML_ROOT: &str = "/mcp_servers";
const BYTE_ORDER_MARK: &str = "\u{feff}";
/// These members say how a server is reached, and are replaced. The others are the client's own,
/// and stay.
pub(crate) const CONNECTION_MEMBERS: [&str; 18] = [
    "command",
    "args",
    "env",
    "environment",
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
    "bearer_token",
    "scopes",
    "oauth",
    "auth",
];

pub struct ClientFile {
    /// The content before any replacement.
    value: Value,
    root: &'static str,
    syntax: Syntax,
    has_byte_order_mark: bool,
    has_crlf: bool,
}

/// An editable syntax tree, which keeps the comments and the layout.
enum Syntax {
    Json(CstRootNode),
    Toml(DocumentMut),
}

/// How a client starts a server that has been imported.
pub(crate) struct ConnectCommand {
    pub(crate) program: String,
    pub(crate) args: Vec<String>,
    pub(crate) variable: Option<(&'static str, String)>,
}

impl ClientFile {
    pub fn parse(text: &str) -> Result<Self, Problem> {
        let has_byte_order_mark = text.starts_with(BYTE_ORDER_MARK);
        let has_crlf = text.contains("\r\n");
        let text = text.trim_start_matches(BYTE_ORDER_MARK);
        let invalid =
            |cause: &str| Problem::invalid("", "is neither JSON nor valid TOML").detailed(cause);
        let (value, syntax, roots) = if document::is_json(text) {
            let value = document::parse(text)?;
            let tree = CstRootNode::parse(text, &Default::default());
            (
                value,
                Syntax::Json(tree.map_err(|error| invalid(&error.to_string()))?),
                &JSON_ROOTS[..],
            )
        } else {
            let toml = text.parse::<DocumentMut>().map_err(|error| invalid(error.message()))?;
            let value = toml_edit::de::from_document(toml.clone());
            (value.map_err(|error| invalid(error.message()))?, Syntax::Toml(toml), &[TOML_ROOT][..])
        };
        let has_servers = |root: &&&str| {
            let all = value.pointer(root).and_then(Value::as_object);
            // `mcp` also holds other clients' settings.
            all.is_some_and(|all| {
                all.values().any(|server| **root != "/mcp" || server["type"].is_string())
            })
        };
        let none = "has no servers under `mcpServers`, `servers`, `mcp`, `context_servers` or `mcp_servers`";
        let root = roots.iter().find(has_servers).ok_or_else(|| Problem::invalid("", none))?;
        Ok(Self { value, root, syntax, has_byte_order_mark, has_crlf })
    }

    fn layout(&self, server: &Value) -> Layout {
        match self.root {
            "/mcp" => Layout::Opencode,
            "/mcp/servers" if server["type"] == "local" || server["type"] == "remote" => {
                Layout::Opencode
            }
            "/context_servers" => Layout::Zed,
            _ => Layout::Common,
        }
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let projects = self.value["projects"].as_object().into_iter().flatten();
        let with_servers = projects.filter(|(_, project)| {
            project["mcpServers"].as_object().is_some_and(|servers| !servers.is_empty())
        });
        with_servers
            .map(|(folder, _)| format!("the servers of the project {folder} are left as they are."))
    }

    pub fn server_names(&self) -> Vec<String> {
        let servers = self.value.pointer(self.root).and_then(Value::as_object);
        servers.into_iter().flat_map(|servers| servers.keys().cloned()).collect()
    }

    pub(crate) fn server(&self, name: &str) -> Result<ForeignServer, Problem> {
        let written = self.value.pointer(self.root).map_or(&Value::Null, |all| &all[name]);
        ForeignServer::read(written, self.layout(written))
    }

    pub(crate) fn replace(
        &mut self,
        name: &str,
        ConnectCommand { program, args, variable }: ConnectCommand,
    ) {
        let old = self.value.pointer(self.root).map_or(&Value::Null, |all| &all[name]);
        let layout = self.layout(old);
        match &mut self.syntax {
            Syntax::Toml(toml) => {
                let Some(table) = toml["mcp_servers"][name].as_table_like_mut() else { return };
                for member in CONNECTION_MEMBERS {
                    table.remove(member);
                }
                table.insert("command", toml_edit::value(program));
                table.insert("args", toml_edit::value(toml_edit::Array::from_iter(args)));
                if let Some(variable) = variable {
                    table.insert(
                        "env",
                        toml_edit::value(toml_edit::InlineTable::from_iter([variable])),
                    );
                }
            }
            Syntax::Json(tree) => {
                let mut path = self.root.split('/').skip(1).chain([name]);
                let server = tree
                    .object_value()
                    .and_then(|top| path.try_fold(top, |object, name| object.object_value(name)));
                let Some(server) = server else { return };
                let env = variable
                    .map(|(name, value)| CstInputValue::Object(vec![(name.into(), value.into())]));
                let kind = if layout == Layout::Opencode || old["type"] == "local" {
                    "local"
                } else {
                    "stdio"
                };
                let mut new = vec![("type", old.get("type").map(|_| kind.into()))];
                new.extend(match layout {
                    Layout::Opencode => vec![
                        ("command", Some([vec![program], args].concat().into())),
                        ("environment", env),
                    ],
                    _ => vec![
                        ("command", Some(program.into())),
                        ("args", Some(args.into())),
                        ("env", env),
                    ],
                });
                new.retain(|(_, value)| value.is_some());
                let stale = CONNECTION_MEMBERS
                    .iter()
                    .filter(|name| new.iter().all(|member| member.0 != **name));
                for member in stale.filter_map(|name| server.get(name)) {
                    member.remove();
                }
                for (name, value) in
                    new.into_iter().filter_map(|(name, value)| Some((name, value?)))
                {
                    match server.get(name) {
                        Some(member) => member.set_value(value),
                        None => drop(server.append(name, value)),
                    }
                }
            }
        }
    }

    /// Renders the file so that any program can parse it, which for JSON means without comments.
    pub fn plain(&self) -> String {
        match &self.syntax {
            Syntax::Json(tree) => format!("{:#}\n", tree.to_serde_value().unwrap_or_default()),
            Syntax::Toml(toml) => toml.to_string(),
        }
    }
}

/// Renders the file as the user wrote it, except for the replaced servers.
impl fmt::Display for ClientFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.has_byte_order_mark { BYTE_ORDER_MARK } else { "" })?;
        match &self.syntax {
            Syntax::Json(tree) => tree.fmt(f),
            Syntax::Toml(toml) if self.has_crlf => {
                f.write_str(&toml.to_string().replace("\r\n", "\n").replace('\n', "\r\n"))
            }
            Syntax::Toml(toml) => toml.fmt(f),
        }
    }
}
