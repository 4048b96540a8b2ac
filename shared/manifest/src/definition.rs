//! An agent definition.

pub(crate) mod tool;

use outrigger_wire::limits;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use self::tool::{Runs, Tool};
use crate::problem::all_within;
use crate::{Budget, Model, Problem, ProfileRef, document, model};

/// The limit of tools in one definition.
const MAX_TOOLS: usize = 64;

/// A model, its instructions and its tools.
#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    pub name: String,
    /// This defaults to the name, as does `description`.
    pub display_name: String,
    pub description: String,
    pub instructions: String,
    pub model: Model,
    pub tools: Vec<Tool>,
    pub budget: Budget,
    /// The session's profile.
    pub trust_profile: Option<ProfileRef>,
    /// The model is told of the project in which its `filesystem` tool works.
    pub project_context: bool,
    pub(crate) warnings: Vec<Problem>,
}

/// A model, its instructions and its tools.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "AgentDefinition")]
pub(crate) struct Written {
    #[schemars(extend("const" = "prompt"))]
    kind: String,
    name: String,
    display_name: Option<String>,
    description: Option<String>,
    instructions: Option<String>,
    additional_instructions: Option<String>,
    #[schemars(with = "model::Written")]
    model: Value,
    #[schemars(with = "Option<Vec<tool::Written>>")]
    tools: Option<Vec<Value>>,
    /// Free-form, but for the session's `trust-profile`, `budget` and `project-context`.
    metadata: Option<Map<String, Value>>,
}

impl Definition {
    pub fn read(value: &Value) -> Result<Self, Problem> {
        let (written, unknown): (Written, _) = document::read(value)?;
        let mut warnings = document::ignored(unknown);
        if written.kind != "prompt" {
            return Err(Problem::invalid("kind", "must be `prompt`"));
        }
        if written.name.trim().is_empty() {
            return Err(Problem::invalid("name", "is blank; name the agent"));
        }
        if written.name.len() > limits::NAME_BYTES {
            return Err(Problem::too_large("128 bytes").within("name"));
        }
        let metadata = written.metadata.unwrap_or_default();
        let budget = metadata.get("budget").filter(|budget| !budget.is_null()).map(document::read);
        let budget = budget.transpose().map_err(|problem| problem.within("metadata.budget"))?;
        let project_context = metadata.get("project-context").map_or(Some(false), Value::as_bool);
        let project_context = project_context
            .ok_or_else(|| Problem::invalid("metadata.project-context", "must be true or false"))?;

        let (mut model, more) = Model::read(&written.model).map_err(|p| p.within("model"))?;
        warnings.extend(all_within(more, "model"));
        let mut tools = written.tools.unwrap_or_default();
        if let Some(kind) =
            model.provider.as_ref().ok().and_then(|provider| provider.own_tools_kind())
            && tools.iter().all(|tool| tool["kind"] != kind)
        {
            tools.push(serde_json::json!({"kind": kind}));
        }
        let mut tools = read_tools(&tools, &mut warnings)?;
        for (index, tool) in tools.iter_mut().enumerate() {
            let path = format!("tools[{index}]");
            let warning = join_provider(tool, &mut model).map_err(|p| p.within(&path))?;
            warnings.extend(warning.map(|warning| warning.within(&path)));
        }

        let profile = ProfileRef::read(metadata.get("trust-profile"), "metadata.trust-profile")?;
        if profile.is_some() && model.trust_profile.is_some() && profile != model.trust_profile {
            let advice = "differs from the profile in the model's options; keep one";
            return Err(Problem::invalid("metadata.trust-profile", advice));
        }
        let or_name = |text: Option<String>| {
            text.filter(|text| !text.trim().is_empty()).unwrap_or_else(|| written.name.clone())
        };
        let instructions = written.instructions.into_iter().chain(written.additional_instructions);
        let definition = Self {
            budget: budget.map(|(budget, _)| budget).unwrap_or_default(),
            display_name: or_name(written.display_name),
            description: or_name(written.description),
            name: written.name,
            instructions: instructions.collect::<Vec<_>>().join("\n\n"),
            trust_profile: profile.or_else(|| model.trust_profile.clone()),
            model,
            tools,
            project_context,
            warnings,
        };
        if definition.budget.limits_cost() {
            definition.check_priced()?;
        }
        Ok(definition)
    }

    /// Lists every trust profile that the definition or its inline subagents name.
    pub fn profiles(&self) -> Vec<ProfileRef> {
        let mut profiles = Vec::from_iter(self.trust_profile.clone());
        for tool in &self.tools {
            profiles.extend(tool.trust_profile.clone());
            profiles.extend(tool.inline_agent().into_iter().flat_map(Self::profiles));
        }
        profiles
    }

    /// Checks that a cost budget can be kept by this agent, and by the subagents that it defines.
    pub fn check_priced(&self) -> Result<(), Problem> {
        if self.model.pricing.is_none() {
            return Err(Problem::invalid(
                "model.options.pricing",
                "is missing, and `max-cost-usd` needs it; add the prices",
            ));
        }
        for (index, tool) in self.tools.iter().enumerate() {
            let checked = tool.inline_agent().map_or(Ok(()), Self::check_priced);
            checked.map_err(|problem| problem.within(&format!("tools[{index}].definition")))?;
        }
        Ok(())
    }
}

/// Binds an agent's own tools to its model, since they are one process with one machine and one set
/// of profiles. Returns a warning if the provider is not an agent.
fn join_provider(tool: &mut Tool, model: &mut Model) -> Result<Option<Problem>, Problem> {
    let Ok(Runs::AgentTools(filter)) = &tool.runs else { return Ok(None) };
    let is_acp = tool.name == Tool::ACP_TOOLS;
    let own_kind = model.provider.as_ref().ok().and_then(|provider| provider.own_tools_kind());
    if own_kind != Some(&tool.name) {
        let provider = if is_acp { "acp" } else { "github-copilot" };
        let advice =
            format!("needs the `{provider}` provider, so the session runs without these tools");
        tool.runs = Err(Problem::invalid("kind", advice));
        return Ok(tool.runs.clone().err());
    }
    if is_acp && (*filter != Default::default() || !tool.rules.leaves_all_to_the_tool()) {
        let advice = "cannot be held to these rules, since an ACP agent chooses its own tools and when \
                      to ask; remove them, or have `approvalMode` be `never`";
        return Err(Problem::invalid("", advice));
    }
    if tool.executor.is_some() && tool.executor != model.executor {
        return Err(Problem::invalid("executor", "differs from the model's; remove it"));
    }
    tool.executor.clone_from(&model.executor);
    model.tools_profile.clone_from(&tool.trust_profile);
    Ok(None)
}

fn read_tools(written: &[Value], warnings: &mut Vec<Problem>) -> Result<Vec<Tool>, Problem> {
    if written.len() > MAX_TOOLS {
        return Err(Problem::too_large("64 tools").within("tools"));
    }
    let mut tools: Vec<Tool> = Vec::new();
    for (index, value) in written.iter().enumerate() {
        let path = format!("tools[{index}]");
        let (tool, more) = Tool::read(value).map_err(|problem| problem.within(&path))?;
        if tools.iter().any(|earlier| earlier.name == tool.name) {
            let advice = format!("is the second tool named `{}`; rename one", tool.name);
            return Err(Problem::invalid(&path, advice));
        }
        warnings.extend(all_within(more, &path));
        tools.push(tool);
    }
    Ok(tools)
}
