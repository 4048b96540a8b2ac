//! One step: sending its request until there is an answer, or a reason to give up.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use outrigger_manifest::Wire;
use outrigger_wire::v1::{StepCompleted, Usage, Wait, WaitKind};
use outrigger_wire::{Code, Error, Operation, limits};

use super::adapt::{Adaptations, Rejected};
use super::answer::Answer;
use super::exchange::Exchange;
use super::failure::{DOES_NOT_FIT, Failure};
use super::learned::ModelKnowledge;
use super::rejection::{Cause, Rejection};
use super::replay::{self, Replay, Slot};
use super::transcript::Transcriber;
use super::wire::{self, EncodedRequest, Request};
use super::{Conversation, Endpoint, Outbox, listing, retry};
use crate::withheld::{is_complete_step, records_failure, withhold};
use crate::{Event, Prompt};

/// A smaller prompt fits any model, so its step does not wait for the model to be described.
const SMALL_PROMPT_TOKENS: u32 = 2048;
/// How often one request may be changed to suit its endpoint.
const MAX_ADAPTATIONS: usize = 8;

pub(super) async fn run(conversation: Arc<Conversation>, prompt: Arc<Prompt>, mut outbox: Outbox) {
    let result = async {
        let mut step = StepRunner {
            conversation: &conversation,
            prompt: &prompt,
            endpoint: Endpoint::new(&conversation.model, &conversation.host)?,
            origin: replay::origin(&conversation.model),
            tokens: prompt.estimated_tokens(),
            window: None,
            outbox: &mut outbox,
            unreported_usage: Vec::new(),
        };
        step.run().await
    };
    let last = result.await.map(Event::Completed);
    outbox.end(last).await;
}

struct StepRunner<'a> {
    conversation: &'a Conversation,
    prompt: &'a Prompt,
    endpoint: Endpoint,
    origin: String,
    /// The prompt's estimated size.
    tokens: u32,
    /// The context window in tokens, as far as it has been learned.
    window: Option<u32>,
    outbox: &'a mut Outbox,
    /// The usage of each try. The caller takes `limit-exceeded` for an overflow only if the step has
    /// given nothing before it, so this is sent last.
    unreported_usage: Vec<Usage>,
}

/// An encoded request, and the adaptations that it was made with.
struct Candidate {
    adaptations: Adaptations,
    request: EncodedRequest,
}

/// The search for a request that the endpoint takes.
#[derive(Default)]
struct AdaptationSearch {
    attempts: usize,
    /// The last rejection's message, and the remedies for it that have not been tried.
    message: Option<String>,
    untried: VecDeque<Candidate>,
}

impl StepRunner<'_> {
    async fn run(&mut self) -> Result<StepCompleted, Error> {
        let Conversation { model, host, state } = self.conversation;
        let mut dialect = self.describe().await?.dialect;
        dialect.wire = dialect.wire.or_else(|| self.stored_wire());
        let repairs = state.lock().repairs.clone();
        let mut candidate = self.encode(Adaptations { dialect, repairs });
        let mut tries = std::mem::take(&mut state.lock().used_tries);
        let mut search = AdaptationSearch::default();
        loop {
            let mut answer = Answer::default();
            let exchange =
                Exchange { endpoint: &self.endpoint, model, request: &candidate.request };
            let outcome = exchange.run(&mut answer, self.outbox).await;
            state.lock().has_connected |= !matches!(outcome, Err(Failure::Unreachable(_)));
            // Even empty usage tells the caller that it was the answer that was too large.
            if answer.usage != Usage::default() || matches!(outcome, Err(Failure::TooLarge)) {
                self.unreported_usage.push(answer.usage);
            }
            let failure = match outcome {
                Ok(truncated) => {
                    self.remember(candidate.adaptations, &search).await;
                    let provider_data = self.complete(answer, candidate.request).await.into();
                    return Ok(StepCompleted { truncated, provider_data });
                }
                Err(failure) => failure,
            };
            if let Failure::Rejected(rejection) = &failure
                && !self.outbox.has_sent_output
                && let Some(adapted) = self.adapt(rejection, &candidate, &mut search).await
            {
                candidate = adapted;
                continue;
            }
            tries += 1;
            let pause = self.retry_delay(&failure, tries);
            let error = failure.into_error(&self.endpoint, &host.name);
            if pause.is_none() || self.outbox.has_sent_output {
                self.report_usage().await;
            }
            let Some(pause) = pause else { return Err(error) };
            tracing::info!(?pause, cause = error.cause(), "the model will be asked again");
            self.wait(pause, tries + 1).await;
            if self.outbox.has_sent_output {
                state.lock().used_tries = tries;
                self.outbox.send(Event::RetryDue(true)).await;
                return Err(error);
            }
        }
    }

    /// Asks the endpoint about the model, the first time that this matters. It fails as an overflow
    /// would if the prompt turns out not to fit, since the caller could not have known.
    async fn describe(&mut self) -> Result<ModelKnowledge, Error> {
        let model = &self.conversation.model;
        let mut learned = ModelKnowledge::of(model);
        // Ollama must be told how much context to load, whatever the prompt.
        let is_ollama = model.wire() == Wire::Ollama;
        let is_due = !learned.is_described
            && model.context_window.is_none()
            && (is_ollama || self.tokens > SMALL_PROMPT_TOKENS);
        if is_due {
            let described = listing::describe(&self.endpoint, model).await;
            learned = ModelKnowledge::update(model, |learned| {
                learned.is_described = described.is_some() || !is_ollama;
                let Some(described) = described else { return };
                if is_ollama {
                    learned.dialect.num_ctx = described.context_window;
                }
                learned.set_stated_window(described.context_window);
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

    async fn report_window(&mut self, learned: &ModelKnowledge) {
        self.window = learned.window();
        let Some(window) = self.window else { return };
        if self.conversation.state.lock().reported_window.replace(window) != Some(window) {
            self.outbox.send(Event::ContextWindow(window)).await;
        }
    }

    async fn report_usage(&mut self) {
        for usage in std::mem::take(&mut self.unreported_usage) {
            self.outbox.send(Event::Usage(usage)).await;
        }
    }

    /// The wire of the session's last step, if the endpoint had made it switch. This outlasts a restart.
    fn stored_wire(&self) -> Option<Wire> {
        let model = &self.conversation.model;
        let last = self.prompt.history.iter().rfind(|item| is_complete_step(item))?;
        let wire = Replay::of(last, &self.origin)?.wire;
        let could_switch = model.wire_api.is_none() && model.wire().is_openai();
        (could_switch && wire.is_openai() && wire != model.wire()).then_some(wire)
    }

    fn encode(&self, adaptations: Adaptations) -> Candidate {
        let Self { conversation: Conversation { model, .. }, prompt, origin, .. } = self;
        let wire = adaptations.dialect.wire.unwrap_or(model.wire());
        let rejected = adaptations.repairs.withholds_rejected.then_some(Code::InvalidRequest);
        let codes: Vec<_> = rejected.into_iter().chain([Code::Refused]).collect();
        let history = &withhold(&prompt.history, &codes);
        let messages = &Transcriber { history, origin, wire, adaptations: &adaptations }.messages();
        let window = model.context_window.map(Into::into).or(self.window);
        let api = self.endpoint.api;
        let dialect = &adaptations.dialect;
        let request =
            wire::encode(wire, &Request { model, api, prompt, messages, dialect, window });
        Candidate { adaptations, request }
    }

    /// Returns the next form in which to send a request that has been rejected.
    async fn adapt(
        &mut self,
        rejection: &Rejection,
        sent: &Candidate,
        search: &mut AdaptationSearch,
    ) -> Option<Candidate> {
        let model = &self.conversation.model;
        let history = &self.prompt.history;
        // The same message again means that the last remedy did not help, so the next one is tried.
        if search.message.replace(rejection.message.clone()).as_ref() != Some(&rejection.message) {
            let rejected = Rejected {
                rejection,
                adaptations: &sent.adaptations,
                model,
                wire: sent.request.wire,
                history_length: history.len(),
                is_repeated: history.iter().any(|item| records_failure(item, Code::InvalidRequest)),
            };
            let remedies = rejected.remedies().into_iter();
            search.untried = remedies.map(|remedy| self.encode(remedy)).collect();
            search.untried.retain(|candidate| candidate.request.body != sent.request.body);
        }
        let mut next = search.untried.pop_front();
        if next.is_none() && rejection.cause() == Cause::Overflow {
            next = self.handle_overflow(rejection, sent).await;
        }
        search.attempts += usize::from(next.is_some());
        let next = next.filter(|_| search.attempts <= MAX_ADAPTATIONS)?;
        let cause = self.endpoint.secrets.mask(&rejection.message);
        tracing::warn!(
            cause,
            "the model's endpoint rejected a request, which is sent in another form"
        );
        Some(next)
    }

    /// Records an overflow. Returns a new request if only the room for the answer did not fit.
    async fn handle_overflow(
        &mut self,
        rejection: &Rejection,
        sent: &Candidate,
    ) -> Option<Candidate> {
        self.unreported_usage.clear();
        let learned = ModelKnowledge::update(&self.conversation.model, |learned| {
            learned.set_stated_window(rejection.window());
            learned.record_overflow(self.tokens);
        });
        self.report_window(&learned).await;
        self.window.filter(|window| self.tokens < window / 5 * 4)?;
        Some(self.encode(sent.adaptations.clone()))
            .filter(|candidate| candidate.request.body != sent.request.body)
    }

    /// Remembers the adaptations that made a request succeed.
    async fn remember(&mut self, adaptations: Adaptations, search: &AdaptationSearch) {
        self.conversation.state.lock().repairs = adaptations.repairs;
        let learned = ModelKnowledge::update(&self.conversation.model, |learned| {
            if search.attempts > 0 {
                learned.dialect = adaptations.dialect;
            }
            learned.record_answered(self.tokens);
        });
        self.report_window(&learned).await;
    }

    /// Sends the answer's calls and usage, and returns the replay data to store with it.
    async fn complete(&mut self, answer: Answer, sent: EncodedRequest) -> String {
        for call in answer.calls {
            self.outbox.send(Event::ToolCall(call)).await;
        }
        self.report_usage().await;
        let is_plain = |slot: &Slot| matches!(slot, Slot::Text { extra, .. } if extra.is_empty());
        let has_switched = sent.wire != self.conversation.model.wire();
        if answer.slots.iter().all(is_plain) && !has_switched {
            return String::new();
        }
        let origin = self.origin.clone();
        let EncodedRequest { wire, prefix, .. } = sent;
        serde_json::json!(Replay { origin, wire, prefix, slots: answer.slots }).to_string()
    }

    /// Returns `None` if the failure is permanent, or the tries are used up.
    fn retry_delay(&self, failure: &Failure, tries: u32) -> Option<Duration> {
        match failure {
            Failure::Rejected(rejection) if rejection.cause() == Cause::Busy => {
                retry::delay(tries, rejection.retry_after)
            }
            Failure::Reset(_) | Failure::Aborted(_) => retry::delay(tries, None),
            Failure::Closed(_) if !self.outbox.has_sent_output => retry::delay(tries, None),
            Failure::Unreachable(_) if self.conversation.state.lock().has_connected => {
                retry::delay(tries, None)
            }
            _ => None,
        }
    }

    /// Pauses, and counts the time down for the caller.
    async fn wait(&mut self, mut remaining: Duration, next_try: u32) {
        loop {
            let kind = WaitKind::Retry.into();
            let seconds = remaining.as_secs_f32().round() as u32;
            let wait =
                Wait { kind, seconds, next_try, max_tries: retry::MAX_TRIES, ..Default::default() };
            self.outbox.send(Event::Wait(wait)).await;
            let slept = remaining.min(limits::WAIT_INTERVAL);
            tokio::time::sleep(slept).await;
            remaining -= slept;
            if remaining.is_zero() {
                return self.outbox.send(Event::Wait(Wait::default())).await;
            }
        }
    }
}
