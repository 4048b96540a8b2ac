//! A definition's model.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::Duration;

use outrigger_wire::v1::CommandLine;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::acp::{AcpAgent, AgentOptions};
use crate::connection::check_command;
use crate::placeholder::{check_no_secret, unescape};
use crate::{Pricing, Problem, ProfileRef, Provider, ProviderKind, Wire, document, stdio};

/// A local model can take minutes over a long prompt, and a hosted one over its reasoning.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// The model of a definition. `api_key` and `headers` still hold their placeholders.
#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    pub id: String,
    /// The name that is sent to the provider.
    pub wire_name: String,
    /// The provider, or the reason that the model cannot be launched.
    pub provider: Result<Provider, Problem>,
    pub endpoint: Option<String>,
    pub api_key: Option<String>,
    pub headers: BTreeMap<String, String>,
    /// Which of OpenAI's two APIs the definition insists on.
    pub wire_api: Option<Wire>,
    /// How long the endpoint may send nothing but pings.
    pub timeout: Duration,
    /// Only the options that the provider's API has.
    pub sampling: Sampling,
    pub pricing: Option<Pricing>,
    /// The size of the context window, in tokens.
    pub context_window: Option<NonZeroU32>,
    pub executor: Option<String>,
    /// Copilot's program, if it is not `copilot` on the host's `PATH`.
    pub cli_path: Option<String>,
    /// This is set exactly when the provider is `acp`.
    pub acp: Option<Box<AcpAgent>>,
    /// The trust profile of an agent's own tools, which run in its process.
    pub tools_profile: Option<ProfileRef>,
    /// The working directory of the whole session.
    pub working_directory: Option<String>,
    /// The trust profile of the whole session.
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
    #[schemars(extend("examples" = Vec::from_iter(Provider::names())))]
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
    /// `key`, `Anonymous` or `stdio`.
    #[serde(rename = "kind")]
    _kind: Option<String>,
    /// The API's base URL.
    endpoint: Option<String>,
    api_key: Option<String>,
    headers: BTreeMap<String, String>,
    wire_api: Option<WireApi>,
    /// Sent in place of the model's `id`.
    wire_model: Option<String>,
    /// The program of an `acp` agent.
    command: Option<String>,
    args: Vec<String>,
    env: BTreeMap<String, String>,
}

#[derive(Deserialize, JsonSchema)]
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
    /// How long the endpoint may send nothing but pings. The default is 600.
    timeout_seconds: Option<NonZeroU32>,
    executor: Option<String>,
    agent: Option<AgentOptions>,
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
        let mut connection = written.connection.unwrap_or_default();
        let stdio = connection.endpoint.as_deref().and_then(stdio::parse);
        if let Some(line) = stdio.filter(|_| written.provider == "acp").transpose()? {
            connection.endpoint = None;
            connection.command = Some(line.command);
            connection.args = line.args;
            connection.env = line.env;
        }
        let options = written.options.unwrap_or_default();
        let more = options.additional_properties.unwrap_or_default();
        if written.id.trim().is_empty() {
            return Err(Problem::invalid("id", "is blank; name the model"));
        }
        if let Some(url) = &connection.endpoint {
            check_no_secret(url, "connection.endpoint")?;
        }
        let mut executors =
            [options.executor, more.executor, written.executor].into_iter().flatten();
        let executor = executors.next();
        if executors.any(|other| Some(other) != executor) {
            return Err(Problem::invalid(
                "options.executor",
                "is given twice, with different names; keep one",
            ));
        }
        let provider = Provider::named(&written.provider);
        let line = CommandLine {
            command: connection.command.unwrap_or_default(),
            args: connection.args,
            env: connection.env,
            cwd: String::new(),
        };
        let mut warnings = document::ignored(unknown);
        let acp = if provider == Ok(Provider::Acp) {
            let options = options.agent.unwrap_or_default();
            Some(AcpAgent::new(check_command(line)?, options, &written.id)?.into())
        } else {
            if line != CommandLine::default() || options.agent.is_some() {
                let advice = "is not `acp`, so a command and `options.agent` are ignored";
                warnings.push(Problem::invalid("provider", advice));
            }
            None
        };
        let mut model = Self {
            acp,
            wire_name: connection
                .wire_model
                .map_or_else(|| written.id.clone(), |name| unescape(&name)),
            id: written.id,
            provider,
            endpoint: connection.endpoint.as_deref().map(unescape),
            api_key: connection.api_key.filter(|key| !key.is_empty()),
            headers: connection.headers,
            wire_api: connection.wire_api.map(|api| match api {
                WireApi::ChatCompletions => Wire::ChatCompletions,
                WireApi::Responses => Wire::Responses,
            }),
            timeout: options
                .timeout_seconds
                .map_or(DEFAULT_TIMEOUT, |seconds| Duration::from_secs(seconds.get().into())),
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
        match &model.provider {
            Ok(provider) => warnings.extend(model.drop_foreign_options(*provider)),
            Err(problem) => warnings.push(problem.clone()),
        }
        Ok((model, warnings))
    }

    /// A provider that cannot be launched counts as a model.
    pub fn provider_kind(&self) -> ProviderKind {
        self.provider.as_ref().map_or(ProviderKind::Model, |provider| provider.kind())
    }

    /// Returns whether the endpoint is the provider's own, to which its usual key may go.
    pub fn has_own_endpoint(&self) -> bool {
        let Ok(Provider::Api(api)) = self.provider else { return false };
        self.endpoint.as_deref().is_none_or(|endpoint| api.is_own(endpoint))
    }

    /// Returns the API that is tried first with this endpoint.
    pub fn wire(&self) -> Wire {
        let usual = match self.provider {
            Ok(Provider::Api(api)) => api.wire,
            _ => Wire::ChatCompletions,
        };
        // Azure's older URLs name a deployment, and have no Responses API below them.
        let names_deployment = self.endpoint.iter().any(|url| url.contains("/deployments/"));
        match self.wire_api.filter(|_| usual.is_openai()) {
            Some(chosen) => chosen,
            None if usual == Wire::Responses && (names_deployment || !self.has_own_endpoint()) => {
                Wire::ChatCompletions
            }
            None => usual,
        }
    }

    /// An API refuses a request with an option that it does not have.
    fn drop_foreign_options(&mut self, provider: Provider) -> Vec<Problem> {
        use Provider::{Acp, Echo};
        let wire = self.wire();
        let is_own = self.has_own_endpoint();
        let Self { sampling, wire_api, cli_path, .. } = self;
        let is_foreign_api = !wire.is_openai() && wire_api.take().is_some();
        let has_top_k = match (wire, provider) {
            (Wire::ChatCompletions, Provider::Api(api)) => api.has_top_k(is_own),
            _ => !wire.is_openai(),
        };
        let is_agent = provider.kind() == ProviderKind::Agent;
        let has_penalties = !matches!(wire, Wire::Anthropic | Wire::Responses) && !is_agent;
        let dropped = [
            ("connection.wireApi", is_foreign_api),
            ("options.temperature", is_agent && sampling.temperature.take().is_some()),
            ("options.topP", is_agent && sampling.top_p.take().is_some()),
            (
                "options.maxOutputTokens",
                provider == Acp && sampling.max_output_tokens.take().is_some(),
            ),
            (
                "options.additionalProperties.thinking",
                provider == Acp && sampling.thinking.take().is_some(),
            ),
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
                wire != Wire::Ollama && sampling.num_ctx.take().is_some(),
            ),
            (
                "options.additionalProperties.keep_alive",
                wire != Wire::Ollama && sampling.keep_alive.take().is_some(),
            ),
            (
                "options.additionalProperties.cliPath",
                provider != Provider::Copilot && cli_path.take().is_some(),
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
