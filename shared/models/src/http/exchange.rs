//! Sends one request and reads its answer.

use std::time::Duration;

use futures::StreamExt;
use outrigger_manifest::{Model, Wire};
use outrigger_wire::v1::Wait;
use reqwest::Response;
use reqwest::header::CONTENT_TYPE;
use tokio::time::{Instant, timeout, timeout_at};

use super::answer::{Answer, Finish};
use super::failure::Failure;
use super::rejection::Rejection;
use super::wire::{self, EncodedRequest};
use super::{Endpoint, Outbox, body};
use crate::Event;

/// How long to wait for the usage and the last event of an otherwise complete answer.
const TRAILER_TIMEOUT: Duration = Duration::from_secs(10);
/// How long to wait for the response to end after its last event, so its connection can be reused.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(50);
/// How often the caller hears of progress that has nothing to show, such as a call's arguments.
const HEARTBEAT: Duration = Duration::from_secs(1);

pub(super) struct Exchange<'a> {
    pub(super) endpoint: &'a Endpoint,
    pub(super) model: &'a Model,
    pub(super) request: &'a EncodedRequest,
}

impl Exchange<'_> {
    /// Forwards the answer's deltas as they come, and returns whether it reached the output limit.
    pub(super) async fn run(
        &self,
        answer: &mut Answer,
        outbox: &mut Outbox,
    ) -> Result<bool, Failure> {
        let limit = self.model.timeout;
        let mut deadline = Instant::now() + limit;
        let response =
            timeout_at(deadline, self.send()).await.map_err(|_| Failure::Stalled(limit))??;
        let mut events = match self.request.wire {
            Wire::Ollama => body::json_lines(response),
            _ => body::server_sent_events(response),
        };
        let mut decoder = wire::decoder(self.request);
        let mut last_heartbeat = Instant::now();
        while !answer.is_over {
            let next = timeout_at(deadline, events.next()).await;
            let data = match next.unwrap_or(Some(Err(Failure::Stalled(limit)))) {
                Some(Ok(data)) if data.trim().is_empty() => continue,
                Some(Ok(data)) => data,
                Some(Err(failure)) if answer.finish.is_none() => return Err(failure),
                Some(Err(_)) | None => break,
            };
            let before = answer.bytes;
            decoder.decode(&data, answer)?;
            answer.check_size()?;
            if answer.bytes != before {
                if answer.deltas.is_empty() && last_heartbeat.elapsed() >= HEARTBEAT {
                    outbox.send(Event::Wait(Wait::default())).await;
                    last_heartbeat = Instant::now();
                }
                for delta in std::mem::take(&mut answer.deltas) {
                    outbox.has_sent_output = true;
                    outbox.send(delta).await;
                }
                deadline = Instant::now() + limit;
            }
            if answer.finish.is_some() {
                deadline = deadline.min(Instant::now() + TRAILER_TIMEOUT);
            }
        }
        if answer.is_over {
            drop(timeout(DRAIN_TIMEOUT, events.next()).await);
        }
        decoder.finish(answer);
        match answer.finish.take() {
            Some(Finish::Complete) => Ok(false),
            Some(Finish::OutputLimit) => Ok(true),
            Some(Finish::Failed(failure)) => Err(failure),
            None => Err(Failure::Truncated("the stream ended before its last event".into())),
        }
    }

    async fn send(&self) -> Result<Response, Failure> {
        let sent = self.request.post(self.endpoint, self.model).send();
        let response = sent.await.map_err(Failure::from_request_error)?;
        let kind = response.headers().get(CONTENT_TYPE);
        // Some gateways send an error as a plain body under status 200.
        let is_plain = kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"));
        if !response.status().is_success() || (is_plain && self.request.wire != Wire::Ollama) {
            return Err(Failure::Rejected(Rejection::read(response).await));
        }
        Ok(response)
    }
}
