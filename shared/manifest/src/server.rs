//! An MCP server's entry in a catalog.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::connection::{self, HttpType};
use crate::rules::ApprovalMode;
use crate::{Connection, Problem, ProfileRef, ToolRules, document};

#[derive(Clone, Debug)]
pub struct McpServer {
    pub name: String,
    pub connection: Connection,
    pub rules: ToolRules,
    pub trust_profile: Option<ProfileRef>,
}

/// An MCP server, as the catalog of the machine that runs it has it.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "McpServer")]
pub(crate) struct Written {
    server_name: String,
    connection: connection::Written,
    /// Empty: all.
    #[serde(default)]
    allowed_tools: Vec<String>,
    approval_mode: Option<ApprovalMode>,
    /// How long a call may give neither a result nor progress. The default is 300.
    timeout_seconds: Option<NonZeroU32>,
    #[serde(rename = "trust-profile")]
    _trust_profile: Option<Value>,
    #[serde(rename = "kind")]
    _kind: Option<String>,
    #[serde(rename = "name")]
    _name: Option<String>,
    #[serde(rename = "description")]
    _description: Option<String>,
    #[serde(rename = "serverDescription")]
    _server_description: Option<String>,
    #[serde(rename = "type")]
    http_type: Option<HttpType>,
}

impl McpServer {
    /// Reads an entity's payload, and lists its warnings.
    pub fn read(payload: &Value) -> Result<(Self, Vec<Problem>), Problem> {
        let (written, unknown): (Written, _) = document::read(payload)?;
        crate::typos::check_server(payload)?;
        let server = Self {
            name: written.server_name,
            connection: written.connection.read(written.http_type)?,
            rules: ToolRules {
                allowed_tools: written.allowed_tools,
                approval_mode: written.approval_mode,
                timeout_seconds: written.timeout_seconds,
            },
            trust_profile: ProfileRef::read(payload.get("trust-profile"), "trust-profile")?,
        };
        server.rules.check_mode()?;
        Ok((server, document::ignored(unknown)))
    }
}
