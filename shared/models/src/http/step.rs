//! One step: sending its request until there is an answer, or a reason to give up.

use std::sync::Arc;
use std::time::Duration;

use futures::channel::mpsc::Sender;
use futures::{SinkExt, StreamExt};
use outrigger_manifest::Wire;
use outrigger_wire::v1::{StepCompleted, Usage, Wait, WaitKind};
use outrigger_wire::{Code, Error, Operation, limits};
use reqwest::header::CONTENT_TYPE;
use tokio::time::{Instant, timeout_at};

use super::adapt::{Rejected, Shape};
use super::answer::{Answer, Finish};
use super::failure::{DOES_NOT_FIT, Fault};
use super::learned::Learned;
use super::rejection::{Cause, Rejection};
use super::replay::{self, Replay, Slot};
use super::transcript::Transcriber;
use super::wire::{self, Encoded, Request};
use super::{Conversation, Endpoint, body, listing, retry};
use crate::withheld::{is_whole_step, records_failure, withhold};
use crate::{Event, Prompt};

/// A smaller prompt fits any model, so its step does not wait for the model to be described.
const SMALL_PROMPT_TOKENS: u32 = 2048;
/// How often one request may be changed to suit its endpoint.
const MAX_ADAPTATIONS: usize = 8;
/// For the end of a response after its last event, so that its connection can be used again.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(50);
/// How often the caller hears of progress that has nothing to show, such as a call's arguments.
const HEARTBEAT: Duration = Duration::from_secs(1);

type Events = Sender<Result<Event, Error>>;

pub(super) async fn run(conversation: Arc<Conversation>, prompt: Arc<Prompt>, mut events: Events) {
    let ran = async {
        let endpoint = Endpoint::new(&conversation.model, &conversation.host)?;
        let (origin, tokens) = (replay::origin(&conversation.model), prompt.estimated_tokens());
        let events = &mut events;
        Step {
            conversation: &conversation,
            prompt: &prompt,
            endpoint,
            origin,
            tokens,
            events,
            has_shown: false,
        }
        .run()
        .await
    };
    let last = ran.await.map(Event::Completed);
    // A caller that has gone needs no more events.
    drop(events.send(last).await);
}

struct Step<'a> {
    conversation: &'a Conversation,
    prompt: &'a Prompt,
    endpoint: Endpoint,
    origin: String,
    /// The prompt's estimated size.
    tokens: u32,
    events: &'a mut Events,
    /// The caller has been sent text or reasoning, which cannot be taken back.
    has_shown: bool,
}

impl Step<'_> {
    async fn send(&mut self, event: Event) {
        drop(self.events.send(Ok(event)).await);
    }

    async fn run(&mut self) -> Result<StepCompleted, Error> {
        let Conversation { model, host, memory } = self.conversation;
        let learned = self.describe().await?;
        let mut window = learned.window();
        let mut shape = Shape { dialect: learned.dialect, repairs: memory.lock().repairs.clone() };
        shape.dialect.wire = shape.dialect.wire.or_else(|| self.stored_wire());
        let mut encoded = self.encode(&shape, window);
        let mut tries = std::mem::take(&mut memory.lock().spent_tries);
        let mut adaptations = 0;
        loop {
            let mut answer = Answer::default();
            let outcome = self.request(&encoded, &mut answer).await;
            // Even empty usage tells the caller that it was the answer, not the prompt, that was too large.
            if answer.usage != Usage::default() || matches!(outcome, Err(Fault::TooLarge)) {
                self.send(Event::Usage(answer.usage)).await;
            }
            let fault = match outcome {
                Ok(is_truncated) => {
                    memory.lock().repairs = shape.repairs;
                    let learned = Learned::update(model, |learned| {
                        learned.dialect = shape.dialect;
                        learned.note_answered(self.tokens);
                    });
                    self.report_window(&learned).await;
                    return Ok(self.complete(answer, encoded, is_truncated).await);
                }
                Err(fault) => fault,
            };
            if let (Fault::Rejected(rejection), false) = (&fault, self.has_shown) {
                let remedy = (adaptations < MAX_ADAPTATIONS)
                    .then(|| self.remedy(rejection, &shape, &encoded, window));
                if let Some(remedy) = remedy.flatten() {
                    let cause = self.endpoint.secrets.mask(&rejection.words);
                    tracing::warn!(
                        cause,
                        "the model's endpoint rejected a request, which is sent in another form"
                    );
                    (shape, encoded) = remedy;
                    adaptations += 1;
                    continue;
                }
                if rejection.cause() == Cause::Overflow {
                    let learned = Learned::update(model, |learned| {
                        learned.state_window(rejection.window());
                        learned.note_overflow(self.tokens);
                    });
                    self.report_window(&learned).await;
                    // It may have been the room asked for the answer that did not fit.
                    let smaller = self.encode(&shape, learned.window());
                    if adaptations < MAX_ADAPTATIONS
                        && smaller.body != encoded.body
                        && learned.window().is_some_and(|it| self.tokens < it / 5 * 4)
                    {
                        (encoded, window) = (smaller, learned.window());
                        adaptations += 1;
                        continue;
                    }
                }
            }
            tries += 1;
            let pause = self.pause_after(&fault, tries);
            let error = fault.into_error(&self.endpoint, &host.name);
            let Some(pause) = pause else { return Err(error) };
            tracing::info!(
                ?pause,
                cause = error.cause(),
                "the model's endpoint will be asked again"
            );
            self.wait(pause, tries + 1).await;
            if self.has_shown {
                memory.lock().spent_tries = tries;
                self.send(Event::RetryDue(true)).await;
                return Err(error);
            }
        }
    }

    /// Asks the endpoint about the model, the first time that this matters. It fails as an overflow
    /// would if the prompt turns out not to fit, since the caller could not have known.
    async fn describe(&mut self) -> Result<Learned, Error> {
        let model = &self.conversation.model;
        let mut learned = Learned::of(model);
        // Ollama must be told how much context to load, whatever the prompt.
        let is_ollama = model.wire() == Wire::Ollama;
        let is_due = !learned.is_described
            && model.context_window.is_none()
            && (is_ollama || self.tokens > SMALL_PROMPT_TOKENS);
        if is_due {
            let described = listing::describe(&self.endpoint, model).await;
            learned = Learned::update(model, |learned| {
                learned.is_described = described.is_some() || !is_ollama;
                let Some(described) = described else { return };
                if is_ollama {
                    learned.dialect.num_ctx = described.context_window;
                }
                learned.state_window(described.context_window);
                learned.dialect.max_output = described.max_output.or(learned.dialect.max_output);
            });
        }
        self.report_window(&learned).await;
        if is_due
            && learned.is_described
            && learned.window().is_some_and(|window| self.tokens > window)
        {
            return Err(Operation::Model.error(Code::LimitExceeded, DOES_NOT_FIT));
        }
        Ok(learned)
    }

    async fn report_window(&mut self, learned: &Learned) {
        let Some(window) = learned.window() else { return };
        if self.conversation.memory.lock().reported_window.replace(window) != Some(window) {
            self.send(Event::ContextWindow(window)).await;
        }
    }

    /// The wire of the session's last step, if the endpoint had made it switch. This outlasts a restart.
    fn stored_wire(&self) -> Option<Wire> {
        let model = &self.conversation.model;
        let last = self.prompt.history.iter().rfind(|item| is_whole_step(item))?;
        let wire = Replay::of(last, &self.origin)?.wire;
        let could_switch = model.wire_api.is_none() && model.wire().is_openais();
        (could_switch && wire.is_openais() && wire != model.wire()).then_some(wire)
    }

    fn encode(&self, shape: &Shape, window: Option<u32>) -> Encoded {
        let Self { conversation: Conversation { model, .. }, prompt, origin, .. } = self;
        let wire = shape.dialect.wire.unwrap_or(model.wire());
        let rejected = shape.repairs.withholds_rejected.then_some(Code::InvalidRequest);
        let history =
            withhold(&prompt.history, &Vec::from_iter(rejected.into_iter().chain([Code::Refused])));
        let messages = Transcriber { history: &history, origin, wire, shape }.messages();
        let window = model.context_window.map(Into::into).or(window);
        let api = self.endpoint.api;
        wire::encode(
            wire,
            &Request { model, api, prompt, messages: &messages, dialect: &shape.dialect, window },
        )
    }

    /// The first of the rejection's remedies that changes the request.
    fn remedy(
        &self,
        rejection: &Rejection,
        shape: &Shape,
        sent: &Encoded,
        window: Option<u32>,
    ) -> Option<(Shape, Encoded)> {
        let history = &self.prompt.history;
        // Once a repair has worked it is made again at once, such as after a restart.
        let is_repeated = history.iter().any(|item| records_failure(item, Code::InvalidRequest));
        let model = &self.conversation.model;
        let rejected = Rejected {
            rejection,
            shape,
            model,
            wire: sent.wire,
            history_length: history.len(),
            is_repeated,
        };
        rejected.remedies().into_iter().find_map(|shape| {
            let encoded = self.encode(&shape, window);
            (encoded.body != sent.body).then_some((shape, encoded))
        })
    }

    /// Sends the request once, and says whether the answer reached the output limit.
    async fn request(&mut self, encoded: &Encoded, answer: &mut Answer) -> Result<bool, Fault> {
        let Conversation { model, memory, .. } = self.conversation;
        let stalled = |_| Fault::Stalled(model.timeout);
        let mut deadline = Instant::now() + model.timeout;
        let sent = encoded.post(&self.endpoint, model).send();
        let response =
            timeout_at(deadline, sent).await.map_err(stalled)?.map_err(Fault::of_request)?;
        memory.lock().has_connected = true;
        let kind = response.headers().get(CONTENT_TYPE);
        // Some gateways send an error as a plain body under status 200.
        let is_plain = kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"));
        if !response.status().is_success() || (is_plain && encoded.wire != Wire::Ollama) {
            let rejection =
                timeout_at(deadline, Rejection::read(response)).await.map_err(stalled)?;
            return Err(Fault::Rejected(rejection));
        }

        let mut events = match encoded.wire {
            Wire::Ollama => body::json_lines(response),
            _ => body::server_sent_events(response),
        };
        let mut decoder = wire::decoder(encoded);
        let mut heard = Instant::now();
        while !answer.is_over {
            let data = match timeout_at(deadline, events.next())
                .await
                .map_err(stalled)
                .and_then(Option::transpose)
            {
                Ok(Some(data)) => data,
                Ok(None) => break,
                // Only the usage can be missing.
                Err(_) if answer.finish.is_some() => break,
                Err(fault) => return Err(fault),
            };
            let before = answer.bytes;
            if !data.trim().is_empty() {
                decoder.decode(&data, answer)?;
            }
            answer.check_size()?;
            if answer.bytes == before {
                continue;
            }
            if answer.deltas.is_empty() && heard.elapsed() >= HEARTBEAT {
                self.send(Event::Wait(Wait::default())).await;
                heard = Instant::now();
            }
            for delta in std::mem::take(&mut answer.deltas) {
                self.has_shown = true;
                self.send(delta).await;
            }
            deadline = Instant::now() + model.timeout;
        }
        if answer.is_over {
            drop(tokio::time::timeout(DRAIN_TIMEOUT, events.next()).await);
        }
        decoder.finish(answer);
        match answer.finish.take() {
            Some(Finish::Whole) => Ok(false),
            Some(Finish::OutputLimit) => Ok(true),
            Some(Finish::Failed(fault)) => Err(fault),
            None => Err(Fault::Cut("the stream ended before its last event".into())),
        }
    }

    async fn complete(&mut self, answer: Answer, sent: Encoded, truncated: bool) -> StepCompleted {
        for call in answer.calls {
            self.send(Event::ToolCall(call)).await;
        }
        let is_plain = |slot: &Slot| matches!(slot, Slot::Text { extra, .. } if extra.is_empty());
        let has_switched = sent.wire != self.conversation.model.wire();
        if answer.slots.iter().all(is_plain) && !has_switched {
            return StepCompleted { truncated, ..Default::default() };
        }
        let replay = Replay {
            origin: self.origin.clone(),
            wire: sent.wire,
            prefix: sent.prefix,
            slots: answer.slots,
        };
        StepCompleted { truncated, provider_data: serde_json::json!(replay).to_string().into() }
    }

    /// `None` if the fault will not pass, or the tries are used up.
    fn pause_after(&self, fault: &Fault, tries: u32) -> Option<Duration> {
        match fault {
            Fault::Rejected(it) if it.cause() == Cause::Busy => retry::pause(tries, it.retry_after),
            Fault::Reset(_) | Fault::Aborted(_) => retry::pause(tries, None),
            Fault::Closed(_) if !self.has_shown => retry::pause(tries, None),
            Fault::Unreachable(_) if self.conversation.memory.lock().has_connected => {
                retry::pause(tries, None)
            }
            _ => None,
        }
    }

    /// Pauses, and counts the time down for the caller.
    async fn wait(&mut self, mut left: Duration, next_try: u32) {
        loop {
            let (kind, seconds) = (WaitKind::Retry.into(), left.as_secs_f32().round() as u32);
            let wait =
                Wait { kind, seconds, next_try, max_tries: retry::MAX_TRIES, ..Default::default() };
            self.send(Event::Wait(wait)).await;
            let slept = left.min(limits::WAIT_INTERVAL);
            tokio::time::sleep(slept).await;
            left -= slept;
            if left.is_zero() {
                return self.send(Event::Wait(Wait::default())).await;
            }
        }
    }
}
