//! Changing a request so that an endpoint which has rejected it will take it.

use outrigger_manifest::{Model, Wire};

use super::learned::Dialect;
use super::rejection::{Cause, Rejection};

/// Request members that can be dropped safely: an error's word for each, and its JSON pointer.
const OPTIONAL_MEMBERS: &[(&str, &str)] = &[
    ("stream_options", "/stream_options"),
    ("prompt_cache_key", "/prompt_cache_key"),
    ("encrypted content is not supported", "/include"),
    ("include", "/include"),
    ("summar", "/reasoning/summary"),
    ("display", "/thinking/display"),
];
/// Options that some models of a provider lack.
const TUNING_MEMBERS: &[(&str, &str)] = &[
    ("top_p", "/top_p"),
    ("temperature", "/temperature"),
    ("top_k", "/top_k"),
    ("frequency_penalty", "/frequency_penalty"),
    ("presence_penalty", "/presence_penalty"),
    ("reasoning_effort", "/reasoning_effort"),
    ("reasoningeffort", "/reasoning_effort"),
    ("reasoning.effort", "/reasoning"),
    ("thinking", "/think"),
    ("thinking", "/generationConfig/thinkingConfig"),
];
/// Gemini does not say which of these two it means.
const GEMINI_PENALTIES: [&str; 2] =
    ["/generationConfig/frequencyPenalty", "/generationConfig/presencePenalty"];
/// How an error says that a model lacks an option, and not that its value is out of range.
const UNSUPPORTED: &[&str] = &[
    "unsupported",
    "not support",
    "not enabled",
    "not permitted",
    "unrecognized",
    "unknown",
    "deprecated",
    "cannot both",
    "when thinking is enabled",
    "only works in thinking mode",
];
/// Any model can write this many tokens.
const MIN_OUTPUT_TOKENS: u32 = 4096;
/// Ollama is not asked for a smaller context than this to save memory.
const MIN_NUM_CTX: u32 = 4096;

/// What a conversation leaves out to suit its endpoint. Each number is an index into the history.
#[derive(Clone, Default)]
pub(super) struct Repairs {
    pub(super) no_replay_before: usize,
    pub(super) no_images_before: usize,
    /// The items before this one are sent as one plain text.
    pub(super) flatten_before: usize,
    /// What led to a request that was rejected as invalid is left out, as after a refusal.
    pub(super) withholds_rejected: bool,
}

/// Everything about a request that a rejection can change.
#[derive(Clone)]
pub(super) struct Adaptations {
    pub(super) dialect: Dialect,
    pub(super) repairs: Repairs,
}

pub(super) struct Rejected<'a> {
    pub(super) rejection: &'a Rejection,
    pub(super) adaptations: &'a Adaptations,
    pub(super) model: &'a Model,
    pub(super) wire: Wire,
    pub(super) history_length: usize,
    /// An earlier step of the session was rejected as invalid too.
    pub(super) is_repeated: bool,
}

impl Rejected<'_> {
    /// Returns the adaptations that the error message suggests, the likeliest first. The caller
    /// skips any that leaves the request unchanged.
    pub(super) fn remedies(&self) -> Vec<Adaptations> {
        let Self { rejection, model, wire, history_length: length, .. } = *self;
        let says = |phrases: &[&str]| rejection.mentions(phrases);
        let mut candidates = Vec::new();
        let mut offer = |applies: bool, change: &dyn Fn(&mut Dialect, &mut Repairs)| {
            if applies {
                let mut adaptations = self.adaptations.clone();
                change(&mut adaptations.dialect, &mut adaptations.repairs);
                candidates.push(adaptations);
            }
        };
        let drop_images =
            |_: &mut Dialect, repairs: &mut Repairs| repairs.no_images_before = length;
        offer(rejection.status == Some(413), &drop_images);
        let cause = rejection.cause();
        // Servers that people run themselves answer 500 when a chat template refuses a history.
        let is_about_form =
            matches!(cause, Cause::Invalid | Cause::WrongUrl | Cause::UnknownModel | Cause::Other)
                || (cause == Cause::Busy && rejection.status == Some(500));
        if !is_about_form {
            return candidates;
        }

        let may_switch = model.wire_api.is_none() && self.adaptations.dialect.wire.is_none();
        let names_responses = says(&["/responses", "responses api", "responses endpoint"]);
        // Not every endpoint that lacks one of the two APIs for a model names the other.
        let lacks_wire = says(&[
            "operation is unsupported",
            "operationnotsupported",
            "unsupported_api_for_model",
            "not a chat model",
        ]) || (wire == Wire::Responses
            && rejection.status == Some(404)
            && cause == Cause::WrongUrl);
        let other = if wire == Wire::Responses { Wire::ChatCompletions } else { Wire::Responses };
        let needs_other =
            lacks_wire || (names_responses && (other == Wire::Responses || says(UNSUPPORTED)));
        offer(wire.is_openai() && may_switch && needs_other, &|dialect, _| {
            dialect.wire = Some(other)
        });

        offer(says(&["max_completion_tokens"]) && says(UNSUPPORTED), &|dialect, _| {
            dialect.swaps_output_limit = true
        });
        let max_output = rejection.number_after("> ").unwrap_or(MIN_OUTPUT_TOKENS);
        offer(says(&["max_tokens"]), &|dialect, _| dialect.max_output = Some(max_output));
        let halves =
            std::iter::successors(self.adaptations.dialect.num_ctx, |size| Some(size / 2)).skip(1);
        for half in halves.take_while(|size| *size >= MIN_NUM_CTX) {
            offer(says(&["memory"]), &|dialect, _| dialect.num_ctx = Some(half));
        }
        offer(says(&["cache_control"]), &|dialect, _| dialect.refuses_cache_control = true);
        for (_, member) in OPTIONAL_MEMBERS.iter().filter(|(phrase, _)| says(&[phrase])) {
            offer(true, &|dialect, _| dialect.omitted.extend([*member]));
        }
        let lacks_levels = says(&[
            "adaptive",
            "output_config",
            "effort parameter",
            "thinking level",
            "thinking_level",
        ]);
        offer(lacks_levels, &|dialect, _| dialect.needs_thinking_budget = true);

        let is_missing = says(&["missing", "must be passed back", "required"]);
        offer(says(&["reasoning_content"]) && is_missing, &|dialect, _| {
            dialect.needs_reasoning = true
        });
        offer(says(&["reasoning_content"]) && !is_missing, &|dialect, _| {
            dialect.refuses_reasoning = true
        });
        offer(says(&["signature"]) && is_missing, &|dialect, _| dialect.needs_signatures = true);
        let is_about_replay = says(&[
            "signature",
            "`thinking`",
            "thinking block",
            "encrypted",
            "'reasoning'",
            "reasoning_details",
        ]);
        offer(is_about_replay, &|_, repairs| repairs.no_replay_before = length);
        for (_, member) in
            TUNING_MEMBERS.iter().filter(|(phrase, _)| says(&[phrase]) && says(UNSUPPORTED))
        {
            offer(true, &|dialect, _| dialect.omitted.extend([*member]));
        }
        offer(says(&["penalty"]) && says(UNSUPPORTED), &|dialect, _| {
            dialect.omitted.extend(GEMINI_PENALTIES)
        });

        let is_about_order = says(&["alternate", "unexpected role", "message_order", "successive"]);
        offer(is_about_order, &|dialect, _| dialect.needs_alternation = true);
        let is_about_ids =
            says(&["tool call id", "tool_call_id", "call_id", "ids must be unique", "tool_use.id"]);
        offer(is_about_ids, &|dialect, _| dialect.needs_plain_ids = true);
        offer(says(&["image", "vision", "multimodal", "multi-modal"]), &drop_images);

        // The error names no cause and has outlasted a turn, so the history may be at fault.
        let is_stuck = self.is_repeated && cause == Cause::Invalid;
        offer(is_stuck, &|_, repairs| repairs.flatten_before = length);
        offer(is_stuck, &|_, repairs| {
            repairs.flatten_before = length;
            repairs.withholds_rejected = true;
        });
        candidates
    }
}
