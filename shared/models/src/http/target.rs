//! Where a model's requests go, and with which key.

use std::collections::BTreeMap;

use genai::adapter::AdapterKind;
use genai::chat::ReasoningEffort;
use genai::resolver::{AuthData, Endpoint};
use genai::{ModelIden, ServiceTarget};
use outrigger_manifest::{Model, Provider, placeholder};
use outrigger_wire::{Code, Error, Operation};
use url::Url;

use crate::Host;

struct Api {
    adapter: AdapterKind,
    default_endpoint: Option<&'static str>,
    /// Below the endpoint.
    path: &'static str,
    usual_key: Option<&'static str>,
    /// The header that carries the key, and what comes before the key in it.
    key_header: (&'static str, &'static str),
}

fn api(provider: Provider, uses_responses: bool) -> Api {
    let openai = Api {
        adapter: if uses_responses { AdapterKind::OpenAIResp } else { AdapterKind::OpenAI },
        default_endpoint: Some("https://api.openai.com/v1"),
        path: if uses_responses { "responses" } else { "chat/completions" },
        usual_key: Some("OPENAI_API_KEY"),
        key_header: ("authorization", "Bearer "),
    };
    match provider {
        Provider::OpenAi | Provider::Echo => openai,
        Provider::Copilot => Api { default_endpoint: None, usual_key: None, ..openai },
        Provider::AzureOpenAi => Api {
            default_endpoint: None,
            usual_key: Some("AZURE_OPENAI_API_KEY"),
            key_header: ("api-key", ""),
            ..openai
        },
        Provider::GitHubModels => Api {
            default_endpoint: Some("https://models.github.ai/inference"),
            usual_key: Some("GITHUB_TOKEN"),
            ..openai
        },
        Provider::Ollama => Api {
            adapter: AdapterKind::Ollama,
            default_endpoint: Some("http://localhost:11434"),
            path: "api/chat",
            usual_key: None,
            ..openai
        },
        Provider::Anthropic => Api {
            adapter: AdapterKind::Anthropic,
            default_endpoint: Some("https://api.anthropic.com/v1"),
            path: "messages",
            usual_key: Some("ANTHROPIC_API_KEY"),
            key_header: ("x-api-key", ""),
        },
    }
}

/// A request's URL and headers, with the key in them.
pub struct Head {
    adapter: AdapterKind,
    pub url: Url,
    pub headers: BTreeMap<String, String>,
}

impl Head {
    pub fn new(provider: Provider, model: &Model, host: &Host) -> Result<Self, Error> {
        let api = api(provider, model.uses_responses);
        let (url, headers) = request_head(&api, model, host)?;
        Ok(Self { adapter: api.adapter, url, headers })
    }

    pub(super) fn into_target(self, model: &Model) -> ServiceTarget {
        // genai drops what comes before a `::`, and reads an ending such as `-high` as an option.
        // The real name is put back in the body.
        let guard =
            if ReasoningEffort::from_model_name(&model.wire_name).0.is_some() { " " } else { "" };
        ServiceTarget {
            endpoint: Endpoint::from_owned(self.url.as_str()),
            model: ModelIden::new(self.adapter, format!("model::{}{guard}", model.wire_name)),
            auth: AuthData::RequestOverride {
                url: self.url.into(),
                headers: Vec::from_iter(self.headers).into(),
            },
        }
    }
}

fn request_head(
    api: &Api,
    model: &Model,
    host: &Host,
) -> Result<(Url, BTreeMap<String, String>), Error> {
    let endpoint = model.endpoint.as_deref().or(api.default_endpoint).unwrap_or_default();
    let url = Url::parse(endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = url.ok_or_else(|| {
        let message =
            "Set `model.connection.endpoint` to the API's base URL, with `http://` or `https://`.";
        Operation::Model.error(Code::InvalidRequest, message)
    })?;
    let is_azure = model.provider == Ok(Provider::AzureOpenAi);
    let is_providers_own = Some(endpoint.trim_end_matches('/')) == api.default_endpoint
        || (is_azure
            && url.scheme() == "https"
            && url.domain().is_some_and(|d| d.ends_with(".openai.azure.com")));
    let base = match url.path().trim_end_matches('/') {
        "" if is_azure => "/openai/v1",
        base => base,
    };
    url.set_path(&format!("{base}/{}", api.path));

    let expand = |text: &str| placeholder::expand(text, &host.variables);
    let usual_key = api.usual_key.filter(|_| is_providers_own).map(|name| format!("${{{name}}}"));
    let mut headers = BTreeMap::new();
    if api.adapter == AdapterKind::Anthropic {
        headers.insert("anthropic-version".into(), "2023-06-01".into());
    }
    for (name, value) in &model.headers {
        headers.insert(name.to_ascii_lowercase(), expand(value)?);
    }
    let (key_header, scheme) = api.key_header;
    let usual_key = usual_key.filter(|_| !headers.contains_key(key_header));
    if let Some(key) = model.api_key.as_ref().or(usual_key.as_ref()) {
        headers.insert(key_header.into(), format!("{scheme}{}", expand(key)?.trim()));
    }
    Ok((url, headers))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Nothing is dialled.
    fn head(provider: &str, endpoint: Option<&str>) -> Result<(String, Vec<String>), Code> {
        let written =
            json!({"id": "m", "provider": provider, "connection": {"endpoint": endpoint}});
        let model = Model::read(&written).unwrap().0;
        let unset = || Operation::Model.error(Code::LaunchFailed, "unset");
        let variables = move |name: &str| {
            (name != "GITHUB_TOKEN").then(|| name.to_lowercase()).ok_or_else(unset)
        };
        let host = Host { name: "gpu".into(), variables: Box::new(variables) };
        let head =
            Head::new(model.provider.clone().unwrap(), &model, &host).map_err(|e| e.code())?;
        Ok((
            head.url.into(),
            head.headers.into_values().filter(|value| value.contains("key")).collect(),
        ))
    }

    #[test]
    fn the_usual_key_goes_only_to_the_providers_own_endpoint() {
        let (url, keys) = head("openai", None).unwrap();
        assert_eq!(url, "https://api.openai.com/v1/chat/completions");
        assert_eq!(keys, ["Bearer openai_api_key"]);
        assert_eq!(head("azure-openai", Some("https://r.openai.azure.com")).unwrap().1.len(), 1);
        for provider in ["openai", "azure-openai", "anthropic"] {
            assert_eq!(head(provider, Some("https://example.com/v1")).unwrap().1, [""; 0]);
        }
        assert_eq!(head("github-models", None), Err(Code::LaunchFailed));
    }

    #[test]
    fn an_endpoint_keeps_its_path_and_query() {
        let (url, _) =
            head("azure-openai", Some("https://example.com/d/x/?api-version=1")).unwrap();
        assert_eq!(url, "https://example.com/d/x/chat/completions?api-version=1");
        assert_eq!(head("openai", Some("localhost:8080")), Err(Code::InvalidRequest));
    }
}
