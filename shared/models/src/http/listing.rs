//! Listing and describing an endpoint's models.

use std::time::Duration;

use outrigger_manifest::{Model, Wire};
use outrigger_wire::{Code, Error, Operation};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::failure::Failure;
use super::rejection::Rejection;
use super::wire::bare_name;
use super::{Endpoint, body};
use crate::Host;

const LIST_TIMEOUT: Duration = Duration::from_secs(30);
/// This is short, because a step waits for the description but can do without it.
const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_PAGES: usize = 64;
/// Ollama takes memory for all of the context at once, so a longer one is loaded only on request.
const OLLAMA_MAX_CONTEXT: u32 = 65_536;

/// The members in which different servers give a model's context window.
const WINDOW_MEMBERS: &[&str] = &[
    "/max_input_tokens",
    "/inputTokenLimit",
    "/context_length",
    "/context_window",
    "/max_context_length",
    "/max_model_len",
    "/meta/n_ctx",
];

/// A model that an endpoint offers.
#[derive(Debug)]
pub struct ModelInfo {
    pub id: String,
    /// The context window in tokens, if the endpoint states it.
    pub context_window: Option<u32>,
    pub(super) max_output: Option<u32>,
}

fn tokens(value: &Value) -> Option<u32> {
    u32::try_from(value.as_u64()?).ok().filter(|tokens| *tokens > 0)
}

impl ModelInfo {
    fn read(entry: &Value) -> Option<Self> {
        let id = entry["id"].as_str().or(entry["name"].as_str())?;
        let context_window =
            WINDOW_MEMBERS.iter().find_map(|member| tokens(entry.pointer(member)?));
        Some(Self {
            id: bare_name(id).into(),
            context_window,
            max_output: tokens(&entry["max_tokens"]),
        })
    }
}

async fn fetch(request: RequestBuilder) -> Result<Value, Failure> {
    let response =
        request.timeout(LIST_TIMEOUT).send().await.map_err(Failure::from_request_error)?;
    if !response.status().is_success() {
        return Err(Failure::Rejected(Rejection::read(response).await));
    }
    Ok(serde_json::from_str(&body::text(response, body::MAX_EVENT_BYTES).await).unwrap_or_default())
}

/// Returns `None` if the endpoint's response is not a list.
async fn all_pages(endpoint: &Endpoint, wire: Wire) -> Result<Option<Vec<ModelInfo>>, Failure> {
    let (path, size, cursor_name): (&[&str], _, _) = match wire {
        Wire::Anthropic => (&["models"], Some(("limit", "1000")), "after_id"),
        Wire::Gemini => (&["models"], Some(("pageSize", "1000")), "pageToken"),
        Wire::Ollama => (&["api", "tags"], None, ""),
        Wire::Responses | Wire::ChatCompletions => (&["models"], None, "after"),
    };
    let mut models = Vec::new();
    let mut cursor = None::<String>;
    for _ in 0..MAX_PAGES {
        let query: Vec<_> =
            size.into_iter().chain(cursor.as_deref().map(|cursor| (cursor_name, cursor))).collect();
        let page = fetch(endpoint.request(Method::GET, path, &query)).await?;
        let Some(entries) =
            [&page["data"], &page["models"], &page].into_iter().find_map(Value::as_array)
        else {
            return Ok(None);
        };
        let can_chat = |entry: &&Value| {
            let methods = entry["supportedGenerationMethods"].as_array();
            methods.is_none_or(|methods| methods.contains(&json!("generateContent")))
        };
        models.extend(entries.iter().filter(can_chat).filter_map(ModelInfo::read));
        let next = page["last_id"]
            .as_str()
            .filter(|_| page["has_more"] == true)
            .or(page["nextPageToken"].as_str());
        match next.filter(|next| !next.is_empty() && Some(*next) != cursor.as_deref()) {
            Some(next) => cursor = Some(next.into()),
            None => break,
        }
    }
    Ok(Some(models))
}

/// Lists the models at the endpoint of `model`, whose own id does not matter.
pub async fn list(model: &Model, host: &Host) -> Result<Vec<ModelInfo>, Error> {
    let endpoint = Endpoint::new(model, host)?;
    let listed = all_pages(&endpoint, model.wire()).await;
    listed.map_err(|failure| failure.into_error(&endpoint, &host.name))?.ok_or_else(|| {
        let message =
            "The endpoint's answer is not a list of models. Check that it is the API's base URL.";
        Operation::Model.error(Code::Unavailable, message)
    })
}

/// Returns `None` if the endpoint does not describe the model in time.
pub(super) async fn describe(endpoint: &Endpoint, model: &Model) -> Option<ModelInfo> {
    let name = bare_name(&model.wire_name);
    let wire = model.wire();
    let described = async {
        if wire == Wire::Ollama {
            let request = endpoint.request(Method::POST, &["api", "show"], &[]);
            return Some(parse_ollama_show(
                &fetch(request.json(&json!({"model": name}))).await.ok()?,
            ));
        }
        // This also resolves an alias, which no list has.
        if !wire.is_openai()
            && let Ok(entry) = fetch(endpoint.request(Method::GET, &["models", name], &[])).await
        {
            return ModelInfo::read(&entry);
        }
        all_pages(endpoint, wire).await.ok()??.into_iter().find(|listed| listed.id == name)
    };
    tokio::time::timeout(DESCRIBE_TIMEOUT, described).await.ok()?
}

/// Reads Ollama's `/api/show`. The window is what the Modelfile asks for, or else the model's
/// length.
fn parse_ollama_show(show: &Value) -> ModelInfo {
    let info = show["model_info"].as_object().into_iter().flatten();
    let is_length =
        |name: &str| name.split_once('.').is_some_and(|(_, suffix)| suffix == "context_length");
    let length = info.filter(|(name, _)| is_length(name)).find_map(|(_, value)| tokens(value));
    let mut parameters = show["parameters"].as_str().unwrap_or_default().lines();
    let chosen =
        parameters.find_map(|line| line.strip_prefix("num_ctx")?.trim().parse::<u32>().ok());
    let wanted = chosen.or(length.map(|_| OLLAMA_MAX_CONTEXT));
    ModelInfo {
        id: String::new(),
        context_window: wanted.into_iter().chain(length).min(),
        max_output: None,
    }
}
