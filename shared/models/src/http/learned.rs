//! What this process has learned about each endpoint's model, from its answers and not from its name.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use outrigger_manifest::{Model, Wire};
use parking_lot::Mutex;

/// A server can be started again with another model or window behind the same name.
const LIFETIME: Duration = Duration::from_secs(6 * 60 * 60);
const MAX_MODELS: usize = 256;
/// No model's window is smaller, so a smaller number is something else.
const MIN_WINDOW: u32 = 256;

static LEARNED: Mutex<BTreeMap<String, (Instant, ModelKnowledge)>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Default)]
pub(super) struct ModelKnowledge {
    pub(super) dialect: Dialect,
    /// The endpoint has been asked to describe the model.
    pub(super) is_described: bool,
    /// The context window in tokens, as the endpoint has stated it.
    stated_window: Option<u32>,
    /// The context window in tokens, estimated from the size of a prompt that was refused.
    guessed_window: Option<u32>,
    /// The size of the largest prompt that was answered.
    largest_answered: u32,
}

/// How an endpoint differs from the defaults of its wire.
#[derive(Clone, Default)]
pub(super) struct Dialect {
    pub(super) wire: Option<Wire>,
    /// The optional members of a request that it refuses, as JSON pointers.
    pub(super) omitted: BTreeSet<&'static str>,
    /// It takes the other one of `max_tokens` and `max_completion_tokens`.
    pub(super) swaps_output_limit: bool,
    /// The most tokens that it can be asked to write.
    pub(super) max_output: Option<u32>,
    /// The context that Ollama is asked to load the model with.
    pub(super) num_ctx: Option<u32>,
    /// Thinking is set by a number of tokens, and not by a level.
    pub(super) needs_thinking_budget: bool,
    /// User and assistant must take turns.
    pub(super) needs_alternation: bool,
    /// A call's id must be unique, and nine letters or digits.
    pub(super) needs_plain_ids: bool,
    /// Each step must have `reasoning_content`, also one that was stored without.
    pub(super) needs_reasoning: bool,
    /// Each step must have a thought signature, also one that was stored without.
    pub(super) needs_signatures: bool,
    pub(super) refuses_reasoning: bool,
    pub(super) refuses_cache_control: bool,
}

fn key(model: &Model) -> String {
    let Model { provider, endpoint, wire_name, wire_api, api_key, headers, context_window, .. } =
        model;
    format!("{:?}", (provider, endpoint, wire_name, wire_api, api_key, headers, context_window))
}

impl ModelKnowledge {
    pub(super) fn of(model: &Model) -> Self {
        Self::update(model, |_| {})
    }

    /// Changes what is known of the model, and returns the result.
    pub(super) fn update(model: &Model, change: impl FnOnce(&mut Self)) -> Self {
        let key = key(model);
        let mut all = LEARNED.lock();
        all.retain(|_, (since, _)| since.elapsed() < LIFETIME);
        if all.len() >= MAX_MODELS && !all.contains_key(&key) {
            all.pop_first();
        }
        let (_, learned) = all.entry(key).or_insert_with(|| (Instant::now(), Self::default()));
        change(learned);
        learned.clone()
    }

    pub(super) fn window(&self) -> Option<u32> {
        self.dialect.num_ctx.into_iter().chain(self.stated_window).min().or(self.guessed_window)
    }

    pub(super) fn set_stated_window(&mut self, tokens: Option<u32>) {
        self.stated_window = tokens.filter(|tokens| *tokens >= MIN_WINDOW).or(self.stated_window);
    }

    pub(super) fn record_answered(&mut self, tokens: u32) {
        self.largest_answered = self.largest_answered.max(tokens);
        self.guessed_window = self.guessed_window.map(|guess| guess.max(tokens));
    }

    /// The window lies between the largest prompt that was answered and this one.
    pub(super) fn record_overflow(&mut self, tokens: u32) {
        let below = Some(self.largest_answered).filter(|answered| *answered < tokens);
        let guess =
            below.map(|answered| answered.max(tokens / 2)).filter(|guess| *guess >= MIN_WINDOW);
        self.guessed_window = self.guessed_window.into_iter().chain(guess).min();
    }
}
