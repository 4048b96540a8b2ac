//! How the CLI and its session are set up. Its defaults run a repository's code unasked.

use std::path::Path;
use std::sync::Arc;

use github_copilot_sdk::{
    CapiSessionOptions, DeferMode, ProviderConfig, ResumeSessionConfig, SessionId,
    SystemMessageConfig, Tool,
};
use outrigger_manifest::{Effort, Model, Thinking};
use outrigger_wire::v1::ToolDefinition;
use serde_json::{Map, Value};

use crate::Setup;
use crate::forward::STAND_IN;
use crate::hooks::Hooks;

/// The variable with which the CLI only fills its package cache, and exits.
pub const UNPACK_ONLY: (&str, &str) = ("COPILOT_SEA_EXTRACT_ONLY", "1");
/// The SDK drops events when its buffer is full, and that ends the conversation.
const EVENTS: usize = 16 << 10;
/// With a token the CLI connects to these by itself, and asks no permission for their tools.
const BUILT_IN_MCP_SERVERS: [&str; 2] = ["github-mcp-server", "githubiq"];

/// The CLI's variables. With an endpoint, the model needs nothing else of the network.
pub fn environment(model: &Model, home: &Path, cache: &Path) -> Vec<(String, String)> {
    let (home, cache) = (home.to_string_lossy(), cache.to_string_lossy());
    let always = [
        ("COPILOT_HOME", &*home),
        ("COPILOT_PKG_CACHE_HOME", &*cache),
        ("COPILOT_AUTO_UPDATE", "false"),
    ];
    let offline = [
        ("COPILOT_OFFLINE", "true"),
        ("COPILOT_PROVIDER_BASE_URL", STAND_IN),
        ("COPILOT_MODEL", &model.id),
    ];
    let all = always.into_iter().chain(offline.into_iter().filter(|_| model.endpoint.is_some()));
    all.map(|(name, value)| (name.into(), value.into())).collect()
}

pub(crate) fn session(
    setup: &Setup,
    hooks: &Hooks,
    tools: Vec<ToolDefinition>,
) -> ResumeSessionConfig {
    let Setup { model, tools: filter, .. } = setup;
    let mut config = ResumeSessionConfig::new(SessionId::new(&hooks.session_id));
    config.client_name = Some("outrigger".into());
    config.model = Some(model.id.clone());
    config.provider = model.endpoint.is_some().then(|| provider(model));
    config.reasoning_effort = match model.sampling.thinking {
        Some(Thinking::Level(Effort::High)) => Some("high".into()),
        Some(Thinking::Level(Effort::Medium) | Thinking::Switched(true)) => Some("medium".into()),
        Some(Thinking::Level(Effort::Low)) => Some("low".into()),
        Some(Thinking::Level(Effort::None) | Thinking::Switched(false)) | None => None,
    };
    let mut instructions = SystemMessageConfig::new();
    (instructions.mode, instructions.content) =
        (Some("append".into()), Some(setup.instructions.clone()));
    config.system_message = Some(instructions);
    config.config_directory = Some(setup.session_folder.clone());
    config.working_directory = Some(setup.working_directory.clone());

    let own =
        |names: &[String]| names.iter().map(|name| format!("builtin:{name}")).collect::<Vec<_>>();
    config.available_tools =
        filter.only_available.then(|| [own(&filter.available), vec!["custom:*".into()]].concat());
    // This also covers any MCP server that a later CLI builds in.
    config.excluded_tools = Some([own(&filter.excluded), vec!["mcp:*".into()]].concat());
    config.disabled_mcp_servers = Some(BUILT_IN_MCP_SERVERS.map(Into::into).into());
    config.tools = Some(callers_tools(tools, hooks));

    config.enable_file_hooks = Some(false);
    config.enable_config_discovery = Some(false);
    config.request_extensions = Some(false);
    config.enable_session_telemetry = Some(false);
    // A timer would wake the agent with nobody asking for its step.
    config.manage_schedule_enabled = Some(false);
    let mut capi = CapiSessionOptions::new();
    capi.enable_web_socket_responses = Some(false);
    config.capi = Some(capi);

    (config.streaming, config.include_sub_agent_streaming_events) = (Some(true), Some(true));
    config.event_buffer_capacity = Some(EVENTS);
    let hooks = Arc::new(hooks.clone());
    config.hooks_handler = Some(hooks.clone());
    config.permission_handler = Some(hooks.clone());
    config.user_input_handler = Some(hooks);
    config
}

fn provider(model: &Model) -> ProviderConfig {
    let mut provider = ProviderConfig::new(STAND_IN);
    provider.provider_type = Some("openai".into());
    provider.wire_api = Some(
        if model.wire() == outrigger_manifest::Wire::Responses {
            "responses"
        } else {
            "completions"
        }
        .into(),
    );
    provider.wire_model = Some(model.wire_name.clone());
    provider.max_prompt_tokens = model.context_window.map(|tokens| tokens.get().into());
    provider.max_output_tokens = model.sampling.max_output_tokens.map(Into::into);
    provider
}

/// The caller checks and approves these itself.
pub(crate) fn callers_tools(tools: Vec<ToolDefinition>, hooks: &Hooks) -> Vec<Tool> {
    let hooks = Arc::new(hooks.clone());
    let tool = |definition: ToolDefinition| {
        let schema: Map<_, _> =
            serde_json::from_str(&definition.input_schema_json).unwrap_or_default();
        let mut tool = Tool::new(definition.name).with_parameters(Value::Object(schema));
        (tool.description, tool.defer) = (definition.description, Some(DeferMode::Never));
        (tool.skip_permission, tool.overrides_built_in_tool) = (true, true);
        tool.with_handler(hooks.clone())
    };
    tools.into_iter().map(tool).collect()
}
