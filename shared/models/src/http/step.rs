//! One step: sending its request until there is an answer, or a reason to give up.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use outrigger_manifest::Wire;
use outrigger_wire::v1::{StepCompleted, Usage, Wait, WaitKind};
use outrigger_wire::{Code, Error, Operation, limits};

use super::adapt::{Rejected, Shape};
use super::answer::Answer;
use super::exchange::Exchange;
use super::failure::{DOES_NOT_FIT, Fault};
use super::learned::Learned;
use super::rejection::{Cause, Rejection};
use super::replay::{self, Replay, Slot};
use super::transcript::Transcriber;
use super::wire::{self, Encoded, Request};
use super::{Conversation, Endpoint, Outbox, listing, retry};
use crate::withheld::{is_whole_step, records_failure, withhold};
use crate::{Event, Prompt};

/// A smaller prompt fits any model, so its step does not wait for the model to be described.
const SMALL_PROMPT_TOKENS: u32 = 2048;
/// How often one request may be changed to suit its endpoint.
const MAX_ADAPTATIONS: usize = 8;

pub(super) async fn run(conversation: Arc<Conversation>, prompt: Arc<Prompt>, mut outbox: Outbox) {
    let ran = async {
        let mut step = Step {
            conversation: &conversation,
            prompt: &prompt,
            endpoint: Endpoint::new(&conversation.model, &conversation.host)?,
            origin: replay::origin(&conversation.model),
            tokens: prompt.estimated_tokens(),
            window: None,
            outbox: &mut outbox,
            billed: Vec::new(),
        };
        step.run().await
    };
    let last = ran.await.map(Event::Completed);
    outbox.end(last).await;
}

struct Step<'a> {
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
    billed: Vec<Usage>,
}

/// A request, and the shape that it was made in.
struct Draft {
    shape: Shape,
    request: Encoded,
}

/// The search for a request that the endpoint takes.
#[derive(Default)]
struct Search {
    adaptations: usize,
    /// The last rejection's words, and the remedies for them that have not been tried.
    words: Option<String>,
    untried: VecDeque<Draft>,
}

impl Step<'_> {
    async fn run(&mut self) -> Result<StepCompleted, Error> {
        let Conversation { model, host, memory } = self.conversation;
        let mut dialect = self.describe().await?.dialect;
        dialect.wire = dialect.wire.or_else(|| self.stored_wire());
        let repairs = memory.lock().repairs.clone();
        let mut draft = self.draft(Shape { dialect, repairs });
        let mut tries = std::mem::take(&mut memory.lock().spent_tries);
        let mut search = Search::default();
        loop {
            let mut answer = Answer::default();
            let exchange = Exchange { endpoint: &self.endpoint, model, request: &draft.request };
            let outcome = exchange.run(&mut answer, self.outbox).await;
            memory.lock().has_connected |= !matches!(outcome, Err(Fault::Unreachable(_)));
            // Even empty usage tells the caller that it was the answer that was too large.
            if answer.usage != Usage::default() || matches!(outcome, Err(Fault::TooLarge)) {
                self.billed.push(answer.usage);
            }
            let fault = match outcome {
                Ok(truncated) => {
                    self.remember(draft.shape, &search).await;
                    let provider_data = self.complete(answer, draft.request).await.into();
                    return Ok(StepCompleted { truncated, provider_data });
                }
                Err(fault) => fault,
            };
            if let (Fault::Rejected(rejection), false) = (&fault, self.outbox.has_shown)
                && let Some(adapted) = self.adapt(rejection, &draft, &mut search).await
            {
                draft = adapted;
                continue;
            }
            tries += 1;
            let pause = self.pause_after(&fault, tries);
            let error = fault.into_error(&self.endpoint, &host.name);
            if pause.is_none() || self.outbox.has_shown {
                self.report_usage().await;
            }
            let Some(pause) = pause else { return Err(error) };
            tracing::info!(?pause, cause = error.cause(), "the model will be asked again");
            self.wait(pause, tries + 1).await;
            if self.outbox.has_shown {
                memory.lock().spent_tries = tries;
                self.outbox.send(Event::RetryDue(true)).await;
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
        self.window = learned.window();
        let Some(window) = self.window else { return };
        if self.conversation.memory.lock().reported_window.replace(window) != Some(window) {
            self.outbox.send(Event::ContextWindow(window)).await;
        }
    }

    async fn report_usage(&mut self) {
        for usage in std::mem::take(&mut self.billed) {
            self.outbox.send(Event::Usage(usage)).await;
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

    fn draft(&self, shape: Shape) -> Draft {
        let Self { conversation: Conversation { model, .. }, prompt, origin, .. } = self;
        let wire = shape.dialect.wire.unwrap_or(model.wire());
        let rejected = shape.repairs.withholds_rejected.then_some(Code::InvalidRequest);
        let codes = Vec::from_iter(rejected.into_iter().chain([Code::Refused]));
        let history = &withhold(&prompt.history, &codes);
        let messages = &Transcriber { history, origin, wire, shape: &shape }.messages();
        let window = model.context_window.map(Into::into).or(self.window);
        let (api, dialect) = (self.endpoint.api, &shape.dialect);
        let request =
            wire::encode(wire, &Request { model, api, prompt, messages, dialect, window });
        Draft { shape, request }
    }

    /// The next form in which to send a request that has been rejected.
    async fn adapt(
        &mut self,
        rejection: &Rejection,
        sent: &Draft,
        search: &mut Search,
    ) -> Option<Draft> {
        let (model, history) = (&self.conversation.model, &self.prompt.history);
        // The same words again mean that the last remedy was of no use, so the next takes its place.
        if search.words.replace(rejection.words.clone()).as_ref() != Some(&rejection.words) {
            let rejected = Rejected {
                rejection,
                shape: &sent.shape,
                model,
                wire: sent.request.wire,
                history_length: history.len(),
                is_repeated: history.iter().any(|item| records_failure(item, Code::InvalidRequest)),
            };
            search.untried =
                rejected.remedies().into_iter().map(|shape| self.draft(shape)).collect();
            search.untried.retain(|draft| draft.request.body != sent.request.body);
        }
        let mut next = search.untried.pop_front();
        if next.is_none() && rejection.cause() == Cause::Overflow {
            next = self.learn_from_overflow(rejection, sent).await;
        }
        search.adaptations += usize::from(next.is_some());
        let next = next.filter(|_| search.adaptations <= MAX_ADAPTATIONS)?;
        let cause = self.endpoint.secrets.mask(&rejection.words);
        tracing::warn!(
            cause,
            "the model's endpoint rejected a request, which is sent in another form"
        );
        Some(next)
    }

    /// Gives a new request if it was only the room asked for the answer that did not fit.
    async fn learn_from_overflow(&mut self, rejection: &Rejection, sent: &Draft) -> Option<Draft> {
        self.billed.clear();
        let learned = Learned::update(&self.conversation.model, |learned| {
            learned.state_window(rejection.window());
            learned.note_overflow(self.tokens);
        });
        self.report_window(&learned).await;
        self.window.filter(|window| self.tokens < window / 5 * 4)?;
        Some(self.draft(sent.shape.clone())).filter(|it| it.request.body != sent.request.body)
    }

    /// Keeps what has made a request succeed.
    async fn remember(&mut self, shape: Shape, search: &Search) {
        self.conversation.memory.lock().repairs = shape.repairs;
        let learned = Learned::update(&self.conversation.model, |learned| {
            if search.adaptations > 0 {
                learned.dialect = shape.dialect;
            }
            learned.note_answered(self.tokens);
        });
        self.report_window(&learned).await;
    }

    /// Sends the answer's calls and usage, and gives what is to be stored with it.
    async fn complete(&mut self, answer: Answer, sent: Encoded) -> String {
        for call in answer.calls {
            self.outbox.send(Event::ToolCall(call)).await;
        }
        self.report_usage().await;
        let is_plain = |slot: &Slot| matches!(slot, Slot::Text { extra, .. } if extra.is_empty());
        let has_switched = sent.wire != self.conversation.model.wire();
        if answer.slots.iter().all(is_plain) && !has_switched {
            return String::new();
        }
        let (origin, Encoded { wire, prefix, .. }) = (self.origin.clone(), sent);
        serde_json::json!(Replay { origin, wire, prefix, slots: answer.slots }).to_string()
    }

    /// `None` if the fault will not pass, or the tries are used up.
    fn pause_after(&self, fault: &Fault, tries: u32) -> Option<Duration> {
        match fault {
            Fault::Rejected(it) if it.cause() == Cause::Busy => retry::pause(tries, it.retry_after),
            Fault::Reset(_) | Fault::Aborted(_) => retry::pause(tries, None),
            Fault::Closed(_) if !self.outbox.has_shown => retry::pause(tries, None),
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
            self.outbox.send(Event::Wait(wait)).await;
            let slept = left.min(limits::WAIT_INTERVAL);
            tokio::time::sleep(slept).await;
            left -= slept;
            if left.is_zero() {
                return self.outbox.send(Event::Wait(Wait::default())).await;
            }
        }
    }
}
