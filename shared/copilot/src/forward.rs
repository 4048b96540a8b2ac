//! The CLI's model requests, which leave from the node and get their key there.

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
use outrigger_models::{Endpoint, Secrets, client, stalled, unreachable};
use outrigger_wire::{Code, Error, Operation};
use url::Url;

use crate::Setup;
use crate::credential::Credential;
use crate::failure::{self, Rejection};
use crate::github::MODEL_LIST_PATH;
use crate::hooks::Hooks;
use crate::stall;
use crate::state::{Admission, MAIN, is_conversation};

/// The endpoint as the CLI knows it. The name cannot resolve, so only the hook can serve it.
pub(crate) const STAND_IN: &str = "https://model.invalid/v1";
/// The header that ties a request to the input that it has.
pub(crate) const TAG: &str = "x-outrigger-input";
/// The header with which GitHub lets a request use the model that it chose for `auto`.
const SESSION_TOKEN: &str = "copilot-session-token";
/// These belong to one connection, or are ours.
const NOT_PASSED: [&str; 6] =
    ["accept-encoding", "connection", "content-length", "host", "transfer-encoding", TAG];
const REFUSAL_BYTES: usize = 64 << 10;
const PAYMENT_REQUIRED: u16 = 402;

pub(crate) struct Forwarder {
    pub(crate) setup: Arc<Setup>,
    pub(crate) hooks: Hooks,
}

/// A request as it is to be sent.
struct Prepared {
    request: reqwest::RequestBuilder,
    /// Those in it, which no refusal may echo.
    secrets: Secrets,
}

/// The secret in a header's value, which may start with a scheme.
fn secret(value: &str) -> Option<String> {
    value.split_whitespace().last().map(String::from)
}

fn only(headers: &HeaderMap, is_kept: impl Fn(&HeaderName) -> bool) -> HeaderMap {
    let kept = headers.iter().filter(|(name, _)| is_kept(name));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}

fn whole(status: u16, headers: HeaderMap, body: String) -> CopilotHttpResponse {
    CopilotHttpResponse::new(status, None, headers, stream::iter([Ok(Bytes::from(body))]).boxed())
}

/// A status after which the CLI does not try again.
fn refused(why: &str) -> CopilotHttpResponse {
    whole(400, HeaderMap::new(), serde_json::json!({"error": {"message": why}}).to_string())
}

impl Forwarder {
    fn prepare(&self, request: &CopilotHttpRequest) -> Result<Prepared, Error> {
        let Setup { model, host, github, .. } = &*self.setup;
        if let Some(github) = github {
            let url = Url::parse(&request.url).ok().filter(|url| github.serves(url));
            let method =
                [Method::GET, Method::POST].into_iter().find(|it| it.as_str() == request.method);
            let (method, url) = method.zip(url).ok_or_else(|| self.foreign(request))?;
            let headers = only(&request.headers, |name| !NOT_PASSED.contains(&name.as_str()));
            let tokens = [headers.get(AUTHORIZATION), headers.get(SESSION_TOKEN)];
            let secrets =
                tokens.into_iter().filter_map(|value| secret(value?.to_str().ok()?)).collect();
            let request = client(&url, &host.name)?.request(method, url).headers(headers);
            return Ok(Prepared { request, secrets: Secrets::new(secrets) });
        }
        let path = if model.wire() == Wire::Responses { "responses" } else { "chat/completions" };
        if request.method != "POST" || request.url != format!("{STAND_IN}/{path}") {
            return Err(self.foreign(request));
        }
        let endpoint = Endpoint::new(model, host)?;
        let passed = only(&request.headers, |name| name == ACCEPT || name == CONTENT_TYPE);
        let request = endpoint.request(Method::POST, &Vec::from_iter(path.split('/')), &[]);
        Ok(Prepared { request: request.headers(passed), secrets: endpoint.secrets })
    }

    fn foreign(&self, request: &CopilotHttpRequest) -> Error {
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

    /// What a failed response from GitHub to a request of this agent means.
    fn github_refusal(&self, agent: &str, status: u16, body: &str) -> Error {
        let Setup { model, host, .. } = &*self.setup;
        let machine = &host.name;
        match Rejection::of(status, body) {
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

    /// The response, and what the step fails with if the CLI gives up on it.
    async fn send(
        &self,
        agent: &str,
        request: CopilotHttpRequest,
    ) -> (CopilotHttpResponse, Option<Error>) {
        let machine = &self.setup.host.name;
        let is_github = self.setup.github.is_some();
        let Prepared { request: sent, secrets } = match self.prepare(&request) {
            Ok(prepared) => prepared,
            Err(error) => return (refused("The request was not sent."), Some(error)),
        };
        let limit = self.setup.model.timeout;
        let Ok(response) = tokio::time::timeout(limit, sent.body(request.body).send()).await else {
            return (refused("The endpoint gave no answer."), Some(stalled(machine, limit)));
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
                    whole(502, HeaderMap::new(), String::new()),
                    Some(failure.because(&error)),
                );
            }
        };
        let status = response.status();
        // A `location` would have the CLI ask again, and other headers may echo a key.
        let headers = only(response.headers(), |name| name == CONTENT_TYPE || name == RETRY_AFTER);
        if status.is_success() {
            let body = response
                .bytes_stream()
                .map_err(|error| CopilotRequestError::Upstream(error.without_url().to_string()));
            let (shared, agent, error) =
                (self.hooks.shared.clone(), agent.to_owned(), stalled(machine, limit));
            // The CLI would ask again, and wait as long each time.
            let body = stall::watched(body, limit, move || {
                shared.change(|state| state.fail_step(&agent, error));
                CopilotRequestError::message("The endpoint gave no answer.")
            });
            return (CopilotHttpResponse::new(status.as_u16(), None, headers, body), None);
        }
        let mut body = Vec::new();
        while body.len() < REFUSAL_BYTES
            && let Ok(Ok(Some(chunk))) = tokio::time::timeout(limit, response.chunk()).await
        {
            body.extend(chunk);
        }
        let said = secrets.mask(&String::from_utf8_lossy(&body));
        let mut status = status.as_u16();
        let failure = if is_github {
            self.github_refusal(agent, status, &said)
        } else {
            outrigger_models::Rejection::new(Some(status), &said)
                .error(machine, !secrets.is_empty())
        };
        // The CLI would take a 429 for a rate limit, and keep asking.
        if failure.code() == Code::NoCredit {
            status = PAYMENT_REQUIRED;
        }
        (whole(status, headers, said.clone()), Some(failure.noting(said)))
    }

    async fn serve(
        &self,
        request: CopilotHttpRequest,
        context: &CopilotRequestContext,
    ) -> CopilotHttpResponse {
        let (shared, agent) = (&self.hooks.shared, self.hooks.agent(context.agent_id.as_deref()));
        let is_step = context.interaction_type.as_deref().is_some_and(is_conversation);
        if is_step {
            let tag = request.headers.get(TAG).and_then(|tag| tag.to_str().ok());
            shared.change(|state| state.wake(agent));
            match shared.until(|state| state.admit(agent, tag)).await {
                Admission::Passes => {}
                Admission::Outdated => return std::future::pending().await,
                Admission::Refused => return refused("The user has stopped this agent."),
            }
        }
        let is_model_list = Url::parse(&request.url).is_ok_and(|url| url.path() == MODEL_LIST_PATH);
        let (response, failure) = self.send(agent, request).await;
        match failure {
            Some(failure) if is_step => shared.change(|state| state.note_failure(agent, failure)),
            _ if is_model_list => shared.change(|state| state.note_model_list(failure)),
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
            () = self.hooks.shared.until(|state| state.has_ended().then_some(())) => {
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
