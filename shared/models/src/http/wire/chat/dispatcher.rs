//! Chat Completions takes 128 tools. Any more are described in the system prompt and called through
//! one function, which is undone here, so that the caller sees and checks each call as itself.

use outrigger_wire::v1::{ToolCall, ToolDefinition};
use serde_json::{Value, json};

use crate::http::message::Call;
use crate::http::wire::arguments_text;

const MAX_TOOLS: usize = 128;

pub(super) struct Dispatcher<'a> {
    name: String,
    direct: &'a [ToolDefinition],
    /// The tools that are called through the dispatcher. It is empty if all tools fit.
    indirect: &'a [ToolDefinition],
}

impl<'a> Dispatcher<'a> {
    pub(super) fn new(tools: &'a [ToolDefinition]) -> Self {
        let (direct, indirect) =
            tools.split_at(if tools.len() > MAX_TOOLS { MAX_TOOLS - 1 } else { tools.len() });
        let mut name = String::from("call_tool");
        while tools.iter().any(|tool| tool.name == name) {
            name.push('_');
        }
        Self { name, direct, indirect }
    }

    pub(super) fn name(&self) -> Option<String> {
        (!self.indirect.is_empty()).then(|| self.name.clone())
    }

    pub(super) fn declared(&self) -> Vec<ToolDefinition> {
        let names: Vec<_> = self.indirect.iter().map(|tool| &tool.name).collect();
        let properties =
            json!({"name": {"type": "string", "enum": names}, "arguments": {"type": "object"}});
        let own = self.name().map(|name| ToolDefinition {
            name,
            description: "Calls one of the further tools that the system prompt lists.".into(),
            input_schema_json: json!({"type": "object", "properties": properties, "required": ["name", "arguments"]}).to_string(),
        });
        self.direct.iter().cloned().chain(own).collect()
    }

    pub(super) fn instructions(&self) -> Option<String> {
        let listed = self.indirect.iter().map(|tool| {
            format!(
                "\n- {}: {} Its arguments: {}",
                tool.name, tool.description, tool.input_schema_json
            )
        });
        Some(format!(
            "Call these further tools through `{}`:{}",
            self.name()?,
            listed.collect::<String>()
        ))
    }

    /// The name and the arguments with which the model makes this call.
    pub(super) fn as_called(&self, call: &Call) -> (String, Value) {
        if self.indirect.iter().any(|tool| tool.name == call.name) {
            return (self.name.clone(), json!({"name": call.name, "arguments": call.arguments}));
        }
        (call.name.clone(), json!(call.arguments))
    }
}

/// Turns a call of the dispatcher into the call that it stands for.
pub(super) fn unwrap(call: &mut ToolCall) {
    let mut outer: Value = serde_json::from_str(&call.arguments_json).unwrap_or_default();
    if let Some(name) = outer["name"].as_str() {
        call.name = name.into();
        call.arguments_json = arguments_text(outer["arguments"].take());
    }
}
