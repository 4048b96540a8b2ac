//! A definition's tools.

use std::collections::BTreeMap;

use outrigger_wire::limits;
use outrigger_wire::v1::{CommandLine, Program, program};
use serde::Deserialize;
use serde_json::Value;

use crate::entity::trust_profile;
use crate::{Problem, document, stdio};

/// One tool of a definition: a component that offers the model one or more functions.
#[derive(Clone, Debug)]
pub struct Tool {
    pub name: String,
    /// The stdio MCP server to run, or why the session goes without this tool.
    pub program: Result<Program, Problem>,
    pub executor: Option<String>,
    /// Its own profile. With no profile at all, [`Tool::default_profile`] applies.
    pub trust_profile: Option<String>,
    pub default_profile: Option<&'static str>,
    allowed_tools: Vec<String>,
    approval: Option<ApprovalMode>,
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
    #[serde(rename = "description")]
    _description: Option<Value>,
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
        let (written, unknown): (Written, _) = document::read(value)?;
        let (program, default_profile) = match written.kind.as_str() {
            "filesystem" => (Ok(program::Kind::Builtin(written.kind.clone())), Some("workspace")),
            "mcp" => {
                let missing = || Problem::invalid("connection", "is missing; say what to run");
                let line = written.connection.ok_or_else(missing)?.command_line()?;
                let http = || Problem::unsupported("", "MCP servers over HTTP");
                (line.map(program::Kind::CommandLine).ok_or_else(http), None)
            }
            other => (Err(Problem::unsupported("", &format!("tools of kind `{other}`"))), None),
        };
        let name = written.server_name.or(written.name).unwrap_or(written.kind);
        if name.trim().is_empty() || name.len() > limits::NAME_BYTES {
            return Err(Problem::invalid("", "needs a name of 1 to 128 bytes"));
        }
        // The other members of a tool that we cannot run are not ours to judge.
        let unknown = if program.is_ok() { unknown } else { Vec::new() };
        let tool = Self {
            name,
            program: program.map(|kind| Program { kind: Some(kind) }),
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
