//! A definition's tools.

use std::collections::BTreeMap;

use outrigger_wire::limits;
use outrigger_wire::v1::{CommandLine, Program, program};
use serde::Deserialize;
use serde_json::Value;

use crate::entity::trust_profile;
use crate::problem::join;
use crate::{Definition, Problem, document, reference, stdio};

/// One tool of a definition: a component that offers the model one or more functions.
#[derive(Clone, Debug)]
pub struct Tool {
    pub name: String,
    /// Or why the session goes without this tool.
    pub runs: Result<Runs, Problem>,
    pub executor: Option<String>,
    /// Its own profile. With no profile at all, [`Tool::default_profile`] applies.
    pub trust_profile: Option<String>,
    pub default_profile: Option<&'static str>,
    allowed_tools: Vec<String>,
    approval: Option<ApprovalMode>,
}

/// What a tool is. All but a program run in the owner.
#[derive(Clone, Debug, PartialEq)]
pub enum Runs {
    /// A stdio MCP server.
    Program(Program),
    /// `agent-session`.
    Subagents,
    /// `agent-definition`: a kind of subagent.
    Offer { description: String, agent: Offer },
    /// `workspace-gui`.
    Viewer,
}

/// Where a subagent's definition is.
#[derive(Clone, Debug, PartialEq)]
pub enum Offer {
    Inline(Value),
    /// In the owner's catalog.
    Named(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Written {
    kind: String,
    name: Option<String>,
    server_name: Option<String>,
    connection: Option<Connection>,
    #[serde(default)]
    allowed_tools: Vec<String>,
    approval_mode: Option<ApprovalMode>,
    executor: Option<String>,
    #[serde(rename = "trust-profile")]
    trust_profile: Option<Value>,
    description: Option<String>,
    definition: Option<Value>,
    #[serde(rename = "manifest-reference")]
    manifest_reference: Option<Value>,
    #[serde(rename = "serverDescription")]
    _server_description: Option<Value>,
    #[serde(rename = "type")]
    _http_type: Option<Value>,
}

#[derive(Deserialize)]
struct Connection {
    kind: Option<String>,
    endpoint: Option<String>,
    command: Option<String>,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    cwd: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ApprovalMode {
    kind: ApprovalKind,
    #[serde(default)]
    always_require_approval_tools: Vec<String>,
    #[serde(default)]
    never_require_approval_tools: Vec<String>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum ApprovalKind {
    Always,
    Never,
    Specify,
}

impl Tool {
    /// Reads a tool, and lists its unknown members.
    pub(crate) fn read(value: &Value) -> Result<(Self, Vec<String>), Problem> {
        let (written, mut unknown): (Written, _) = document::read(value)?;
        let program = |kind| Runs::Program(Program { kind: Some(kind) });
        let runs = match written.kind.as_str() {
            "filesystem" => Ok(program(program::Kind::Builtin(written.kind.clone()))),
            "mcp" => {
                let missing = || Problem::invalid("connection", "is missing; say what to run");
                let line = written.connection.ok_or_else(missing)?.command_line()?;
                let http = || Problem::unsupported("", "MCP servers over HTTP");
                line.map(program::Kind::CommandLine).map(program).ok_or_else(http)
            }
            "agent-session" => Ok(Runs::Subagents),
            "agent-definition" => Ok(Runs::Offer {
                description: written.description.unwrap_or_default(),
                agent: Offer::read(written.definition, written.manifest_reference, &mut unknown)?,
            }),
            "workspace-gui" => Ok(Runs::Viewer),
            other => Err(Problem::unsupported("", &format!("tools of kind `{other}`"))),
        };
        let is_bound = written.executor.as_ref().is_some_and(|executor| executor != "local");
        if is_bound && !matches!(runs, Ok(Runs::Program(_)) | Err(_)) {
            return Err(Problem::invalid(
                "executor",
                "cannot move a tool that runs in the owner; remove it",
            ));
        }
        let default_profile = (written.kind == "filesystem").then_some("workspace");
        let name = written.server_name.or(written.name).unwrap_or(written.kind);
        if name.trim().is_empty() || name.len() > limits::NAME_BYTES {
            return Err(Problem::invalid("", "needs a name of 1 to 128 bytes"));
        }
        // The other members of a tool that we cannot run are not ours to judge.
        let unknown = if runs.is_ok() { unknown } else { Vec::new() };
        let tool = Self {
            name,
            runs,
            executor: written.executor,
            trust_profile: trust_profile(written.trust_profile.as_ref(), "trust-profile")?,
            default_profile,
            allowed_tools: written.allowed_tools,
            approval: written.approval_mode,
        };
        Ok((tool, unknown))
    }

    /// Whether `allowedTools` lets the model see this function.
    pub fn offers(&self, function: &str) -> bool {
        self.allowed_tools.is_empty() || self.allowed_tools.iter().any(|name| name == function)
    }

    /// Whether a call of this function must be approved first.
    pub fn needs_approval(&self, function: &str) -> bool {
        let Some(mode) = &self.approval else { return false };
        let lists = |names: &[String]| names.iter().any(|name| name == function);
        let (always, never) =
            (&mode.always_require_approval_tools, &mode.never_require_approval_tools);
        match mode.kind {
            ApprovalKind::Always => true,
            ApprovalKind::Never => false,
            // A list of exemptions alone makes sense only if the rest need approval.
            ApprovalKind::Specify => lists(always) || (always.is_empty() && !lists(never)),
        }
    }
}

impl Offer {
    fn read(
        definition: Option<Value>,
        named: Option<Value>,
        unknown: &mut Vec<String>,
    ) -> Result<Self, Problem> {
        match (definition, named.as_ref().and_then(reference)) {
            (Some(written), None) => {
                let definition = Definition::read(&written).map_err(|p| p.within("definition"))?;
                unknown.extend(definition.unknown.iter().map(|member| join("definition", member)));
                Ok(Self::Inline(written))
            }
            (None, Some(name)) => Ok(Self::Named(name)),
            _ => Err(Problem::invalid("", "needs either a `definition` or a `manifest-reference`")),
        }
    }
}

impl Connection {
    /// `None` for a server that is not started by a command.
    fn command_line(self) -> Result<Option<CommandLine>, Problem> {
        let line = match (self.kind.as_deref(), self.endpoint) {
            (Some("stdio"), _) => CommandLine {
                command: self.command.unwrap_or_default(),
                args: self.args,
                env: self.env,
                cwd: self.cwd.unwrap_or_default(),
            },
            (_, Some(endpoint)) => match stdio::parse(&endpoint) {
                Some(line) => line?,
                None => return Ok(None),
            },
            (_, None) => {
                let mend = "needs an `endpoint`, or `kind: stdio` and a `command`";
                return Err(Problem::invalid("connection", mend));
            }
        };
        if line.command.is_empty() {
            return Err(Problem::invalid("connection", "names no command; add `command`"));
        }
        Ok(Some(line))
    }
}
