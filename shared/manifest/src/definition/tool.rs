//! A definition's tools.

use std::num::NonZeroU32;
use std::sync::Arc;

use outrigger_wire::limits;
use outrigger_wire::v1::open_start::Server;
use outrigger_wire::v1::{Program, ProviderToolFilter, program};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::Definition;
use crate::connection::{self, HttpType};
use crate::problem::all_within;
use crate::rules::ApprovalMode;
use crate::{Connection, Problem, ProfileRef, ToolRules, document, reference};

/// What is read of a tool whose kind we do not have. Its other members are not ours to judge.
const COMMON: [&str; 4] = ["kind", "name", "executor", "trust-profile"];
/// The shell ends a command itself, after an hour at the most.
const SHELL_TIMEOUT: Option<NonZeroU32> = NonZeroU32::new(3660);
const KINDS: [&str; 13] = [
    "mcp",
    "mcp-server-entity",
    "filesystem",
    "shell",
    "web_request",
    "web",
    "workspace-entity",
    "workspace-gui",
    "current-session",
    "agent-session",
    "agent-definition",
    Tool::COPILOT_TOOLS,
    Tool::ACP_TOOLS,
];

/// One tool of a definition: a component that offers the model one or more functions.
#[derive(Clone, Debug, PartialEq)]
pub struct Tool {
    pub name: String,
    /// How the tool runs, or the reason that the session goes without it.
    pub runs: Result<Runs, Problem>,
    pub executor: Option<String>,
    /// Its own profile. With no profile at all, [`Tool::default_profile`] applies.
    pub trust_profile: Option<ProfileRef>,
    pub default_profile: Option<&'static str>,
    pub rules: ToolRules,
    /// It signs in with OAuth, so it must run on the owner.
    pub needs_browser: bool,
}

/// What a tool is. All but a server run inside a node.
#[derive(Clone, Debug, PartialEq)]
pub enum Runs {
    /// An MCP server, which a relay hosts.
    Server(Server),
    /// `workspace-entity`, the one other kind that can be bound.
    Entities,
    /// `current-session`.
    CurrentSession,
    /// `agent-session`.
    Subagents,
    /// `agent-definition`: a kind of subagent.
    Offer { description: String, agent: Offer },
    /// `workspace-gui`.
    Viewer,
    /// An agent's own tools, which run in its process.
    AgentTools(ProviderToolFilter),
}

/// Where a subagent's definition is.
#[derive(Clone, Debug, PartialEq)]
pub enum Offer {
    Inline {
        written: Value,
        definition: Arc<Definition>,
    },
    /// The name of a manifest in the owner's catalog.
    Named(String),
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Tool")]
pub(crate) struct Written {
    /// A kind that the owner does not have is a warning, and the session runs without the tool.
    #[schemars(extend("examples" = KINDS))]
    kind: String,
    name: Option<String>,
    description: Option<String>,
    /// The name of an executor resource.
    executor: Option<String>,
    #[serde(rename = "trust-profile")]
    _trust_profile: Option<Value>,
    /// Empty: all.
    #[serde(default)]
    allowed_tools: Vec<String>,
    approval_mode: Option<ApprovalMode>,
    /// How long a call may give neither a result nor progress. The default is 300.
    timeout_seconds: Option<NonZeroU32>,
    server_name: Option<String>,
    connection: Option<connection::Written>,
    #[serde(rename = "serverDescription")]
    _server_description: Option<String>,
    #[serde(rename = "type")]
    http_type: Option<HttpType>,
    #[schemars(with = "Option<super::Written>")]
    definition: Option<Value>,
    #[serde(rename = "manifest-reference")]
    manifest_reference: Option<Value>,
    #[serde(rename = "available-tools")]
    available_tools: Option<CopilotTools>,
    #[serde(rename = "excluded-tools")]
    excluded_tools: Option<CopilotTools>,
}

/// Some of Copilot's own tools.
#[derive(Deserialize, JsonSchema)]
struct CopilotTools {
    tools: Vec<String>,
}

impl Tool {
    /// The kind, and always the name, of Copilot's own tools.
    pub const COPILOT_TOOLS: &str = crate::provider::COPILOT_TOOLS;
    /// The kind, and always the name, of an ACP agent's own tools.
    pub const ACP_TOOLS: &str = crate::provider::ACP_TOOLS;

    /// The functions that write the files which they name: ours and ACP agents', then Copilot's.
    pub const FILE_WRITERS: [&str; 6] =
        ["write_file", "edit_file", "move_file", "delete_file", "create", "edit"];

    /// Whether a tool of this name is an agent's own tools.
    pub fn is_agents_own(name: &str) -> bool {
        [Self::COPILOT_TOOLS, Self::ACP_TOOLS].contains(&name)
    }

    /// Reads a tool, and lists its warnings.
    pub(crate) fn read(value: &Value) -> Result<(Self, Vec<Problem>), Problem> {
        let (mut members, _): (Map<String, Value>, _) = document::read(value)?;
        let is_known = Self::is_known(value);
        members.retain(|member, _| is_known || COMMON.contains(&member.as_str()));
        let (written, unknown): (Written, _) = document::read(&members.into())?;
        let mut warnings = document::ignored(unknown);
        let kind = if written.kind == "web" { "web_request" } else { &written.kind };
        let name = written.server_name.or(written.name).filter(|_| !Self::is_agents_own(kind));
        let name = name.unwrap_or_else(|| kind.into());
        if name.trim().is_empty() || name.len() > limits::NAME_BYTES {
            return Err(Problem::invalid("", "needs a name of 1 to 128 bytes"));
        }
        let connection =
            written.connection.map(|connection| connection.read(written.http_type)).transpose()?;
        let program = |kind| Ok(Runs::Server(Server::Program(Program { kind: Some(kind) })));
        let runs = match (kind, connection.clone()) {
            ("filesystem" | "shell" | "web_request", _) => {
                program(program::Kind::Builtin(kind.into()))
            }
            ("mcp", Some(Connection::Stdio(line))) => program(program::Kind::CommandLine(line)),
            ("mcp", Some(Connection::Http(http))) => Ok(Runs::Server(Server::HttpServer(http))),
            ("mcp", None) => {
                return Err(Problem::invalid("connection", "is missing; say what to run"));
            }
            ("mcp-server-entity", _) => program(program::Kind::CatalogEntry(name.clone())),
            ("workspace-entity", _) => Ok(Runs::Entities),
            ("workspace-gui", _) => Ok(Runs::Viewer),
            ("current-session", _) => Ok(Runs::CurrentSession),
            ("agent-session", _) => Ok(Runs::Subagents),
            ("agent-definition", _) => Ok(Runs::Offer {
                description: written.description.unwrap_or_default(),
                agent: Offer::read(written.definition, written.manifest_reference, &mut warnings)?,
            }),
            (Self::COPILOT_TOOLS | Self::ACP_TOOLS, _) => {
                let mut available = written.available_tools.map(|listed| listed.tools);
                if !written.allowed_tools.is_empty() {
                    let available = available.get_or_insert_with(|| written.allowed_tools.clone());
                    available.retain(|name| written.allowed_tools.contains(name));
                }
                Ok(Runs::AgentTools(ProviderToolFilter {
                    only_available: available.is_some(),
                    available: available.unwrap_or_default(),
                    excluded: written.excluded_tools.map_or_else(Vec::new, |listed| listed.tools),
                }))
            }
            _ => Err(Problem::unsupported("kind", &format!("tools of kind `{kind:.64}`"))),
        };
        let is_bound = written.executor.as_ref().is_some_and(|executor| executor != "local");
        if is_bound
            && !matches!(runs, Ok(Runs::Server(_) | Runs::Entities | Runs::AgentTools(_)) | Err(_))
        {
            return Err(Problem::invalid(
                "executor",
                "cannot move a tool that runs in the owner; remove it",
            ));
        }
        if let Err(why) = &runs {
            warnings.push(Problem {
                advice: format!("{}, so the session runs without `{name}`", why.advice),
                ..why.clone()
            });
        }
        let tool = Self {
            name,
            runs,
            executor: written.executor,
            trust_profile: ProfileRef::read(value.get("trust-profile"), "trust-profile")?,
            default_profile: match kind {
                "filesystem" | "shell" => Some("workspace"),
                "web_request" => Some("workspace-online"),
                _ => None,
            },
            rules: ToolRules {
                allowed_tools: written.allowed_tools,
                approval_mode: written
                    .approval_mode
                    .or_else(|| (kind == "shell").then(|| ApprovalMode::only("shell"))),
                timeout_seconds: written
                    .timeout_seconds
                    .or(SHELL_TIMEOUT.filter(|_| kind == "shell")),
            },
            needs_browser: connection.is_some_and(|connection| connection.is_oauth()),
        };
        Ok((tool, warnings))
    }

    pub(crate) fn is_known(written: &Value) -> bool {
        KINDS.iter().any(|kind| written["kind"] == *kind)
    }

    /// Lists a built-in tool's functions. Returns `None` for a tool that lists them only once
    /// launched.
    pub fn builtin_functions(&self) -> Option<&'static [&'static str]> {
        Some(match self.runs.as_ref().ok()? {
            Runs::Entities => &[
                "workspaces_entity_get",
                "workspaces_entity_update",
                "workspaces_entity_generate_guid",
            ],
            Runs::CurrentSession => &["get_current_session"],
            Runs::Subagents => &[
                "agent_session_create",
                "agent_session_list",
                "agent_session_get",
                "agent_session_send",
                "agent_session_wait",
                "agent_session_stop",
            ],
            Runs::Viewer => &["workspace_list", "tab_list", "open_tab", "tab_close"],
            _ if self.is_builtin("shell") => &["shell", "shell_job"],
            _ if self.is_builtin("web_request") => &["web_request"],
            _ if self.is_builtin("filesystem") => &[
                "read_file",
                "list_directory",
                "glob",
                "search",
                "write_file",
                "edit_file",
                "move_file",
                "delete_file",
            ],
            _ => return None,
        })
    }

    pub(crate) fn check_rules(&self) -> Result<(), Problem> {
        self.rules.check_mode()?;
        self.builtin_functions().map_or(Ok(()), |functions| self.rules.check_names(functions))
    }

    /// The definition of the subagent that it offers, if that is written in it.
    pub(crate) fn inline_agent(&self) -> Option<&Definition> {
        match &self.runs {
            Ok(Runs::Offer { agent: Offer::Inline { definition, .. }, .. }) => Some(definition),
            _ => None,
        }
    }

    /// Returns whether it names a profile, or its catalog entry may. `--reach` does not apply to it
    /// then.
    pub fn has_own_profile(&self) -> bool {
        self.trust_profile.is_some() || self.is_catalog_entry()
    }

    pub fn is_builtin(&self, kind: &str) -> bool {
        let Ok(Runs::Server(Server::Program(program))) = &self.runs else { return false };
        matches!(&program.kind, Some(program::Kind::Builtin(own)) if own == kind)
    }

    /// Whether it is the built-in shell, or an agent's own tools.
    pub fn has_shell(&self) -> bool {
        self.is_builtin("shell") || matches!(self.runs, Ok(Runs::AgentTools(_)))
    }

    /// Returns whether it is known to need the files of the working directory.
    pub fn works_in_folder(&self) -> bool {
        let is_relative = |arg: &String| arg == "." || arg.starts_with("./") || arg.ends_with("=.");
        match &self.runs {
            Ok(Runs::AgentTools(_)) => true,
            Ok(Runs::Server(Server::Program(Program {
                kind: Some(program::Kind::CommandLine(line)),
            }))) => line.args.iter().chain([&line.command]).any(is_relative),
            _ => self.is_builtin("filesystem") || self.is_builtin("shell"),
        }
    }

    pub fn is_catalog_entry(&self) -> bool {
        let Ok(Runs::Server(Server::Program(program))) = &self.runs else { return false };
        matches!(program.kind, Some(program::Kind::CatalogEntry(_)))
    }

    pub fn oauth_must_be_local() -> Problem {
        Problem::invalid(
            "executor",
            "must be local, since OAuth needs the user's browser; unbind the tool, or use a key",
        )
    }
}

impl Offer {
    fn read(
        definition: Option<Value>,
        named: Option<Value>,
        warnings: &mut Vec<Problem>,
    ) -> Result<Self, Problem> {
        match (definition, named.as_ref().and_then(reference)) {
            (Some(written), None) => {
                let mut definition =
                    Definition::read(&written).map_err(|p| p.within("definition"))?;
                warnings.extend(all_within(std::mem::take(&mut definition.warnings), "definition"));
                Ok(Self::Inline { written, definition: Arc::new(definition) })
            }
            (None, Some(name)) => Ok(Self::Named(name)),
            _ => Err(Problem::invalid("", "needs either a `definition` or a `manifest-reference`")),
        }
    }
}
