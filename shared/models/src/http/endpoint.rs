//! Where a model's requests go, and with which key.

use outrigger_manifest::{Api, Model, Provider, Wire, placeholder};
use outrigger_wire::{Code, Error, Operation};
use parking_lot::Mutex;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Method, RequestBuilder};
use url::Url;

use super::{SecretMask, client};
use crate::Host;

/// A base URL, with the headers that go to it.
pub struct Endpoint {
    client: Client,
    base: Url,
    headers: HeaderMap,
    /// The keys and the secrets' values that are sent.
    pub secrets: SecretMask,
    pub(super) api: &'static Api,
}

fn invalid(message: &str) -> Error {
    Operation::Model.error(Code::InvalidRequest, message)
}

impl Endpoint {
    /// Resolves the model's placeholders. It opens no connection.
    pub fn new(model: &Model, host: &Host) -> Result<Self, Error> {
        let api = match model.provider {
            Ok(Provider::Api(api)) => api,
            _ => Api::COMPATIBLE,
        };
        let base = base_url(api, model)?;
        let secrets = Mutex::new(Vec::new());
        let resolve = |name: &str| {
            let value = (host.variables)(name)?.trim().to_owned();
            secrets.lock().push(value.clone());
            Ok(value)
        };
        let mut headers = HeaderMap::new();
        if api.wire == Wire::Anthropic {
            insert_header(&mut headers, "anthropic-version", "2023-06-01")?;
        }
        for (name, value) in &model.headers {
            insert_header(&mut headers, name, &placeholder::expand(value, &resolve)?)?;
        }
        let (key_header, scheme) = api.key_header;
        let takes_default_key = model.has_own_endpoint() && !headers.contains_key(key_header);
        let key = match (&model.api_key, api.key_name) {
            (Some(written), _) => Some(placeholder::expand(written, &resolve)?.trim().to_owned()),
            (None, Some(name)) if takes_default_key => Some(resolve(name)?),
            (None, _) => None,
        };
        if let Some(key) = &key {
            insert_header(&mut headers, key_header, &format!("{scheme}{key}"))?;
        }
        let mut secrets = secrets.into_inner();
        secrets.extend(key.into_iter().chain(base.password().map(String::from)));
        let is_key = |name: &HeaderName| name == "authorization" || name.as_str().ends_with("key");
        let keys = headers.iter().filter(|(name, _)| is_key(name));
        secrets.extend(
            keys.filter_map(|(_, value)| Some(value.to_str().ok()?.rsplit(' ').next()?.to_owned())),
        );
        let secrets = SecretMask::new(secrets);
        Ok(Self { client: client(&base, &host.name)?, base, headers, secrets, api })
    }

    pub fn base(&self) -> &Url {
        &self.base
    }

    /// Builds a request for these path segments below the base URL, whose query is kept.
    pub fn request(
        &self,
        method: Method,
        segments: &[&str],
        query: &[(&str, &str)],
    ) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        for (name, value) in query {
            url.query_pairs_mut().append_pair(name, value);
        }
        self.client.request(method, url).headers(self.headers.clone())
    }
}

fn base_url(api: &Api, model: &Model) -> Result<Url, Error> {
    let parse = |text| Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = model.endpoint.as_deref().or(api.endpoint).and_then(parse).ok_or_else(|| {
        invalid(
            "Give the API's base URL, with `http://` or `https://`, as `--endpoint` or \
             `model.connection.endpoint`.",
        )
    })?;
    if url.path() == "/" {
        let own = api.endpoint.filter(|_| model.has_own_endpoint()).and_then(parse);
        url.set_path(own.as_ref().map_or(api.default_path, Url::path));
    }
    Ok(url)
}

fn insert_header(headers: &mut HeaderMap, name: &str, value: &str) -> Result<(), Error> {
    let name = HeaderName::try_from(name)
        .map_err(|_| invalid("The model's `headers` has a name that HTTP cannot carry."))?;
    let mut value = HeaderValue::try_from(value).map_err(|_| {
        invalid(
            "The model's key or a header has a line break or a control character. Set it again.",
        )
    })?;
    value.set_sensitive(true);
    headers.insert(name, value);
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// This opens no connection. Each secret's value is its name in lower case.
    fn endpoint(provider: &str, url: Option<&str>) -> Result<(Model, Endpoint), Code> {
        let written = json!({"id": "m", "provider": provider, "connection": {"endpoint": url}});
        let model = Model::read(&written).unwrap().0;
        let host = Host { name: "gpu".into(), variables: Box::new(|name| Ok(name.to_lowercase())) };
        let endpoint = Endpoint::new(&model, &host).map_err(|error| error.code())?;
        Ok((model, endpoint))
    }

    /// The URL of `x`, the wire, and the header with the key.
    fn target(provider: &str, url: Option<&str>) -> String {
        let (model, endpoint) = endpoint(provider, url).unwrap();
        let request = endpoint.request(Method::GET, &["x"], &[]).build().unwrap();
        let headers = request
            .headers()
            .iter()
            .map(|(name, value)| format!(" {name}: {}", value.to_str().unwrap()));
        let key: String = headers.filter(|header| header.ends_with("key")).collect();
        format!("{} {:?}{key}", request.url(), model.wire())
    }

    #[test]
    fn each_provider_has_its_own_endpoint_wire_and_key() {
        for (provider, expected) in [
            ("anthropic", "https://api.anthropic.com/v1/x Anthropic x-api-key: anthropic_api_key"),
            (
                "openai",
                "https://api.openai.com/v1/x Responses authorization: Bearer openai_api_key",
            ),
            (
                "gemini",
                "https://generativelanguage.googleapis.com/v1beta/x Gemini x-goog-api-key: gemini_api_key",
            ),
            ("ollama", "http://localhost:11434/x Ollama"),
            (
                "openrouter",
                "https://openrouter.ai/api/v1/x ChatCompletions authorization: Bearer openrouter_api_key",
            ),
            (
                "deepseek",
                "https://api.deepseek.com/v1/x ChatCompletions authorization: Bearer deepseek_api_key",
            ),
            (
                "mistral",
                "https://api.mistral.ai/v1/x ChatCompletions authorization: Bearer mistral_api_key",
            ),
            (
                "groq",
                "https://api.groq.com/openai/v1/x ChatCompletions authorization: Bearer groq_api_key",
            ),
            ("xai", "https://api.x.ai/v1/x ChatCompletions authorization: Bearer xai_api_key"),
        ] {
            assert_eq!(target(provider, None), expected);
        }
        assert_eq!(target("openai", Some("https://api.openai.com")), target("openai", None));
    }

    #[test]
    fn the_usual_key_and_responses_are_only_for_the_providers_own_endpoint() {
        for host in
            ["r.openai.azure.com", "r.services.ai.azure.com", "r.cognitiveservices.azure.com"]
        {
            assert_eq!(
                target("azure-openai", Some(&format!("https://{host}"))),
                format!("https://{host}/openai/v1/x Responses api-key: azure_openai_api_key")
            );
        }
        for url in [
            "https://example.com/v1",
            "http://api.openai.com/v1",
            "https://api.openai.com.example.com/v1",
            "http://r.openai.azure.com/v1",
            "https://notopenai.azure.com/v1",
        ] {
            for provider in ["openai", "azure-openai"] {
                assert_eq!(target(provider, Some(url)), format!("{url}/x ChatCompletions"));
            }
        }
    }

    #[test]
    fn an_endpoint_keeps_its_path_and_query() {
        assert_eq!(
            target(
                "azure-openai",
                Some("https://r.openai.azure.com/openai/deployments/d/?api-version=1")
            ),
            "https://r.openai.azure.com/openai/deployments/d/x?api-version=1 ChatCompletions api-key: azure_openai_api_key"
        );
        assert_eq!(endpoint("openai", Some("localhost:8080")).err(), Some(Code::InvalidRequest));
    }
}
