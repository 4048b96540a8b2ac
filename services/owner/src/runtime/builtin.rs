//! The functions of the tools that run in the owner.

use outrigger_manifest::Runs;
use outrigger_wire::v1::ToolDefinition;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::plan::Plan;

/// A call of the `agent-session` tool. It names a kind of subagent, and can bring no definition,
/// executor or folder of its own.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) enum Order {
    #[serde(rename = "agent_session_create")]
    Create { name: String, text: String },
    #[serde(rename = "agent_session_list")]
    List {},
    #[serde(rename = "agent_session_get")]
    Get { session_id: String },
    #[serde(rename = "agent_session_send")]
    Send { session_id: String, text: String },
    #[serde(rename = "agent_session_wait")]
    Wait { session_id: String, timeout_seconds: Option<u32> },
    #[serde(rename = "agent_session_stop")]
    Stop { session_id: String },
}

impl Order {
    pub(super) fn read(function: &str, arguments: Map<String, Value>) -> serde_json::Result<Self> {
        serde_json::from_value(json!({function: arguments}))
    }

    pub(crate) fn session_id(&self) -> Option<&str> {
        match self {
            Self::Create { .. } | Self::List {} => None,
            Self::Get { session_id }
            | Self::Send { session_id, .. }
            | Self::Wait { session_id, .. }
            | Self::Stop { session_id } => Some(session_id),
        }
    }
}

fn function(name: &str, description: &str, properties: Value, required: &[&str]) -> ToolDefinition {
    let schema = json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false});
    ToolDefinition {
        name: name.into(),
        description: description.into(),
        input_schema_json: schema.to_string(),
    }
}

pub(super) fn functions(runs: &Runs, plan: &Plan) -> Vec<ToolDefinition> {
    match runs {
        Runs::Subagents => for_subagents(plan),
        Runs::Viewer => for_viewers(),
        Runs::Offer { .. } | Runs::Program(_) => Vec::new(),
    }
}

fn for_subagents(plan: &Plan) -> Vec<ToolDefinition> {
    let kinds = plan.tools.iter().filter_map(|(tool, _)| match &tool.runs {
        Ok(Runs::Offer { description, .. }) => Some(format!("\n- {}: {description}", tool.name)),
        _ => None,
    });
    let create = format!(
        "Starts a subagent on a task, and returns at once. It sees only `text`. `name` is one of:{}",
        kinds.collect::<String>()
    );
    let text = json!({"type": "string"});
    let id = json!({"session_id": text});
    vec![
        function(
            "agent_session_create",
            &create,
            json!({"name": text, "text": text}),
            &["name", "text"],
        ),
        function("agent_session_list", "Lists your subagents, and theirs.", json!({}), &[]),
        function(
            "agent_session_get",
            "Gives a subagent's state and last answer.",
            id.clone(),
            &["session_id"],
        ),
        function(
            "agent_session_send",
            "Sends a subagent a message, and starts it if it is stopped.",
            json!({"session_id": text, "text": text}),
            &["session_id", "text"],
        ),
        function(
            "agent_session_wait",
            "Waits until a subagent has finished, and gives its state and last answer.",
            json!({"session_id": text, "timeout_seconds": {"type": "integer", "minimum": 0}}),
            &["session_id"],
        ),
        function(
            "agent_session_stop",
            "Stops a subagent, and those below it.",
            id,
            &["session_id"],
        ),
    ]
}

fn for_viewers() -> Vec<ToolDefinition> {
    let text = json!({"type": "string"});
    vec![
        function("workspace_list", "Lists the workspaces that the user has open.", json!({}), &[]),
        function("tab_list", "Lists the user's open tabs.", json!({}), &[]),
        function(
            "open_tab",
            "Shows the user an entity, or an http(s) URL, in a new tab.",
            json!({"entity": text, "url": text}),
            &[],
        ),
        function(
            "tab_close",
            "Closes one of the user's tabs.",
            json!({"tab_id": text}),
            &["tab_id"],
        ),
    ]
}
