//! Changing a request so that an endpoint which has rejected it will take it.

use outrigger_manifest::{Model, Wire};

use super::learned::Dialect;
use super::rejection::{Cause, Rejection};
use super::transcript::Repairs;

/// Members that an answer does not depend on, each after what an error calls it.
const OPTIONAL: &[(&str, &str)] = &[
    ("stream_options", "/stream_options"),
    ("prompt_cache_key", "/prompt_cache_key"),
    ("encrypted content is not supported", "/include"),
    ("include", "/include"),
    ("summar", "/reasoning/summary"),
    ("display", "/thinking/display"),
];
/// Options that some models of a provider lack.
const TUNING: &[(&str, &str)] = &[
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
const LACKS: &[&str] = &[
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
const LEAST_OUTPUT: u32 = 4096;
/// Ollama is not asked for a smaller context than this to save memory.
const LEAST_NUM_CTX: u32 = 4096;

/// Everything about a request that a rejection can change.
#[derive(Clone)]
pub(super) struct Shape {
    pub(super) dialect: Dialect,
    pub(super) repairs: Repairs,
}

/// A request that has been rejected.
pub(super) struct Rejected<'a> {
    pub(super) rejection: &'a Rejection,
    pub(super) shape: &'a Shape,
    pub(super) model: &'a Model,
    pub(super) wire: Wire,
    pub(super) history_length: usize,
    /// An earlier step of the session was rejected as invalid too.
    pub(super) is_repeated: bool,
}

impl Rejected<'_> {
    /// The shapes that the rejection's words point to, the likeliest first. One that does not change
    /// the request is of no use, so the caller skips it.
    pub(super) fn remedies(&self) -> Vec<Shape> {
        let Self { rejection, model, wire, history_length: length, .. } = *self;
        let says = |signs: &[&str]| rejection.mentions(signs);
        let mut shapes = Vec::new();
        let mut offer = |applies: bool, change: &dyn Fn(&mut Dialect, &mut Repairs)| {
            if applies {
                let mut shape = self.shape.clone();
                change(&mut shape.dialect, &mut shape.repairs);
                shapes.push(shape);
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
            return shapes;
        }

        let may_switch = model.wire_api.is_none() && self.shape.dialect.wire.is_none();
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
            lacks_wire || (names_responses && (other == Wire::Responses || says(LACKS)));
        offer(wire.is_openais() && may_switch && needs_other, &|it, _| it.wire = Some(other));

        offer(says(&["max_completion_tokens"]) && says(LACKS), &|it, _| {
            it.swaps_output_limit = true
        });
        let most = rejection.number_after("> ").unwrap_or(LEAST_OUTPUT);
        offer(says(&["max_tokens"]), &|it, _| it.max_output = Some(most));
        let halves = std::iter::successors(self.shape.dialect.num_ctx, |it| Some(it / 2)).skip(1);
        for half in halves.take_while(|it| *it >= LEAST_NUM_CTX) {
            offer(says(&["memory"]), &|it, _| it.num_ctx = Some(half));
        }
        offer(says(&["cache_control"]), &|it, _| it.refuses_cache_control = true);
        for (_, member) in OPTIONAL.iter().filter(|(sign, _)| says(&[sign])) {
            offer(true, &|it, _| it.omitted.extend([*member]));
        }
        let lacks_levels = says(&[
            "adaptive",
            "output_config",
            "effort parameter",
            "thinking level",
            "thinking_level",
        ]);
        offer(lacks_levels, &|it, _| it.needs_thinking_budget = true);

        let is_missing = says(&["missing", "must be passed back", "required"]);
        offer(says(&["reasoning_content"]) && is_missing, &|it, _| it.needs_reasoning = true);
        offer(says(&["reasoning_content"]) && !is_missing, &|it, _| it.refuses_reasoning = true);
        offer(says(&["signature"]) && is_missing, &|it, _| it.needs_signatures = true);
        let is_about_replay = says(&[
            "signature",
            "`thinking`",
            "thinking block",
            "encrypted",
            "'reasoning'",
            "reasoning_details",
        ]);
        offer(is_about_replay, &|_, repairs| repairs.no_replay_before = length);
        for (_, member) in TUNING.iter().filter(|(sign, _)| says(&[sign]) && says(LACKS)) {
            offer(true, &|it, _| it.omitted.extend([*member]));
        }
        offer(says(&["penalty"]) && says(LACKS), &|it, _| it.omitted.extend(GEMINI_PENALTIES));

        let is_about_order = says(&["alternate", "unexpected role", "message_order", "successive"]);
        offer(is_about_order, &|it, _| it.needs_alternation = true);
        let is_about_ids =
            says(&["tool call id", "tool_call_id", "call_id", "ids must be unique", "tool_use.id"]);
        offer(is_about_ids, &|it, _| it.needs_plain_ids = true);
        offer(says(&["image", "vision", "multimodal", "multi-modal"]), &drop_images);

        // Nothing names the fault, and it has outlasted a turn, so it may be in the history.
        let is_stuck = self.is_repeated && cause == Cause::Invalid;
        offer(is_stuck, &|_, repairs| repairs.flatten_before = length);
        offer(is_stuck, &|_, repairs| {
            (repairs.flatten_before, repairs.withholds_rejected) = (length, true);
        });
        shapes
    }
}
