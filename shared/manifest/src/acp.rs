//! The `acp` provider's settings: all that is particular to one agent is data in its manifest.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use outrigger_wire::v1::CommandLine;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{Api, Problem};

/// The model id with which the agent chooses its own model.
pub const DEFAULT_MODEL: &str = "default";
/// The name of the API that any server with Chat Completions has.
const COMPATIBLE: &str = "openai-compatible";

/// An agent that speaks the Agent Client Protocol on its standard input and output.
#[derive(Clone, Debug, PartialEq)]
pub struct AcpAgent {
    pub command: CommandLine,
    pub options: AgentOptions,
}

/// How an ACP agent is set up. A typo could stop it asking, so an unknown member is an error.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct AgentOptions {
    /// What messages call the agent. It should be the name of its manifest.
    pub name: Option<String>,
    /// The shell command that installs the agent. It is only shown.
    pub install: Option<String>,
    /// The mode in which the agent asks for permission. It is set at each start.
    pub mode: Option<String>,
    /// Modes that are not offered to the user.
    pub hidden_modes: Vec<String>,
    /// In that mode the agent asks before every shell command, so call rules can govern those.
    pub asks_before_commands: bool,
    /// The `_meta` of the request that opens the agent's session.
    pub session_meta: Option<Map<String, Value>>,
    /// Paths below the agent's home that are removed at each start.
    pub reset: Vec<String>,
    /// Patterns of the paths that a reset leaves, such as its conversations.
    pub keep: Vec<String>,
    pub settings: AgentSettings,
    /// These are added unless the model's id is `default`.
    pub with_model: AgentSettings,
    /// These are added if the session has other tools, whose MCP server they must then name. It is
    /// otherwise named through the protocol.
    pub with_tools: Option<AgentSettings>,
    /// The APIs that the agent can be pointed at. An endpoint is taken to have the first.
    pub apis: Vec<AgentApi>,
    pub sign_in: Option<SignIn>,
}

/// Variables, and files below the agent's home. A value that is not text is written as JSON.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AgentSettings {
    pub env: Map<String, Value>,
    pub files: Map<String, Value>,
}

/// How an agent is pointed at one API, whose key it is not given.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AgentApi {
    /// One of the providers with an HTTP API, or `openai-compatible`.
    provider: String,
    /// It serves only models whose id starts with this.
    pub model_prefix: Option<String>,
    pub settings: AgentSettings,
}

/// An agent's own sign-in, for people with a subscription.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SignIn {
    /// The arguments with which the agent's command signs in.
    pub args: Vec<String>,
    /// The files below the agent's home that hold the sign-in.
    pub files: Vec<String>,
    /// The hosts that the agent reaches by itself to sign in, and once it has.
    pub hosts: Vec<String>,
    /// These are added while it signs in, and once it has.
    #[serde(default)]
    pub settings: AgentSettings,
}

impl AgentApi {
    pub fn api(&self) -> Option<&'static Api> {
        let compatible = (self.provider == COMPATIBLE).then_some(Api::COMPATIBLE);
        Api::ALL.iter().find(|api| api.name == self.provider).or(compatible)
    }
}

impl AcpAgent {
    pub(crate) fn new(
        command: CommandLine,
        options: AgentOptions,
        model_id: &str,
    ) -> Result<Self, Problem> {
        // The id is put into the agent's settings files, where it must not end a string.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._:/@+-[]".contains(c);
        if !model_id.chars().all(is_plain) {
            let advice = "may have only letters, digits and `._:/@+-[]` for an agent";
            return Err(Problem::invalid("id", advice));
        }
        if options.apis.iter().any(|entry| entry.api().is_none()) {
            let advice = format!("names no provider with an HTTP API, nor `{COMPATIBLE}`");
            return Err(Problem::invalid("options.agent.apis", advice));
        }
        let is_below_home = |path: &&String| {
            let mut parts = Path::new(path).components();
            !path.is_empty() && parts.all(|part| matches!(part, Component::Normal(_)))
        };
        if !options.paths().all(|path| is_below_home(&path)) {
            let advice = "has a path that is not below the agent's home; write a relative one";
            return Err(Problem::invalid("options.agent", advice));
        }
        Ok(Self { command, options })
    }
}

impl AgentOptions {
    fn paths(&self) -> impl Iterator<Item = &String> {
        let of_apis = self.apis.iter().map(|entry| &entry.settings);
        let of_sign_in = self.sign_in.iter().map(|sign_in| &sign_in.settings);
        let all = [&self.settings, &self.with_model].into_iter().chain(&self.with_tools);
        let all = all.chain(of_apis).chain(of_sign_in);
        let signed_in = self.sign_in.iter().flat_map(|sign_in| &sign_in.files);
        all.flat_map(|settings| settings.files.keys()).chain(&self.reset).chain(signed_in)
    }
}

impl AgentSettings {
    /// Adds later settings. Objects are merged, and a file's text is appended to.
    pub fn extend(&mut self, later: &Self) {
        merge(&mut self.env, &later.env);
        for (path, more) in &later.files {
            match (self.files.get_mut(path), more) {
                (Some(Value::String(text)), Value::String(more)) => text.push_str(more),
                (Some(Value::Object(members)), Value::Object(more)) => merge(members, more),
                _ => drop(self.files.insert(path.clone(), more.clone())),
            }
        }
    }

    /// Returns the variables and the files as text, with each `{{NAME}}` of `values` replaced.
    pub fn render(&self, values: &[(&str, &str)]) -> [BTreeMap<String, String>; 2] {
        let render = |(name, value): (&String, &Value)| {
            let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
            let replace = |text: String, (key, value): &(&str, &str)| {
                text.replace(&format!("{{{{{key}}}}}"), value)
            };
            (name.clone(), values.iter().fold(text, replace))
        };
        [&self.env, &self.files].map(|members| members.iter().map(render).collect())
    }
}

fn merge(members: &mut Map<String, Value>, later: &Map<String, Value>) {
    for (name, more) in later {
        match (members.get_mut(name), more) {
            (Some(Value::Object(inner)), Value::Object(more)) => merge(inner, more),
            _ => drop(members.insert(name.clone(), more.clone())),
        }
    }
}
