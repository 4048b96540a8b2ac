//! The names under which a model sees tools, and the checks that each call passes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use outrigger_manifest::Tool;
use outrigger_trust::Call;
use outrigger_wire::v1::{self, ToolCall, ToolDefinition, ToolOutcome, ToolResult};

use serde_json::{Map, Value};

use super::call::unsent;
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
    /// By index. Absent until a tool has started or failed.
    servers: HashMap<usize, Result<Arc<Connection>, v1::Error>>,
    names: Names,
    /// `None` once a server has come or gone.
    offered: Option<Arc<Offer>>,
    /// The tools that were switched off when that was made.
    disabled: Vec<String>,
}

/// What the model is told of the tools that are ready.
#[derive(Default)]
pub(crate) struct Offer {
    pub(super) tools: Vec<ToolDefinition>,
    /// The names of those that change nothing.
    pub(super) read_only: HashSet<String>,
    /// The servers' own instructions, which follow the definition's.
    pub(super) instructions: String,
}

/// A call that its profiles allow.
pub(crate) struct Route {
    pub(super) connection: Arc<Connection>,
    pub(super) function: String,
    pub(super) arguments: Map<String, Value>,
    pub(super) component: String,
    pub(super) machine_id: String,
    pub(super) needs_approval: bool,
    /// No rule says whether it needs one, so a provider may ask.
    pub(super) may_need_approval: bool,
    /// Its rules say that it needs none, even if the tool asks for one.
    pub(super) waives_approval: bool,
    /// It is one of the built-in file tools.
    pub(super) is_file_tool: bool,
    pub(super) timeout: Duration,
}

impl Route {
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

    /// The functions of the tools that are ready, and not switched off.
    pub(super) fn offer(&mut self, disabled: &[String]) -> Arc<Offer> {
        if self.disabled != disabled {
            (self.disabled, self.offered) = (disabled.into(), None);
        }
        let list = || {
            let mut offer = Offer::default();
            // A provider offers its own tools itself, and cannot rename them.
            let providers = self.plan.provider_tools().map(|(index, _)| index);
            if let Some((index, Ok(own))) = providers.and_then(|it| self.servers.get_key_value(&it))
            {
                for function in &own.functions {
                    self.names.show(Tool::COPILOTS, (*index, function.name.clone()));
                }
            }
            for (index, (tool, _)) in self.plan.tools.iter().enumerate() {
                let server = self.servers.get(&index).filter(|_| !disabled.contains(&tool.name));
                let Some(Ok(connection)) = server.filter(|_| Some(index) != providers) else {
                    continue;
                };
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

    /// The error is the call's result.
    pub(super) fn route(
        &self,
        call: &ToolCall,
        disabled: &[String],
    ) -> Result<Route, Box<ToolResult>> {
        let refuse = |outcome, text: &str| Box::new(call.result(outcome, text));
        let unknown = || refuse(ToolOutcome::Failed, "There is no tool of that name.");
        // A provider's subagents have tools that it does not list.
        let providers = self.plan.provider_tools().filter(|(_, filter)| filter.offers(&call.name));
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
        let (component, machine_id) = (tool.name.clone(), site.placement.machine_id.clone());
        let (needs_approval, function) = (
            tool.rules.needs_approval(function) || connection.hosts_rules.needs_approval(function),
            function.clone(),
        );
        let may_need_approval = !tool.rules.decides_approvals();
        let timeout = tool.rules.timeout().or(connection.hosts_rules.timeout());
        Ok(Route {
            waives_approval: tool.rules.waives_approval(&function),
            is_file_tool: tool.is_builtin("filesystem"),
            timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
            connection,
            function,
            arguments,
            component,
            machine_id,
            needs_approval,
            may_need_approval,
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
