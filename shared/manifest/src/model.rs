//! A definition's model.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use serde::Deserialize;
use serde_json::Value;

use crate::entity::trust_profile;
use crate::{Pricing, Problem, document, placeholder};

/// Options that are part of the format, but that this version would not send.
const UNSUPPORTED_OPTIONS: [&str; 7] = [
    "topK",
    "frequencyPenalty",
    "presencePenalty",
    "additionalProperties/thinking",
    "additionalProperties/cliPath",
    "additionalProperties/num_ctx",
    "additionalProperties/keep_alive",
];

/// Headers that carry a credential, and so must not be written out in a definition.
const KEY_HEADERS: [&str; 3] = ["authorization", "api-key", "x-api-key"];

/// Who serves the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    Echo,
    OpenAi,
    AzureOpenAi,
    GitHubModels,
    Ollama,
    Anthropic,
}

/// The model of a definition. `api_key` and `headers` still hold their placeholders.
#[derive(Clone, Debug)]
pub struct Model {
    pub id: String,
    /// The name that is sent to the provider.
    pub wire_name: String,
    pub provider: Provider,
    pub endpoint: Option<String>,
    pub api_key: Option<String>,
    pub headers: BTreeMap<String, String>,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub max_output_tokens: Option<u32>,
    pub pricing: Option<Pricing>,
    /// In tokens.
    pub context_window: Option<NonZeroU32>,
    pub executor: Option<String>,
    /// The whole session's.
    pub working_directory: Option<String>,
    /// The whole session's.
    pub trust_profile: Option<String>,
}

#[derive(Deserialize)]
struct Written {
    id: String,
    provider: String,
    #[serde(default)]
    connection: Connection,
    #[serde(default)]
    options: Options,
    executor: Option<String>,
    #[serde(rename = "apiType")]
    _api_type: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Connection {
    endpoint: Option<String>,
    api_key: Option<String>,
    headers: BTreeMap<String, String>,
    wire_api: Option<String>,
    wire_model: Option<String>,
    #[serde(rename = "kind")]
    _kind: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Options {
    temperature: Option<f64>,
    top_p: Option<f64>,
    max_output_tokens: Option<u32>,
    pricing: Option<Pricing>,
    context_window: Option<NonZeroU32>,
    executor: Option<String>,
    additional_properties: Additional,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Additional {
    working_directory: Option<String>,
    trust_profile: Option<Value>,
    executor: Option<String>,
}

impl Model {
    /// Reads a `model` member, and lists its unknown members.
    pub fn read(value: &Value) -> Result<(Self, Vec<String>), Problem> {
        let (written, unknown): (Written, _) = document::read(value)?;
        let Written { id, provider, connection, options, executor, .. } = written;
        if id.trim().is_empty() {
            return Err(Problem::invalid("id", "is blank; name the model"));
        }
        let set = |option: &&str| value.pointer(&format!("/options/{option}")).is_some();
        if let Some(option) = UNSUPPORTED_OPTIONS.into_iter().find(set) {
            let member = format!("options.{}", option.replace('/', "."));
            return Err(Problem::unsupported(&member, "this option; remove it"));
        }
        connection.check()?;
        let additional = options.additional_properties;
        let profile = additional.trust_profile.as_ref();
        let model = Self {
            wire_name: connection.wire_model.unwrap_or_else(|| id.clone()),
            id,
            provider: Provider::named(&provider)?,
            endpoint: connection.endpoint,
            api_key: connection.api_key.filter(|key| !key.is_empty()),
            headers: connection.headers,
            temperature: options.temperature,
            top_p: options.top_p,
            max_output_tokens: options.max_output_tokens,
            pricing: options.pricing,
            context_window: options.context_window,
            executor: options.executor.or(additional.executor).or(executor),
            working_directory: additional.working_directory,
            trust_profile: trust_profile(profile, "options.additionalProperties.trust-profile")?,
        };
        Ok((model, unknown))
    }
}

impl Connection {
    fn check(&self) -> Result<(), Problem> {
        if self.wire_api.as_ref().is_some_and(|api| api != "chat-completions") {
            let what = "any API but `chat-completions`";
            return Err(Problem::unsupported("connection.wireApi", what));
        }
        // A definition is stored, shown to viewers and sent to other machines.
        let literal = |key: &String| !key.is_empty() && !placeholder::is_indirect(key);
        let what = "a literal key; write `${NAME}`, and set that variable for the model's node";
        if self.api_key.as_ref().is_some_and(literal) {
            return Err(Problem::unsupported("connection.apiKey", what));
        }
        let is_key = |name: &str| KEY_HEADERS.iter().any(|key| name.eq_ignore_ascii_case(key));
        if self.headers.iter().any(|(name, value)| is_key(name) && literal(value)) {
            return Err(Problem::unsupported("connection.headers", what));
        }
        Ok(())
    }
}

impl Provider {
    fn named(name: &str) -> Result<Self, Problem> {
        Ok(match name {
            "echo" => Self::Echo,
            "openai" => Self::OpenAi,
            "azure-openai" => Self::AzureOpenAi,
            "github-models" => Self::GitHubModels,
            "ollama" => Self::Ollama,
            "anthropic" => Self::Anthropic,
            other => {
                let what = format!(
                    "`{other}`; it has `openai`, `azure-openai`, `github-models`, `ollama`, \
                     `anthropic` and `echo`"
                );
                return Err(Problem::unsupported("provider", &what));
            }
        })
    }
}
