//! A definition's model.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::placeholder::{check_no_secret, unescape};
use crate::{Pricing, Problem, ProfileRef, document};

/// Who serves the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    Echo,
    OpenAi,
    AzureOpenAi,
    GitHubModels,
    Ollama,
    Anthropic,
    Copilot,
}

/// The model of a definition. `api_key` and `headers` still hold their placeholders.
#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    pub id: String,
    /// The name that is sent to the provider.
    pub wire_name: String,
    /// Or why it cannot be launched.
    pub provider: Result<Provider, Problem>,
    pub endpoint: Option<String>,
    pub api_key: Option<String>,
    pub headers: BTreeMap<String, String>,
    /// OpenAI's Responses API, in place of its chat completions.
    pub uses_responses: bool,
    /// Only the options that the provider's API has.
    pub sampling: Sampling,
    pub pricing: Option<Pricing>,
    /// In tokens.
    pub context_window: Option<NonZeroU32>,
    pub executor: Option<String>,
    /// Copilot's program, if it is not `copilot` on the host's `PATH`.
    pub cli_path: Option<String>,
    /// That of the provider's own tools, which run in its process.
    pub tools_profile: Option<ProfileRef>,
    /// The whole session's.
    pub working_directory: Option<String>,
    /// The whole session's.
    pub trust_profile: Option<ProfileRef>,
}

/// The options that are sent with each request.
#[derive(Clone, Debug, PartialEq)]
pub struct Sampling {
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub top_k: Option<u32>,
    pub frequency_penalty: Option<f64>,
    pub presence_penalty: Option<f64>,
    pub max_output_tokens: Option<u32>,
    pub thinking: Option<Thinking>,
    pub num_ctx: Option<NonZeroU32>,
    pub keep_alive: Option<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "another value, expected `true`, `false`, `high`, `medium`, `low` or `none`"
)]
pub enum Thinking {
    Switched(bool),
    Level(Effort),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    High,
    Medium,
    Low,
    None,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Model")]
pub(crate) struct Written {
    id: String,
    /// `echo`, `openai`, `azure-openai`, `github-models`, `ollama`, `anthropic` or `github-copilot`.
    provider: String,
    connection: Option<ModelConnection>,
    options: Option<ModelOptions>,
    executor: Option<String>,
    /// Ignored.
    #[serde(rename = "apiType")]
    _api_type: Option<Value>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct ModelConnection {
    /// `key` or `Anonymous`.
    #[serde(rename = "kind")]
    _kind: Option<String>,
    /// The API's base URL.
    endpoint: Option<String>,
    api_key: Option<String>,
    headers: BTreeMap<String, String>,
    wire_api: Option<WireApi>,
    /// Sent in place of the model's `id`.
    wire_model: Option<String>,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum WireApi {
    ChatCompletions,
    Responses,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct ModelOptions {
    temperature: Option<f64>,
    top_p: Option<f64>,
    top_k: Option<u32>,
    frequency_penalty: Option<f64>,
    presence_penalty: Option<f64>,
    max_output_tokens: Option<u32>,
    pricing: Option<Pricing>,
    /// In tokens.
    context_window: Option<NonZeroU32>,
    executor: Option<String>,
    additional_properties: Option<AdditionalOptions>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct AdditionalOptions {
    thinking: Option<Thinking>,
    /// The whole session's.
    #[serde(rename = "working-directory")]
    working_directory: Option<String>,
    /// The whole session's.
    #[serde(rename = "trust-profile")]
    _trust_profile: Option<Value>,
    #[serde(rename = "cliPath")]
    cli_path: Option<String>,
    num_ctx: Option<NonZeroU32>,
    keep_alive: Option<Value>,
    executor: Option<String>,
}

impl Model {
    /// Reads a `model` member, and lists its warnings.
    pub fn read(value: &Value) -> Result<(Self, Vec<Problem>), Problem> {
        // serde would also read a list as a struct.
        for (pointer, member) in [("", ""), ("/connection", "connection"), ("/options", "options")]
        {
            if value.pointer(pointer).is_some_and(Value::is_array) {
                return Err(Problem::invalid(member, "must be an object"));
            }
        }
        let (written, unknown): (Written, _) = document::read(value)?;
        let (connection, options) =
            (written.connection.unwrap_or_default(), written.options.unwrap_or_default());
        let more = options.additional_properties.unwrap_or_default();
        if written.id.trim().is_empty() {
            return Err(Problem::invalid("id", "is blank; name the model"));
        }
        connection
            .endpoint
            .iter()
            .try_for_each(|url| check_no_secret(url, "connection.endpoint"))?;
        let mut executors =
            [options.executor, more.executor, written.executor].into_iter().flatten();
        let executor = executors.next();
        if executors.any(|other| Some(other) != executor) {
            return Err(Problem::invalid(
                "options.executor",
                "is given twice, with different names; keep one",
            ));
        }
        let mut model = Self {
            wire_name: connection
                .wire_model
                .map_or_else(|| written.id.clone(), |name| unescape(&name)),
            id: written.id,
            provider: Provider::named(&written.provider),
            endpoint: connection.endpoint.as_deref().map(unescape),
            api_key: connection.api_key.filter(|key| !key.is_empty()),
            headers: connection.headers,
            uses_responses: connection.wire_api == Some(WireApi::Responses),
            sampling: Sampling {
                temperature: options.temperature,
                top_p: options.top_p,
                top_k: options.top_k,
                frequency_penalty: options.frequency_penalty,
                presence_penalty: options.presence_penalty,
                max_output_tokens: options.max_output_tokens,
                thinking: more.thinking,
                num_ctx: more.num_ctx,
                keep_alive: more.keep_alive,
            },
            pricing: options.pricing,
            context_window: options.context_window.or(more.num_ctx),
            executor,
            cli_path: more.cli_path.filter(|path| !path.is_empty()),
            tools_profile: None,
            working_directory: more.working_directory.filter(|path| !path.is_empty()),
            trust_profile: ProfileRef::read(
                value.pointer("/options/additionalProperties/trust-profile"),
                "options.additionalProperties.trust-profile",
            )?,
        };
        let mut warnings = document::ignored(unknown);
        match &model.provider {
            Ok(provider) => warnings.extend(model.drop_foreign_options(*provider)),
            Err(problem) => warnings.push(problem.clone()),
        }
        Ok((model, warnings))
    }

    /// An API refuses a request with an option that it does not have.
    fn drop_foreign_options(&mut self, provider: Provider) -> Vec<Problem> {
        use Provider::{Anthropic, Copilot, Echo, Ollama, OpenAi};
        let Self { sampling, uses_responses, endpoint, cli_path, .. } = self;
        let is_foreign_api =
            matches!(provider, Anthropic | Ollama) && std::mem::take(uses_responses);
        let is_openai_itself = endpoint.as_ref().is_none_or(|url| url.contains("//api.openai.com"));
        let has_top_k = matches!(provider, Anthropic | Ollama)
            || (provider == OpenAi && !is_openai_itself && !*uses_responses);
        let has_penalties = !matches!(provider, Anthropic | Copilot) && !*uses_responses;
        let dropped = [
            ("connection.wireApi", is_foreign_api),
            ("options.temperature", provider == Copilot && sampling.temperature.take().is_some()),
            ("options.topP", provider == Copilot && sampling.top_p.take().is_some()),
            ("options.topK", !has_top_k && sampling.top_k.take().is_some()),
            (
                "options.frequencyPenalty",
                !has_penalties && sampling.frequency_penalty.take().is_some(),
            ),
            (
                "options.presencePenalty",
                !has_penalties && sampling.presence_penalty.take().is_some(),
            ),
            (
                "options.additionalProperties.num_ctx",
                provider != Ollama && sampling.num_ctx.take().is_some(),
            ),
            (
                "options.additionalProperties.keep_alive",
                provider != Ollama && sampling.keep_alive.take().is_some(),
            ),
            (
                "options.additionalProperties.cliPath",
                provider != Copilot && cli_path.take().is_some(),
            ),
        ];
        let warned = dropped.into_iter().filter(|(_, is_dropped)| *is_dropped && provider != Echo);
        warned
            .map(|(member, _)| {
                Problem::invalid(member, "is not sent, since this provider's API lacks it")
            })
            .collect()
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
            "github-copilot" => Self::Copilot,
            other => {
                let what = format!(
                    "`{other:.64}`; it has `openai`, `azure-openai`, `github-models`, `ollama`, `anthropic`, `github-copilot` and `echo`"
                );
                return Err(Problem::unsupported("provider", &what));
            }
        })
    }
}
