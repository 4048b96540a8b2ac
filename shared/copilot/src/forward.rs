//! The CLI's model requests, which leave from the node and get their key there.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use github_copilot_sdk::copilot_request_handler::{
    CopilotHttpRequest, CopilotHttpResponse, CopilotRequestContext, CopilotRequestError,
    CopilotRequestHandler, CopilotWebSocketHandler, CopilotWebSocketResponse,
};
use http::header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderName, Method};
use outrigger_models::{Endpoint, Rejection, unreachable};
use outrigger_wire::{Code, Error, Operation};
use url::Url;

use crate::Setup;
use crate::hooks::Hooks;
use crate::state::Admission;

/// The endpoint as the CLI knows it. The name cannot resolve, so only the hook can serve it.
pub(crate) const STAND_IN: &str = "https://model.invalid/v1";
/// The header that ties a request to the input that it has.
pub(crate) const TAG: &str = "x-outrigger-input";
const GITHUB_PATHS: [&str; 5] =
    ["/chat/completions", "/responses", "/v1/messages", "/models", "/models/session"];
/// These belong to one connection, or are ours.
const NOT_PASSED: [&str; 6] =
    ["accept-encoding", "connection", "content-length", "host", "transfer-encoding", TAG];
const REFUSAL_BYTES: usize = 64 << 10;

pub(crate) struct Forwarder {
    pub(crate) setup: Arc<Setup>,
    pub(crate) hooks: Hooks,
    pub(crate) http: reqwest::Client,
}

/// Whether a signed-in CLI is asking GitHub for a model.
fn is_githubs(url: &Url) -> bool {
    url.scheme() == "https"
        && url.port().is_none()
        && url.username().is_empty()
        && url.domain().is_some_and(|domain| domain.ends_with(".githubcopilot.com"))
        && GITHUB_PATHS.contains(&url.path())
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
    /// The request as it is to be sent, and the values in it that the CLI must not learn.
    fn prepare(
        &self,
        request: &CopilotHttpRequest,
    ) -> Result<(reqwest::RequestBuilder, Vec<String>), Error> {
        let Setup { model, host, .. } = &*self.setup;
        if model.endpoint.is_none() {
            let url = Url::parse(&request.url).ok().filter(is_githubs);
            let method =
                [Method::GET, Method::POST].into_iter().find(|it| it.as_str() == request.method);
            let (method, url) = method.zip(url).ok_or_else(|| self.foreign(request))?;
            let headers = only(&request.headers, |name| !NOT_PASSED.contains(&name.as_str()));
            return Ok((self.http.request(method, url).headers(headers), Vec::new()));
        }
        let path = if model.wire() == outrigger_manifest::Wire::Responses {
            "responses"
        } else {
            "chat/completions"
        };
        if request.method != "POST" || request.url != format!("{STAND_IN}/{path}") {
            return Err(self.foreign(request));
        }
        let passed = only(&request.headers, |name| name == ACCEPT || name == CONTENT_TYPE);
        let sent = Endpoint::new(model, host)?.request(
            Method::POST,
            &Vec::from_iter(path.split('/')),
            &[],
        );
        Ok((sent.headers(passed), Vec::new()))
    }

    fn foreign(&self, request: &CopilotHttpRequest) -> Error {
        let origin = Url::parse(&request.url).ok().map(|url| url.origin().ascii_serialization());
        self.setup.guard.refused(&origin.unwrap_or_default());
        let message = format!(
            "Copilot on `{}` made a model request that is not for the model's endpoint. It was not sent.",
            self.setup.host.name
        );
        Operation::Model.error(Code::Unauthorized, message)
    }

    /// The response, and what the step fails with if the CLI gives up on it.
    async fn send(&self, request: CopilotHttpRequest) -> (CopilotHttpResponse, Option<Error>) {
        let machine = &self.setup.host.name;
        let (sent, secrets) = match self.prepare(&request) {
            Ok(prepared) => prepared,
            Err(error) => return (refused("The request was not sent."), Some(error)),
        };
        let mut response = match sent.body(request.body).send().await {
            Ok(response) => response,
            Err(error) => {
                let failure = unreachable(machine).because(&error);
                return (whole(502, HeaderMap::new(), String::new()), Some(failure));
            }
        };
        let status = response.status();
        // A `location` would have the CLI ask again, and other headers may echo a key.
        let headers = only(response.headers(), |name| name == CONTENT_TYPE || name == RETRY_AFTER);
        if status.is_success() {
            let body = response
                .bytes_stream()
                .map_err(|error| CopilotRequestError::Upstream(error.without_url().to_string()));
            return (CopilotHttpResponse::new(status.as_u16(), None, headers, body.boxed()), None);
        }
        let mut body = Vec::new();
        while body.len() < REFUSAL_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend(chunk);
        }
        let said = String::from_utf8_lossy(&body).into_owned();
        let said = secrets.iter().fold(said, |said, secret| said.replace(secret, "[hidden]"));
        let failure =
            Rejection::new(Some(status.as_u16()), &said).error(machine, true).noting(&said);
        (whole(status.as_u16(), headers, said), Some(failure))
    }

    async fn serve(
        &self,
        request: CopilotHttpRequest,
        context: &CopilotRequestContext,
    ) -> CopilotHttpResponse {
        let (shared, agent) = (&self.hooks.shared, self.hooks.agent(context.agent_id.as_deref()));
        let kind = context.interaction_type.as_deref();
        // Others, such as a compaction, are no step of the conversation.
        if matches!(
            kind,
            Some("conversation-agent" | "conversation-subagent" | "conversation-user")
        ) {
            let tag = request.headers.get(TAG).and_then(|tag| tag.to_str().ok());
            shared.change(|state| state.wake(agent));
            match shared.until(|state| state.admit(agent, tag)).await {
                Admission::Passes => {}
                Admission::Outdated => return std::future::pending().await,
                Admission::Refused => return refused("The user has stopped this agent."),
            }
        }
        let (response, failure) = self.send(request).await;
        if let Some(failure) = failure {
            shared.change(|state| state.note_failure(agent, failure));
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Nothing is dialled.
    #[test]
    fn a_signed_in_cli_reaches_only_githubs_model_paths() {
        let passes = |url| is_githubs(&Url::parse(url).unwrap());
        assert!(passes("https://api.individual.githubcopilot.com/chat/completions"));
        for url in [
            "http://api.githubcopilot.com/models",
            "https://api.githubcopilot.com:8443/models",
            "https://api.githubcopilot.com.example.com/models",
            "https://notgithubcopilot.com/models",
            "https://api.githubcopilot.com/models/../mcp",
        ] {
            assert!(!passes(url), "{url}");
        }
    }
}
