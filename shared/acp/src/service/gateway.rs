//! Forwards an agent's model requests to the one endpoint, with the key that the agent never has.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, TryStreamExt};
use http::{HeaderMap, Method, StatusCode};
use outrigger_manifest::Model;
use outrigger_models::{Endpoint, Host, Rejection, unreachable};
use outrigger_wire::{Code, Error, Operation};
use percent_encoding::percent_decode_str;
use serde_json::json;

use crate::service::{ServiceEvent, Shared};

/// The headers in which an API takes its key. What the agent puts there is never passed on.
pub(crate) const KEY_HEADERS: [&str; 4] =
    ["authorization", "api-key", "x-api-key", "x-goog-api-key"];
/// These belong to one connection, or would keep an error from being read and masked.
const DROPPED_HEADERS: [&str; 8] = [
    "accept-encoding",
    "connection",
    "cookie",
    "host",
    "proxy-authorization",
    "proxy-connection",
    "transfer-encoding",
    "upgrade",
];
/// Any other header of a response could redirect the agent, or quote the key.
const ANSWER_HEADERS: [&str; 4] =
    ["content-type", "retry-after", "retry-after-ms", "x-should-retry"];
const ERROR_BYTES: usize = 64 << 10;

/// The endpoint of an agent's model.
pub struct Gateway {
    /// Its provider is the API, and not the agent.
    pub(crate) model: Model,
    pub(crate) host: Host,
    /// It is told the origin each time that a key is sent there.
    pub(crate) audit: Box<dyn Fn(&str) + Send + Sync>,
}

pub(crate) async fn forward(gateway: Arc<Gateway>, shared: Shared, request: Request) -> Response {
    if ![Method::GET, Method::POST].contains(request.method()) {
        return StatusCode::METHOD_NOT_ALLOWED.into_response();
    }
    let is_step =
        request.method() == Method::POST && !request.uri().path().to_lowercase().contains("count");
    let (response, failure) = gateway.send(request).await.unwrap_or_else(|error| {
        let body = json!({"error": {"message": error.members().message}}).to_string();
        ((StatusCode::BAD_GATEWAY, body).into_response(), Some(error))
    });
    let event = match failure {
        None => ServiceEvent::ModelAnswered,
        Some(error) => {
            let is_final =
                response.status() == StatusCode::UNAUTHORIZED || error.code() == Code::NoCredit;
            ServiceEvent::ModelFailed { error, is_final }
        }
    };
    // The event only improves an error, so the request does not wait for the conversation to take it.
    if is_step {
        drop(shared.events.try_send(event));
    }
    response.map(|body| {
        Body::from_stream(body.into_data_stream().take_until(shared.closed.cancelled_owned()))
    })
}

impl Gateway {
    /// The key is read for each request, so that a new one is used at once.
    async fn send(self: Arc<Self>, request: Request) -> Result<(Response, Option<Error>), Error> {
        let gateway = self.clone();
        let endpoint =
            outrigger_wire::blocking(move || Endpoint::new(&gateway.model, &gateway.host)).await?;
        let (head, body) = request.into_parts();
        // The first segment is the version that the agent expects the base URL to end in.
        let segments = head.uri.path().split('/').skip(2);
        let segments =
            Vec::from_iter(segments.map(|segment| percent_decode_str(segment).decode_utf8_lossy()));
        let segments = Vec::from_iter(segments.iter().map(|segment| &**segment));
        let query = Vec::from_iter(url::form_urlencoded::parse(
            head.uri.query().unwrap_or_default().as_bytes(),
        ));
        let query = Vec::from_iter(query.iter().map(|(name, value)| (&**name, &**value)));
        let mut headers = head.headers;
        for name in KEY_HEADERS.into_iter().chain(DROPPED_HEADERS) {
            headers.remove(name);
        }
        let mut sent = endpoint.request(head.method.clone(), &segments, &query).headers(headers);
        if head.method == Method::POST {
            sent = sent.body(reqwest::Body::wrap_stream(body.into_data_stream()));
        }
        if !endpoint.secrets.is_empty() {
            (self.audit)(&endpoint.base().origin().ascii_serialization());
        }
        let machine = &self.host.name;
        let response = sent
            .send()
            .await
            .map_err(|error| unreachable(machine).because(&error.without_url()))?;
        let status = response.status();
        let kept =
            response.headers().iter().filter(|(name, _)| ANSWER_HEADERS.contains(&name.as_str()));
        let headers: HeaderMap = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
        let mut chunks = response.bytes_stream().map_err(reqwest::Error::without_url);
        if status.is_success() {
            return Ok(((status, headers, Body::from_stream(chunks)).into_response(), None));
        }
        let mut body = Vec::new();
        while body.len() < ERROR_BYTES
            && let Some(Ok(chunk)) = chunks.next().await
        {
            body.extend(chunk);
        }
        let masked = endpoint.secrets.mask(&String::from_utf8_lossy(&body));
        let mut error = Rejection::new(Some(status.as_u16()), &masked)
            .error(machine, !endpoint.secrets.is_empty());
        // The caller would summarise its own history, which is not the one that the agent sends.
        if error.code() == Code::LimitExceeded {
            let message = "The agent's conversation does not fit its model. Have it compact that, or start a new session.";
            error = Operation::Model.error(Code::NoAnswer, message);
        }
        Ok(((status, headers, masked.clone()).into_response(), Some(error.noting(masked))))
    }
}
