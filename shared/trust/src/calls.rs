//! A schema over tool calls, and what it says of a tool whose arguments are not known.

use jsonschema::{ValidationError, Validator};
use serde_json::{Value, json};

/// The members of a call that name its tool.
const NAMES: [&str; 2] = ["toolName", "serverName"];
/// Keywords that cannot depend on a call's `input`.
const PLAIN_KEYWORDS: [&str; 6] =
    ["$comment", "$schema", "description", "required", "title", "type"];

/// A tool call, under the tool's own name.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub server: &'a str,
    pub tool: &'a str,
    pub input: &'a Value,
}

impl Call<'_> {
    pub(crate) fn to_json(self) -> Value {
        json!({"toolName": self.tool, "serverName": self.server, "input": self.input})
    }
}

#[derive(Debug)]
pub(crate) struct CallSchema {
    validator: Validator,
    ignores_input: bool,
}

impl CallSchema {
    pub(crate) fn new(schema: &Value) -> Result<Self, ValidationError<'static>> {
        let is_plain = |(keyword, value): (&String, &Value)| match keyword.as_str() {
            "properties" => value.get("input").is_none(),
            other => PLAIN_KEYWORDS.contains(&other),
        };
        let ignores_input = schema.as_object().into_iter().flatten().all(is_plain);
        Ok(Self { validator: jsonschema::validator_for(schema)?, ignores_input })
    }

    pub(crate) fn matches(&self, call: &Value) -> bool {
        self.validator.is_valid(call)
    }

    /// Whether it is sure to match this call with any other input too.
    pub(crate) fn matches_any_input(&self, call: &Value) -> bool {
        self.ignores_input && self.matches(call)
    }

    /// Whether it is sure to match this call with no input at all, because a name rules it out.
    pub(crate) fn matches_no_input(&self, call: &Value) -> bool {
        let is_about_a_name = |error: ValidationError<'_>| {
            let path = error.evaluation_path().as_str();
            NAMES.iter().any(|name| path.starts_with(&format!("/properties/{name}/")))
        };
        self.validator.iter_errors(call).any(is_about_a_name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verdict_for_all_inputs_is_given_only_if_the_input_cannot_change_it() {
        let shell = json!({"toolName": {"const": "shell"}});
        let input = json!({"required": ["command"]});
        let conditional =
            json!({"if": {"properties": {"input": input}}, "else": {"properties": shell}});
        for (schema, tool, expected) in [
            (json!({"properties": shell}), "shell", (true, false)),
            (json!({"properties": shell}), "search", (false, true)),
            (
                json!({"properties": {"toolName": {"const": "shell"}, "input": input}}),
                "shell",
                (false, false),
            ),
            (
                json!({"properties": {"toolName": {"const": "shell"}, "input": input}}),
                "search",
                (false, true),
            ),
            (json!({"properties": {"input": {"maxProperties": 0}}}), "shell", (false, false)),
            (conditional, "search", (false, false)),
        ] {
            let compiled = CallSchema::new(&schema).unwrap();
            let call = Call { server: "agent", tool, input: &json!({}) }.to_json();
            let verdicts = (compiled.matches_any_input(&call), compiled.matches_no_input(&call));
            assert_eq!(verdicts, expected, "{tool}: {schema}");
        }
    }
}
