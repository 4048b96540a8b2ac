//! Configures the CLI and its session. By default it would run a repository's code without asking.

use std::path::Path;
use std::sync::Arc;

use github_copilot_sdk::{
    CapiSessionOptions, DeferMode, ProviderConfig, ResumeSessionConfig, SessionId,
    SystemMessageConfig, Tool,
};
use outrigger_manifest::{Effort, Model, Thinking};
use outrigger_wire::v1::ToolDefinition;
use serde_json::{Map, Value};

use crate::CliConfig;
use crate::forward::PLACEHOLDER_URL;
use crate::hooks::Hooks;

/// The variable with which the CLI only fills its package cache, and exits.
pub const UNPACK_ONLY: (&str, &str) = ("COPILOT_SEA_EXTRACT_ONLY", "1");
/// The SDK drops events when its buffer is full, and that ends the conversation.
const EVENT_BUFFER: usize = 16 << 10;
/// With a token the CLI connects to these by itself, and asks no permission for their tools.
const BUILT_IN_MCP_SERVERS: [&str; 2] = ["github-mcp-server", "githubiq"];

/// Returns the CLI's environment variables. A model with an endpoint runs the CLI offline.
pub fn environment(model: &Model, home: &Path, cache: &Path) -> Vec<(String, String)> {
    let home = home.to_string_lossy();
    let cache = cache.to_string_lossy();
    let always = [
        ("COPILOT_HOME", &*home),
        ("COPILOT_PKG_CACHE_HOME", &*cache),
        ("COPILOT_AUTO_UPDATE", "false"),
    ];
    let offline = [
        ("COPILOT_OFFLINE", "true"),
        ("COPILOT_PROVIDER_BASE_URL", PLACEHOLDER_URL),
        ("COPILOT_MODEL", &model.id),
    ];
    let all = always.into_iter().chain(offline.into_iter().filter(|_| model.endpoint.is_some()));
    all.map(|(name, value)| (name.into(), value.into())).collect()
}

pub(crate) fn session(
    setup: &CliConfig,
    hooks: &Hooks,
    tools: Vec<ToolDefinition>,
) -> ResumeSessionConfig {
    let CliConfig { model, tools: filter, .. } = setup;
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
    instructions.mode = Some("append".into());
    instructions.content = Some(setup.instructions.clone());
    config.system_message = Some(instructions);
    config.config_directory = Some(setup.session_folder.clone());
    config.working_directory = Some(setup.working_directory.clone());

    let builtin =
        |names: &[String]| names.iter().map(|name| format!("builtin:{name}")).collect::<Vec<_>>();
    config.available_tools = filter
        .only_available
        .then(|| [builtin(&filter.available), vec!["custom:*".into()]].concat());
    // This also covers any MCP server that a later CLI builds in.
    config.excluded_tools = Some([builtin(&filter.excluded), vec!["mcp:*".into()]].concat());
    config.disabled_mcp_servers = Some(BUILT_IN_MCP_SERVERS.map(Into::into).into());
    config.tools = Some(caller_tools(tools, hooks));

    config.enable_file_hooks = Some(false);
    config.enable_config_discovery = Some(false);
    config.request_extensions = Some(false);
    config.enable_session_telemetry = Some(false);
    // A timer would wake the agent with nobody asking for its step.
    config.manage_schedule_enabled = Some(false);
    let mut capi = CapiSessionOptions::new();
    capi.enable_web_socket_responses = Some(false);
    config.capi = Some(capi);

    config.streaming = Some(true);
    config.include_sub_agent_streaming_events = Some(true);
    config.event_buffer_capacity = Some(EVENT_BUFFER);
    let hooks = Arc::new(hooks.clone());
    config.hooks_handler = Some(hooks.clone());
    config.permission_handler = Some(hooks.clone());
    config.user_input_handler = Some(hooks);
    config
}

fn provider(model: &Model) -> ProviderConfig {
    let mut provider = ProviderConfig::new(PLACEHOLDER_URL);
    provider.provider_type = Some("openai".into());
    let is_responses = model.wire() == outrigger_manifest::Wire::Responses;
    provider.wire_api = Some(if is_responses { "responses" } else { "completions" }.into());
    provider.wire_model = Some(model.wire_name.clone());
    provider.max_prompt_tokens = model.context_window.map(|tokens| tokens.get().into());
    provider.max_output_tokens = model.sampling.max_output_tokens.map(Into::into);
    provider
}

/// Declares the caller's tools. The caller checks and approves their calls itself.
pub(crate) fn caller_tools(tools: Vec<ToolDefinition>, hooks: &Hooks) -> Vec<Tool> {
    let hooks = Arc::new(hooks.clone());
    let tool = |definition: ToolDefinition| {
        let schema: Map<_, _> =
            serde_json::from_str(&definition.input_schema_json).unwrap_or_default();
        let mut tool = Tool::new(definition.name).with_parameters(Value::Object(schema));
        tool.description = definition.description;
        tool.defer = Some(DeferMode::Never);
        tool.skip_permission = true;
        tool.overrides_built_in_tool = true;
        tool.with_handler(hooks.clone())
    };
    tools.into_iter().map(tool).collect()
}
