//! The providers that a model may name. One with an HTTP API is a row of [`Api::ALL`].

use serde::{Deserialize, Serialize};
use url::Url;

use crate::Problem;

pub(crate) const COPILOT_TOOLS: &str = "github-cli-builtin-tools";
pub(crate) const ACP_TOOLS: &str = "agent";

/// The service or program that answers for a definition's `model`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    Echo,
    Copilot,
    /// Any agent that speaks the Agent Client Protocol.
    Acp,
    Api(&'static Api),
}

/// How a provider takes part in a turn. A session's owner knows providers only by their kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProviderKind {
    /// Takes one step when asked. The owner runs its calls, and fits the history to its window.
    Model,
    /// Runs its own turn, with tools and subagents of its own, and reports each call to the owner.
    Agent,
}

/// A format of requests and answers. These names are stored with a model's steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Wire {
    Anthropic,
    Responses,
    ChatCompletions,
    Gemini,
    Ollama,
}

impl Wire {
    /// Returns whether this is one of OpenAI's two APIs, which share a base URL.
    pub fn is_openai(self) -> bool {
        matches!(self, Self::Responses | Self::ChatCompletions)
    }
}

/// A provider with an HTTP API.
#[derive(Debug, PartialEq, Eq)]
pub struct Api {
    pub name: &'static str,
    /// What its own endpoint speaks.
    pub wire: Wire,
    /// Its base URL, unless each customer has their own.
    pub endpoint: Option<&'static str>,
    /// The secret or variable that usually holds the key.
    pub key_name: Option<&'static str>,
    /// The header that carries the key, and what comes before the key in it.
    pub key_header: (&'static str, &'static str),
    /// The path of an endpoint that is given with none.
    pub default_path: &'static str,
    /// Its name in OpenTelemetry's conventions.
    pub telemetry_name: &'static str,
    /// On Chat Completions, it caches some models' prompts only if it is sent `cache_control`.
    pub needs_cache_control: bool,
    /// The domains below which its customers' endpoints are.
    domains: &'static [&'static str],
    /// Its own endpoint takes `top_k` on Chat Completions.
    has_top_k: bool,
}

impl Api {
    pub const ALL: &[Self] = &[
        Self {
            wire: Wire::Anthropic,
            key_header: ("x-api-key", ""),
            ..Self::new("anthropic", "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY")
        },
        Self {
            wire: Wire::Responses,
            endpoint: None,
            key_header: ("api-key", ""),
            default_path: "/openai/v1",
            telemetry_name: "azure.ai.openai",
            domains: &[
                ".openai.azure.com",
                ".services.ai.azure.com",
                ".cognitiveservices.azure.com",
            ],
            ..Self::new("azure-openai", "", "AZURE_OPENAI_API_KEY")
        },
        Self::new("deepseek", "https://api.deepseek.com/v1", "DEEPSEEK_API_KEY"),
        Self {
            wire: Wire::Gemini,
            key_header: ("x-goog-api-key", ""),
            default_path: "/v1beta",
            telemetry_name: "gcp.gemini",
            ..Self::new(
                "gemini",
                "https://generativelanguage.googleapis.com/v1beta",
                "GEMINI_API_KEY",
            )
        },
        Self::new("groq", "https://api.groq.com/openai/v1", "GROQ_API_KEY"),
        Self {
            telemetry_name: "mistral_ai",
            ..Self::new("mistral", "https://api.mistral.ai/v1", "MISTRAL_API_KEY")
        },
        Self {
            wire: Wire::Ollama,
            key_name: None,
            ..Self::new("ollama", "http://localhost:11434", "")
        },
        Self {
            wire: Wire::Responses,
            ..Self::new("openai", "https://api.openai.com/v1", "OPENAI_API_KEY")
        },
        Self {
            needs_cache_control: true,
            has_top_k: true,
            ..Self::new("openrouter", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY")
        },
        Self { telemetry_name: "x_ai", ..Self::new("xai", "https://api.x.ai/v1", "XAI_API_KEY") },
    ];

    /// Any server that speaks as OpenAI does, with no endpoint or key of its own.
    pub const COMPATIBLE: &Self = &Self { endpoint: None, key_name: None, ..Self::new("", "", "") };

    const fn new(name: &'static str, endpoint: &'static str, key_name: &'static str) -> Self {
        Self {
            name,
            wire: Wire::ChatCompletions,
            endpoint: Some(endpoint),
            key_name: Some(key_name),
            key_header: ("authorization", "Bearer "),
            default_path: "",
            telemetry_name: name,
            needs_cache_control: false,
            domains: &[],
            has_top_k: false,
        }
    }

    /// Returns whether the provider itself answers at this URL.
    pub(crate) fn is_own(&self, endpoint: &str) -> bool {
        let Ok(url) = Url::parse(endpoint) else { return false };
        let usual = self.endpoint.and_then(|usual| Url::parse(usual).ok());
        let is_below = |domain: &&str| url.domain().is_some_and(|host| host.ends_with(domain));
        usual.is_some_and(|usual| usual.origin() == url.origin())
            || (url.scheme() == "https" && self.domains.iter().any(is_below))
    }

    /// Servers that people run themselves take `top_k`, and most hosted ones do not.
    pub(crate) fn has_top_k(&self, is_own_endpoint: bool) -> bool {
        self.has_top_k || (!is_own_endpoint && self.domains.is_empty())
    }
}

impl Provider {
    pub fn kind(self) -> ProviderKind {
        match self {
            Self::Echo | Self::Api(_) => ProviderKind::Model,
            Self::Copilot | Self::Acp => ProviderKind::Agent,
        }
    }

    /// Returns the `kind` by which a definition refers to an agent's own tools.
    pub(crate) fn own_tools_kind(self) -> Option<&'static str> {
        match self {
            Self::Copilot => Some(COPILOT_TOOLS),
            Self::Acp => Some(ACP_TOOLS),
            Self::Echo | Self::Api(_) => None,
        }
    }

    /// Returns whether an empty answer is a success. `echo` repeats its input, which may be empty,
    /// and an ACP agent may end its turn with a call.
    pub fn may_answer_empty(self) -> bool {
        matches!(self, Self::Echo | Self::Acp)
    }

    pub fn names() -> impl Iterator<Item = &'static str> {
        Api::ALL.iter().map(|api| api.name).chain(["acp", "github-copilot", "echo"])
    }

    pub fn named(name: &str) -> Result<Self, Problem> {
        match name {
            "echo" => Ok(Self::Echo),
            // A store puts this in the place of a definition that it has lost.
            "lost" => Err(Problem {
                code: outrigger_wire::Code::DataLoss,
                ..Problem::invalid(
                    "",
                    "is lost to damage in the store, so the session can take no turn; export what is left of it, or delete it",
                )
            }),
            "acp" => Ok(Self::Acp),
            "github-copilot" => Ok(Self::Copilot),
            "github-models" => Err(Problem::unsupported(
                "provider",
                "`github-models`, since GitHub has retired that service; use `github-copilot` with \
                 the same token, `azure-openai` or `openrouter`, or `openai` with an endpoint",
            )),
            _ => Api::ALL.iter().find(|api| api.name == name).map(Self::Api).ok_or_else(|| {
                let names = Vec::from_iter(Self::names()).join("`, `");
                Problem::unsupported("provider", &format!("`{name:.64}`; it has `{names}`"))
            }),
        }
    }
}
