//! The names under which a model sees tools, and the checks that each call passes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use outrigger_trust::Call;
use outrigger_wire::MachineId;
use outrigger_wire::v1::{self, ToolCall, ToolDefinition, ToolOutcome, ToolResult};
use serde_json::{Map, Value};

use super::server::{Callee, Connection};
use crate::plan::Plan;

/// The longest name that the providers' APIs take.
const NAME_CHARS: usize = 64;
/// How long a call may give neither a result nor progress, unless its tool says otherwise.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

/// A function of the tool at an index of the definition.
type Function = (usize, String);

pub(super) struct Router {
    plan: Arc<Plan>,
    /// The tools by index. A tool is absent until it has started or failed.
    servers: HashMap<usize, Result<Arc<Connection>, v1::Error>>,
    names: Names,
    /// The cached offer, which is cleared when a tool starts or fails.
    offered: Option<Arc<ToolOffer>>,
    /// The tools that were disabled when the cached offer was made.
    disabled: Vec<String>,
}

/// What the model is told of the tools that are ready.
#[derive(Default)]
pub(crate) struct ToolOffer {
    pub(super) tools: Vec<ToolDefinition>,
    /// The names of the read-only tools.
    pub(super) read_only: HashSet<String>,
    /// The servers' own instructions, which follow the definition's.
    pub(super) instructions: String,
}

/// A call that its profiles allow.
pub(crate) struct RoutedCall {
    pub(super) connection: Arc<Connection>,
    pub(super) function: String,
    pub(super) arguments: Map<String, Value>,
    pub(super) component: String,
    pub(super) machine_id: MachineId,
    pub(crate) needs_approval: bool,
    /// No rule says whether the call needs an approval, so an agent may ask for one.
    pub(super) may_need_approval: bool,
    /// The rules exempt the call from approval, even if the tool asks for one.
    pub(super) waives_approval: bool,
    /// It is one of the built-in file tools.
    pub(super) is_file_tool: bool,
    /// It runs a shell command, to which command rules apply.
    pub(super) is_command: bool,
    pub(super) timeout: Duration,
}

/// Makes the result of a call that was never sent.
pub(super) fn unsent(call: &ToolCall, error: v1::Error) -> ToolResult {
    let text = format!("{} The call did not run.", error.message);
    ToolResult { error: Some(error), ..call.result(ToolOutcome::Failed, text) }
}

impl RoutedCall {
    pub(crate) fn component(&self) -> &str {
        &self.component
    }

    pub(crate) fn is_mcp(&self) -> bool {
        matches!(self.connection.callee, Callee::Server(_))
    }
}

impl Router {
    pub(super) fn new(plan: Arc<Plan>) -> Self {
        Self {
            plan,
            servers: HashMap::new(),
            names: Names::default(),
            offered: None,
            disabled: Vec::new(),
        }
    }

    pub(super) fn set(&mut self, index: usize, server: Result<Arc<Connection>, v1::Error>) {
        self.servers.insert(index, server);
        self.offered = None;
    }

    /// Returns the functions of the tools that are ready and enabled.
    pub(super) fn offer(&mut self, disabled: &[String]) -> Arc<ToolOffer> {
        if self.disabled != disabled {
            self.disabled = disabled.into();
            self.offered = None;
        }
        let list = || {
            let mut offer = ToolOffer::default();
            // An agent offers its own tools itself, and cannot rename them.
            let providers = self.plan.agent_tools().map(|(index, _)| index);
            if let Some((index, Ok(own))) =
                providers.and_then(|index| self.servers.get_key_value(&index))
            {
                for function in &own.functions {
                    self.names
                        .show(&self.plan.tools[*index].0.name, (*index, function.name.clone()));
                }
            }
            for (index, (tool, _)) in self.plan.tools.iter().enumerate() {
                let server = self.servers.get(&index).filter(|_| !disabled.contains(&tool.name));
                let Some(Ok(connection)) = server.filter(|_| Some(index) != providers) else {
                    continue;
                };
                if providers.is_none() {
                    offer.instructions += &connection.briefing;
                }
                let first = offer.tools.len();
                for function in &connection.functions {
                    let name = self.names.show(&tool.name, (index, function.name.clone()));
                    if connection.read_only.contains(&function.name) {
                        offer.read_only.insert(name.clone());
                    }
                    offer.tools.push(ToolDefinition { name, ..function.clone() });
                }
                let first =
                    offer.tools.get_mut(first).filter(|_| !connection.instructions.is_empty());
                let Some(first) = first else { continue };
                // An agent's system prompt is fixed when it starts, which is before its tools do.
                let text = if providers.is_some() {
                    &mut first.description
                } else {
                    &mut offer.instructions
                };
                *text += &format!(
                    "\n\nThe MCP server `{}` says this about its tools:\n{}",
                    tool.name, connection.instructions
                );
            }
            Arc::new(offer)
        };
        self.offered.get_or_insert_with(list).clone()
    }

    /// Checks a call and finds its tool. On failure, the error is the result to record for the
    /// call.
    pub(super) fn route(
        &self,
        call: &ToolCall,
        disabled: &[String],
    ) -> Result<RoutedCall, Box<ToolResult>> {
        let refuse = |outcome, text: &str| Box::new(call.result(outcome, text));
        let unknown = || refuse(ToolOutcome::Failed, "There is no tool of that name.");
        // An agent's subagents have tools that the agent does not list.
        let providers = self.plan.agent_tools().filter(|(_, filter)| filter.offers(&call.name));
        let named = self.names.functions.get(&call.name).map(|(index, name)| (*index, name));
        let (index, function) =
            named.or(providers.map(|(index, _)| (index, &call.name))).ok_or_else(unknown)?;
        let (tool, site) = &self.plan.tools[index];
        if disabled.contains(&tool.name) {
            return Err(refuse(ToolOutcome::Denied, "The user has switched this tool off."));
        }
        let connection = self.servers.get(&index).ok_or_else(unknown)?.clone();
        let connection = connection.map_err(|error| unsent(call, error))?;

        let written = Some(call.arguments_json.trim()).filter(|text| !["", "null"].contains(text));
        let arguments: Map<_, _> =
            serde_json::from_str(written.unwrap_or("{}")).map_err(|error| {
                refuse(
                    ToolOutcome::Failed,
                    &format!("The arguments are not a JSON object: {error}."),
                )
            })?;
        let input = Value::from(arguments.clone());
        if !connection.trust.allows_call(Call { server: &tool.name, tool: function, input: &input })
        {
            return Err(refuse(ToolOutcome::Denied, "The trust profile does not allow this call."));
        }
        let timeout = tool.rules.timeout().or(connection.host_rules.timeout());
        Ok(RoutedCall {
            waives_approval: tool.rules.waives_approval(function),
            is_file_tool: tool.is_builtin("filesystem"),
            is_command: tool.has_shell() && ["shell", "bash"].contains(&function.as_str()),
            timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
            needs_approval: tool.rules.needs_approval(function)
                || connection.host_rules.needs_approval(function),
            may_need_approval: !tool.rules.decides_approvals(),
            connection,
            function: function.clone(),
            arguments,
            component: tool.name.clone(),
            machine_id: MachineId(site.placement.machine_id.clone()),
        })
    }
}

/// A function keeps its own name unless that is taken, and a name once shown never moves.
#[derive(Default)]
struct Names {
    functions: HashMap<String, Function>,
    shown: HashMap<Function, String>,
}

impl Names {
    fn show(&mut self, server: &str, function: Function) -> String {
        if let Some(name) = self.shown.get(&function) {
            return name.clone();
        }
        let safe = |name: &str| {
            let allowed = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
            // Gemini takes no name that starts with a digit or a hyphen.
            let start = name.starts_with(|c: char| c.is_ascii_digit() || c == '-').then_some('_');
            start.into_iter().chain(name.chars().map(allowed)).take(NAME_CHARS).collect::<String>()
        };
        let mut name = safe(&function.1);
        for clashes in 0.. {
            if !name.is_empty() && !self.functions.contains_key(&name) {
                break;
            }
            let number = if clashes == 0 { String::new() } else { format!("_{clashes}_") };
            name = safe(&format!("{number}{server}_{}", function.1));
        }
        self.functions.insert(name.clone(), function.clone());
        self.shown.insert(function, name.clone());
        name
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_prefixed_only_on_a_clash_and_then_stays() {
        let mut names = Names::default();
        assert_eq!(names.show("b", (1, "read".into())), "read");
        assert_eq!(names.show("my files", (0, "read".into())), "my_files_read");
        assert_eq!(names.show("b", (1, "read".into())), "read");

        let long = "x".repeat(70);
        let shown = [2, 3, 4].map(|index| names.show(&long, (index, long.clone())));
        assert!(shown.iter().all(|name| name.len() == NAME_CHARS));
        assert_eq!(shown.map(|name| names.functions[&name].0), [2, 3, 4]);
    }
}
