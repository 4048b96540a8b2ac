//! Forwards the CLI's model requests, which the node sends with the model's key added.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use github_copilot_sdk::copilot_request_handler::{
    CopilotHttpRequest, CopilotHttpResponse, CopilotRequestContext, CopilotRequestError,
    CopilotRequestHandler, CopilotWebSocketHandler, CopilotWebSocketResponse,
};
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderName, Method};
use outrigger_manifest::Wire;
use outrigger_models::{Endpoint, SecretMask, client, stalled, unreachable};
use outrigger_wire::{Code, Error, Operation};
use url::Url;

use crate::CliConfig;
use crate::credential::Credential;
use crate::failure::{self, Rejection};
use crate::github::MODEL_LIST_PATH;
use crate::hooks::Hooks;
use crate::stall;
use crate::state::{Admission, MAIN, is_conversation};

/// The endpoint as the CLI knows it. The name cannot resolve, so only the hook can serve it.
pub(crate) const PLACEHOLDER_URL: &str = "https://model.invalid/v1";
/// The header that identifies the user input which a request includes.
pub(crate) const TAG_HEADER: &str = "x-outrigger-input";
/// The header with which GitHub lets a request use the model that it chose for `auto`.
const SESSION_TOKEN: &str = "copilot-session-token";
/// These headers are not forwarded: they belong to one connection, or are ours.
const DROPPED_HEADERS: [&str; 6] =
    ["accept-encoding", "connection", "content-length", "host", "transfer-encoding", TAG_HEADER];
const MAX_ERROR_BYTES: usize = 64 << 10;
const PAYMENT_REQUIRED: u16 = 402;

pub(crate) struct Forwarder {
    pub(crate) setup: Arc<CliConfig>,
    pub(crate) hooks: Hooks,
}

struct PreparedRequest {
    request: reqwest::RequestBuilder,
    /// The secrets in the request, which are masked in an error response.
    secrets: SecretMask,
}

/// The secret in a header's value, which may start with a scheme.
fn header_secret(value: &str) -> Option<String> {
    value.split_whitespace().last().map(String::from)
}

fn filter_headers(headers: &HeaderMap, is_kept: impl Fn(&HeaderName) -> bool) -> HeaderMap {
    let kept = headers.iter().filter(|(name, _)| is_kept(name));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}

fn buffered_response(status: u16, headers: HeaderMap, body: String) -> CopilotHttpResponse {
    CopilotHttpResponse::new(status, None, headers, stream::iter([Ok(Bytes::from(body))]).boxed())
}

/// Builds a response with a status that the CLI does not retry.
fn bad_request(message: &str) -> CopilotHttpResponse {
    let body = serde_json::json!({"error": {"message": message}});
    buffered_response(400, HeaderMap::new(), body.to_string())
}

impl Forwarder {
    fn prepare(&self, request: &CopilotHttpRequest) -> Result<PreparedRequest, Error> {
        let CliConfig { model, host, github, .. } = &*self.setup;
        if let Some(github) = github {
            let url = Url::parse(&request.url).ok().filter(|url| github.serves(url));
            let methods = [Method::GET, Method::POST];
            let method = methods.into_iter().find(|method| method.as_str() == request.method);
            let (method, url) =
                method.zip(url).ok_or_else(|| self.refuse_foreign_request(request))?;
            let headers =
                filter_headers(&request.headers, |name| !DROPPED_HEADERS.contains(&name.as_str()));
            let tokens = [headers.get(AUTHORIZATION), headers.get(SESSION_TOKEN)];
            let secrets = tokens
                .into_iter()
                .filter_map(|value| header_secret(value?.to_str().ok()?))
                .collect();
            let request = client(&url, &host.name)?.request(method, url).headers(headers);
            return Ok(PreparedRequest { request, secrets: SecretMask::new(secrets) });
        }
        let path = if model.wire() == Wire::Responses { "responses" } else { "chat/completions" };
        if request.method != "POST" || request.url != format!("{PLACEHOLDER_URL}/{path}") {
            return Err(self.refuse_foreign_request(request));
        }
        let endpoint = Endpoint::new(model, host)?;
        let headers =
            filter_headers(&request.headers, |name| name == ACCEPT || name == CONTENT_TYPE);
        let request = endpoint.request(Method::POST, &path.split('/').collect::<Vec<_>>(), &[]);
        Ok(PreparedRequest { request: request.headers(headers), secrets: endpoint.secrets })
    }

    fn refuse_foreign_request(&self, request: &CopilotHttpRequest) -> Error {
        let origin = Url::parse(&request.url).ok().map(|url| url.origin().ascii_serialization());
        self.setup.guard.refused(&origin.unwrap_or_default());
        let advice = match self.setup.github {
            Some(_) => {
                " With data residency, set `GH_HOST` for that node to the account's `TENANT.ghe.com`."
            }
            None => "",
        };
        let message = format!(
            "Copilot on `{}` made a model request that is not for the model's endpoint. It was not sent.{advice}",
            self.setup.host.name
        );
        Operation::Model.error(Code::Unauthorized, message)
    }

    /// Interprets GitHub's error response to a request of this agent.
    fn github_error(&self, agent: &str, status: u16, body: &str) -> Error {
        let CliConfig { model, host, .. } = &*self.setup;
        let machine = &host.name;
        match Rejection::classify(status, body) {
            Some(Rejection::NoQuota) => failure::no_quota(machine),
            Some(Rejection::UnknownModel) => {
                failure::unknown_model(machine, (agent == MAIN).then_some(&model.id))
            }
            Some(Rejection::Filtered) => failure::filtered(machine),
            Some(Rejection::TooLong) => failure::too_long(machine),
            None => match (status, Credential::read(&self.setup)) {
                (401, Ok(Some(credential))) => credential.rejected(),
                (403, Ok(Some(credential))) => credential.forbidden(),
                _ => outrigger_models::Rejection::new(Some(status), body).error(machine, true),
            },
        }
    }

    /// Returns the response, and the error that fails the step if the CLI does not retry.
    async fn send(
        &self,
        agent: &str,
        request: CopilotHttpRequest,
    ) -> (CopilotHttpResponse, Option<Error>) {
        let machine = &self.setup.host.name;
        let is_github = self.setup.github.is_some();
        let PreparedRequest { request: sent, secrets } = match self.prepare(&request) {
            Ok(prepared) => prepared,
            Err(error) => return (bad_request("The request was not sent."), Some(error)),
        };
        let limit = self.setup.model.timeout;
        let Ok(response) = tokio::time::timeout(limit, sent.body(request.body).send()).await else {
            return (bad_request("The endpoint gave no answer."), Some(stalled(machine, limit)));
        };
        let mut response = match response {
            Ok(response) => response,
            Err(error) => {
                let failure = if is_github {
                    failure::github_unreachable(machine)
                } else {
                    unreachable(machine)
                };
                return (
                    buffered_response(502, HeaderMap::new(), String::new()),
                    Some(failure.because(&error)),
                );
            }
        };
        let status = response.status();
        // A `location` would have the CLI ask again, and other headers may echo a key.
        let headers =
            filter_headers(response.headers(), |name| name == CONTENT_TYPE || name == RETRY_AFTER);
        if status.is_success() {
            let body = response
                .bytes_stream()
                .map_err(|error| CopilotRequestError::Upstream(error.without_url().to_string()));
            let shared = self.hooks.shared.clone();
            let agent = agent.to_owned();
            let error = stalled(machine, limit);
            // The CLI would ask again, and wait as long each time.
            let body = stall::with_stall_timeout(body, limit, move || {
                shared.update(|state| state.fail_step(&agent, error));
                CopilotRequestError::message("The endpoint gave no answer.")
            });
            return (CopilotHttpResponse::new(status.as_u16(), None, headers, body), None);
        }
        let mut body = Vec::new();
        while body.len() < MAX_ERROR_BYTES
            && let Ok(Ok(Some(chunk))) = tokio::time::timeout(limit, response.chunk()).await
        {
            body.extend(chunk);
        }
        let masked = secrets.mask(&String::from_utf8_lossy(&body));
        let mut status = status.as_u16();
        let failure = if is_github {
            self.github_error(agent, status, &masked)
        } else {
            outrigger_models::Rejection::new(Some(status), &masked)
                .error(machine, !secrets.is_empty())
        };
        // The CLI would take a 429 for a rate limit, and keep asking.
        if failure.code() == Code::NoCredit {
            status = PAYMENT_REQUIRED;
        }
        (buffered_response(status, headers, masked.clone()), Some(failure.noting(masked)))
    }

    async fn serve(
        &self,
        request: CopilotHttpRequest,
        context: &CopilotRequestContext,
    ) -> CopilotHttpResponse {
        let shared = &self.hooks.shared;
        let agent = self.hooks.agent(context.agent_id.as_deref());
        let is_step = context.interaction_type.as_deref().is_some_and(is_conversation);
        if is_step {
            let tag = request.headers.get(TAG_HEADER).and_then(|tag| tag.to_str().ok());
            shared.update(|state| state.wake(agent));
            match shared.wait_for(|state| state.admit(agent, tag)).await {
                Admission::Allowed => {}
                Admission::Outdated => return std::future::pending().await,
                Admission::Refused => {
                    return bad_request("The user has stopped this agent.");
                }
            }
        }
        let is_model_list = Url::parse(&request.url).is_ok_and(|url| url.path() == MODEL_LIST_PATH);
        let (response, failure) = self.send(agent, request).await;
        match failure {
            Some(failure) if is_step => shared.update(|state| state.record_failure(agent, failure)),
            _ if is_model_list => shared.update(|state| state.record_model_list(failure)),
            // The CLI goes on without the answer to any other request, so this fails no step.
            Some(failure) => failure.log(),
            None => {}
        }
        response
    }
}

#[async_trait]
impl CopilotRequestHandler for Forwarder {
    async fn send_request(
        &self,
        request: CopilotHttpRequest,
        context: &CopilotRequestContext,
    ) -> Result<CopilotHttpResponse, CopilotRequestError> {
        tokio::select! {
            biased;
            () = context.cancel.cancelled() => Err(CopilotRequestError::message("cancelled")),
            () = self.hooks.shared.wait_for(|state| state.has_ended().then_some(())) => {
                Err(CopilotRequestError::ConnectionClosed)
            }
            response = self.serve(request, context) => Ok(response),
        }
    }

    async fn open_websocket(
        &self,
        _: &CopilotRequestContext,
        _: CopilotWebSocketResponse,
    ) -> Result<Box<dyn CopilotWebSocketHandler>, CopilotRequestError> {
        Err(CopilotRequestError::message("only HTTP is carried"))
    }
}
