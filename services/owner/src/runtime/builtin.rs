//! The functions of the tools that run inside a node.

use outrigger_manifest::Runs;
use outrigger_wire::v1::ToolDefinition;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Scope;
use crate::plan::{Plan, Site};

/// The built-in functions that are read-only.
pub(super) const READ_ONLY: [&str; 7] = [
    "agent_session_get",
    "agent_session_list",
    "agent_session_wait",
    "get_current_session",
    "tab_list",
    "workspace_list",
    "workspaces_entity_get",
];

/// A call of the `agent-session` tool. It names a kind of subagent, and can bring no definition,
/// executor or folder of its own.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) enum SubagentCall {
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

impl SubagentCall {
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
        Runs::Entities => for_entities(),
        Runs::CurrentSession => vec![function(
            "get_current_session",
            "Describes this session, and where its model and tools run.",
            json!({}),
            &[],
        )],
        Runs::Offer { .. } | Runs::Server(_) | Runs::AgentTools(_) => Vec::new(),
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

fn for_entities() -> Vec<ToolDefinition> {
    let text = json!({"type": "string"});
    vec![
        function(
            "workspaces_entity_get",
            "Gives a note, a manifest or a trust profile by its id or name, with its `concurrency_tag`. With no `entity`, lists them.",
            json!({"entity": text}),
            &[],
        ),
        function(
            "workspaces_entity_update",
            "Writes a whole note: an object with `entity-id`, `entity-types: [\"entity\", \"note\"]`, optionally `names` such as \
             `[[\"notes\", \"plan\"]]`, and members of your own. To replace one, give its `concurrency_tag`.",
            json!({"entity": {"type": "object"}, "concurrency_tag": text}),
            &["entity"],
        ),
        function("workspaces_entity_generate_guid", "Makes an id for a new note.", json!({}), &[]),
    ]
}

pub(super) fn current_session(scope: &Scope) -> Value {
    let describe = |name: &str, Site { placement, .. }: &Site| {
        let profiles: Vec<_> = placement.trust.iter().map(|profile| &profile.name).collect();
        json!({"name": name, "machine": placement.machine_name, "working-directory": placement.working_directory, "trust-profiles": profiles})
    };
    let Plan { information, model, tools, .. } = &*scope.plan;
    let running = tools.iter().filter(|(tool, _)| tool.runs.is_ok());
    json!({
        "agent-session-id": scope.session,
        "root-session-id": scope.root.session_id,
        "name": information.name,
        "owner": scope.state.network.name(),
        "host-profile-entity-id": scope.state.network.me().machine_id,
        "model": describe(information.model_id(), model),
        "tools": running.map(|(tool, site)| describe(&tool.name, site)).collect::<Value>(),
    })
}
