//! Slips that would drop a restriction: a name that restricts, misspelled or in the wrong place.
//!
//! Only what is being applied or launched is checked. A stored session opens as it is.

use serde_json::Value;

use crate::Problem;
use crate::problem::join;
pub use crate::spelling::{is_misspelled, resembles};

const ON_A_TOOL: &str = "on a tool";
const IN_A_PROFILE: &str = "in a trust profile";
/// This is a common word, so only a list is taken for the member of a profile.
const CREDENTIALS: &str = "credentials";
/// Each name that restricts, and where it belongs.
const RESTRICTIONS: [(&str, &str); 17] = [
    ("trust-profile", "in a definition's `metadata`, or on a tool"),
    ("budget", "in a definition's `metadata`"),
    ("max-cost-usd", "in `metadata.budget`"),
    ("max-tool-calls", "in `metadata.budget`"),
    ("default-trust-profile", "in the `options` of a `parameter` executor"),
    ("executor", "on a tool, or in the model's `options`"),
    ("allowedTools", ON_A_TOOL),
    ("approvalMode", ON_A_TOOL),
    ("alwaysRequireApprovalTools", "in a tool's `approvalMode`"),
    ("available-tools", "on Copilot's own tools"),
    ("excluded-tools", "on Copilot's own tools"),
    ("allowed-hosts", IN_A_PROFILE),
    (CREDENTIALS, IN_A_PROFILE),
    ("denied-paths", IN_A_PROFILE),
    ("filesystem-paths", IN_A_PROFILE),
    ("network-capabilities", IN_A_PROFILE),
    ("protected-paths", IN_A_PROFILE),
];
/// Other common names for the restrictions. These are not reported inside free-form members.
const SYNONYMS: [(&str, &str); 11] = [
    ("profile", "trust-profile"),
    ("trust", "trust-profile"),
    ("sandbox", "trust-profile"),
    ("approval", "approvalMode"),
    ("requireApproval", "approvalMode"),
    ("includeTools", "allowedTools"),
    ("enabledTools", "allowedTools"),
    ("disallowedTools", "allowedTools"),
    ("deniedTools", "allowedTools"),
    ("disabledTools", "allowedTools"),
    ("blockedTools", "allowedTools"),
];

/// A kind of object in a file.
#[derive(Clone, Copy, PartialEq)]
enum ObjectKind {
    Manifest,
    Definition,
    Metadata,
    Model,
    ModelOptions,
    MoreOptions,
    Tool,
    Server,
    Resource,
    ExecutorOptions,
    /// An object below a member that is not read.
    Ignored,
    /// The user's own data.
    FreeForm,
}

impl ObjectKind {
    /// Returns whether this member is read by code that checks it strictly itself.
    fn takes(self, member: &str) -> bool {
        let own: &[&str] = match self {
            Self::Manifest => &["parameters"],
            Self::Metadata => &["trust-profile", "budget"],
            Self::Model | Self::ModelOptions => &["executor"],
            Self::MoreOptions => &["executor", "trust-profile"],
            Self::Server => &["trust-profile", "allowedTools", "approvalMode"],
            Self::Tool if ["available-tools", "excluded-tools", "executor"].contains(&member) => {
                return true;
            }
            Self::Tool => return Self::Server.takes(member),
            Self::Resource => &["connection-descriptor"],
            Self::ExecutorOptions => &["trust-profile", "default-trust-profile", "entity-id"],
            Self::Definition | Self::Ignored | Self::FreeForm => &[],
        };
        own.contains(&member) || ["env", "headers"].contains(&member)
    }

    /// Returns `None` for a member that holds nothing of ours.
    fn below(self, parent: &Value, member: &str, value: &Value) -> Option<Self> {
        Some(match (self, member) {
            (Self::Manifest, "template") | (Self::Tool, "definition") => Self::Definition,
            (Self::Manifest, "resources") if value["kind"] == "tool" => Self::Tool,
            (Self::Manifest, "resources") => Self::Resource,
            (Self::Definition, "metadata") => Self::Metadata,
            (Self::Definition, "model") => Self::Model,
            (Self::Definition, "tools") if crate::Tool::is_known(value) => Self::Tool,
            (Self::Definition, "tools") | (Self::Metadata | Self::FreeForm, _) => return None,
            (_, "metadata") => Self::FreeForm,
            (Self::Resource, "options") if parent["kind"] == "executor" => Self::ExecutorOptions,
            (Self::Model | Self::Resource, "options") => Self::ModelOptions,
            (Self::ModelOptions, "additionalProperties") => Self::MoreOptions,
            _ => Self::Ignored,
        })
    }

    fn meant(self, member: &str) -> Option<(&'static str, &'static str)> {
        let is_free = matches!(self, Self::Metadata | Self::FreeForm | Self::Ignored);
        let synonym = SYNONYMS.iter().find(|synonym| !is_free && resembles(member, synonym.0));
        let member = synonym.map_or(member, |synonym| synonym.1);
        RESTRICTIONS.into_iter().find(|known| resembles(member, known.0))
    }

    fn check(self, object: &Value, path: &str) -> Result<(), Problem> {
        for (member, value) in object.as_object().into_iter().flatten() {
            let path = join(path, member);
            if self.takes(member) || value.is_null() {
                continue;
            }
            if let Some((name, place)) = self.meant(member)
                && (name != CREDENTIALS || value.is_array())
            {
                let advice =
                    format!("is not read, so it would restrict nothing; write `{name}` {place}");
                return Err(Problem::invalid(&path, advice));
            }
            let items = value.as_array().into_iter().flatten().enumerate();
            let items = items.map(|(index, item)| (format!("{path}[{index}]"), item));
            for (path, item) in items.chain([(path.clone(), value)]) {
                self.below(object, member, item)
                    .map_or(Ok(()), |place| place.check(item, &path))?;
            }
        }
        Ok(())
    }
}

/// Checks the members of an entity's wrapper.
pub(crate) fn check_wrapper(members: &Value, payload_member: &str) -> Result<(), Problem> {
    let mut rest = members.clone();
    rest.as_object_mut().and_then(|members| members.shift_remove(payload_member));
    ObjectKind::FreeForm.check(&rest, "")
}

pub(crate) fn check_manifest(payload: &Value) -> Result<(), Problem> {
    ObjectKind::Manifest.check(payload, "")
}

pub(crate) fn check_definition(payload: &Value) -> Result<(), Problem> {
    ObjectKind::Definition.check(payload, "")
}

pub(crate) fn check_server(payload: &Value) -> Result<(), Problem> {
    ObjectKind::Server.check(payload, "")
}

/// Checks a schema over a tool call. One that names no member of a call would match every call, or
/// none.
pub fn check_call_schema(schema: &Value) -> Result<(), Problem> {
    const MEMBERS: [&str; 3] = ["toolName", "serverName", "input"];
    const KEYWORDS: [&str; 7] =
        ["properties", "required", "const", "enum", "pattern", "anyOf", "allOf"];
    let named = schema["properties"].as_object().into_iter().flatten();
    let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let mut members = named.clone().map(|(name, _)| name.as_str()).chain(required);
    if let Some(other) = members.find(|member| !MEMBERS.contains(member)) {
        let advice = format!(
            "names `{other:.64}`, but a call has only `toolName`, `serverName` and `input`"
        );
        return Err(Problem::invalid("", advice));
    }
    for object in named.map(|(_, value)| value).chain([schema]).filter_map(Value::as_object) {
        let is_slip = |key: &&String| {
            !KEYWORDS.contains(&key.as_str())
                && KEYWORDS.iter().chain(&MEMBERS).any(|name| resembles(key, name))
        };
        if let Some(key) = object.keys().find(is_slip) {
            return Err(Problem::invalid(
                "",
                format!("has `{key}`, which is no keyword of JSON Schema"),
            ));
        }
    }
    let lists = ["allOf", "anyOf", "oneOf"].iter().filter_map(|keyword| schema[keyword].as_array());
    let single = ["not", "if", "then", "else"].iter().filter_map(|keyword| schema.get(keyword));
    lists.flatten().chain(single).try_for_each(check_call_schema)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{Entity, ResolvedManifest};

    fn read(change: impl Fn(&mut Value)) -> Result<ResolvedManifest, Problem> {
        let model = json!({"id": "echo", "provider": "echo"});
        let template =
            json!({"kind": "prompt", "name": "a", "model": model, "tools": [{"kind": "shell"}]});
        let mut file = json!({"entity-types": ["agent-manifest"], "manifest": {"name": "a", "template": template}});
        change(&mut file);
        ResolvedManifest::resolve(&Entity::parse(&file.to_string())?, None)
    }

    fn with(path: &str, value: &Value) -> Result<ResolvedManifest, Problem> {
        read(|file| {
            let place = path.split('.').fold(file, |it, part| match part.parse::<usize>() {
                Ok(index) => &mut it[index],
                Err(_) => &mut it[part],
            });
            place.clone_from(value);
        })
    }

    #[test]
    fn a_near_miss_or_a_wrong_place_of_a_name_that_restricts_is_an_error() {
        for (path, meant) in [
            ("manifest.template.metadata.trust_profile", "trust-profile"),
            ("manifest.template.metadata.trustProfiles", "trust-profile"),
            ("manifest.template.metadata.Budget", "budget"),
            ("manifest.template.metadata.max-cost-usd", "max-cost-usd"),
            ("manifest.template.metdata.trust-profile", "trust-profile"),
            ("manifest.template.trust-profile", "trust-profile"),
            ("manifest.metadata.trust-profile", "trust-profile"),
            ("trust-profile", "trust-profile"),
            ("manifest.template.model.options.trust-profile", "trust-profile"),
            ("manifest.template.model.options.executer", "executor"),
            ("manifest.template.tools.0.allowed_tools", "allowedTools"),
            ("manifest.template.tools.0.disallowedTools", "allowedTools"),
            ("manifest.template.tools.0.aprovalMode", "approvalMode"),
            ("manifest.template.tools.0.denied-paths", "denied-paths"),
        ] {
            let problem = with(path, &json!("read-only")).unwrap_err();
            assert!(problem.advice.contains(&format!("write `{meant}`")), "{path}: {problem}");
        }
        for path in ["manifest.template.tools.0.credentials", "manifest.template.credential"] {
            let problem = with(path, &json!([{"secret": "a"}])).unwrap_err();
            assert!(problem.advice.contains("write `credentials`"), "{path}: {problem}");
        }
        for path in [
            "manifest.template.metadata.credentials",
            "manifest.template.metadata.widget",
            "manifest.metadata.team.budget",
            "manifest.colour",
        ] {
            with(path, &json!("mine")).unwrap();
        }
    }

    #[test]
    fn a_rule_that_names_no_function_of_a_built_in_tool_is_an_error() {
        let specify = |list: &str, name: &str| json!({"kind": "specify", list: [name]});
        for (member, rule, is_valid) in [
            ("approvalMode", specify("alwaysRequireApprovalTools", "Shell"), false),
            ("approvalMode", specify("neverRequireApprovalTools", "bash"), false),
            ("approvalMode", specify("alwaysRequireApprovalTools", "shell"), true),
            (
                "approvalMode",
                json!({"kind": "never", "alwaysRequireApprovalTools": ["shell"]}),
                false,
            ),
            ("allowedTools", json!(["shel"]), false),
        ] {
            let outcome = with(&format!("manifest.template.tools.0.{member}"), &rule);
            assert_eq!(outcome.is_ok(), is_valid, "{rule}");
        }
    }

    #[test]
    fn a_call_schema_that_could_not_mean_what_it_says_is_an_error() {
        for schema in [
            json!({"properties": {"tool_name": {"const": "a"}}}),
            json!({"toolName": {"const": "a"}}),
            json!({"anyOf": [{"propertes": {}}]}),
            json!({"properties": {"toolName": {"cosnt": "a"}}}),
        ] {
            check_call_schema(&schema).unwrap_err();
        }
        let input = json!({"type": "object", "properties": {"path": {"pattern": "^a"}}});
        check_call_schema(&json!({"required": ["input"], "properties": {"input": input}})).unwrap();
    }
}
