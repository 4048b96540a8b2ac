//! Parsing and classifying an endpoint's errors.
//!
//! No API has a status for most of these causes, so each provider's wording is all there is to go by.

use std::time::{Duration, SystemTime};

use reqwest::Response;
use serde_json::Value;

use super::{body, retry};

const MAX_BODY_BYTES: usize = 64 << 10;

const FILTER: &[&str] = &[
    "content_filter",
    "content filter",
    "content management policy",
    "content_policy_violation",
    "content exists risk",
    "was flagged",
];
const NO_CREDIT: &[&str] = &[
    "insufficient_quota",
    "insufficient balance",
    "insufficient credits",
    "credit balance",
    "credits are depleted",
    "available credits",
    "any credits",
    "billing_error",
    "billing_hard_limit",
    "billing_not_active",
    "spending limit",
    "spend limit",
    "api usage limits",
    "key limit exceeded",
    "perday",
    "limit: 0,",
];
const BAD_KEY: &[&str] = &[
    "api_key_invalid",
    "api key not valid",
    "api key expired",
    "incorrect api key",
    "invalid_api_key",
    "authentication_error",
];
const OVERFLOW: &[&str] = &[
    "context_length",
    "context length",
    "context size",
    "context_size",
    "context window",
    "context limit",
    "prompt is too long",
    "prompt too long",
    "input is too long",
    "maximum prompt length",
    "maximum model length",
    "maximum number of tokens allowed",
    "input token count",
    "prompt token count",
    "input tokens exceed",
    "model token limit",
    "reduce the length of the messages",
    "tokens_limit_reached",
    "max_prompt_tokens",
    "request_too_large",
];
/// What comes just before the size of the window, in the wordings that give it.
const BEFORE_WINDOW: &[&str] = &[
    "n_ctx ",
    "maximum context length is ",
    "maximum context length of ",
    "maximum prompt length is ",
    "maximum model length of ",
    "maximum number of tokens allowed ",
    "too large for model with ",
    "context size ",
    "context length of only ",
    "context length ",
    "context window of ",
    "limit of ",
    "token limit: ",
    "): limit ",
    "> ",
];
const UNKNOWN_MODEL: &[&str] = &[
    "model_not_found",
    "deploymentnotfound",
    "invalid model",
    "invalid_model",
    "unknown model",
    "unknown_model",
    "no such model",
    "model not exist",
    "not a valid model",
    "decommissioned",
];
const BUSY: &[&str] = &[
    "overloaded",
    "rate_limit",
    "rate limit",
    "server_error",
    "api_error",
    "timeout",
    "unavailable",
];

/// An HTTP error, or an error event in a stream.
#[derive(Debug)]
pub struct Rejection {
    /// An error event has a status only if it names one.
    pub(super) status: Option<u16>,
    pub(super) retry_after: Option<Duration>,
    /// The provider's message, which may quote a key.
    pub(super) message: String,
    /// The message with its types and codes, in lower case.
    pub(super) text: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Cause {
    Filter,
    NoCredit,
    Key,
    Overflow,
    UnknownModel,
    WrongUrl,
    /// It is worth asking again.
    Busy,
    Invalid,
    Other,
}

impl Rejection {
    pub fn new(status: Option<u16>, body: &str) -> Self {
        let Ok(parsed) = serde_json::from_str::<Value>(body) else {
            let message = body.trim().into();
            let text = body.to_lowercase();
            return Self { status, retry_after: None, message, text };
        };
        // Google wraps an error in a list.
        let root = parsed.get(0).unwrap_or(&parsed);
        let error = root.get("error").unwrap_or(root);
        let fields = [error, &error["message"], &error["metadata"]["raw"], &root["detail"]];
        let message = fields.into_iter().filter_map(Value::as_str).collect::<Vec<_>>().join(": ");
        let mut text = String::new();
        flatten_into("", root, &mut text);
        let body_status = error["code"].as_u64().and_then(|code| u16::try_from(code).ok());
        Self {
            status: status.or(body_status.filter(|code| (400..600).contains(code))),
            retry_after: retry::delay_from_message(&text),
            message: if message.is_empty() { body.trim().into() } else { message },
            text,
        }
    }

    pub(super) async fn read(response: Response) -> Self {
        let status = Some(response.status().as_u16()).filter(|status| *status >= 300);
        let from_headers = retry::delay_from_headers(response.headers(), SystemTime::now());
        let rejection = Self::new(status, &body::text(response, MAX_BODY_BYTES).await);
        Self { retry_after: from_headers.or(rejection.retry_after), ..rejection }
    }

    pub(super) fn mentions(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.text.contains(phrase))
    }

    pub(super) fn cause(&self) -> Cause {
        // Google words a limit for each minute as OpenAI does an empty account, but adds a delay.
        let is_out_of_quota =
            self.mentions(&["exceeded your current quota"]) && !self.mentions(&["retry"]);
        let lacks_model = self.mentions(&["model"])
            && self.mentions(&["not found", "not_found", "does not exist", "no longer available"]);
        match self.status {
            _ if self.mentions(FILTER) => Cause::Filter,
            Some(402) => Cause::NoCredit,
            _ if is_out_of_quota || self.mentions(NO_CREDIT) => Cause::NoCredit,
            Some(401) => Cause::Key,
            _ if self.mentions(BAD_KEY) => Cause::Key,
            // One request that is over a limit for each minute never passes.
            Some(429) if self.mentions(&["request too large"]) => Cause::Overflow,
            Some(408 | 429) => Cause::Busy,
            Some(413) => Cause::Overflow,
            _ if self.mentions(OVERFLOW) => Cause::Overflow,
            _ if self.mentions(UNKNOWN_MODEL) => Cause::UnknownModel,
            Some(400 | 404) if lacks_model => Cause::UnknownModel,
            Some(403) => Cause::Key,
            Some(300..=399 | 404 | 405) => Cause::WrongUrl,
            Some(500..) => Cause::Busy,
            Some(_) => Cause::Invalid,
            None if self.mentions(BUSY) => Cause::Busy,
            None if self.mentions(&["invalid"]) => Cause::Invalid,
            None => Cause::Other,
        }
    }

    /// The context window in tokens, if an overflow names it.
    pub(super) fn window(&self) -> Option<u32> {
        BEFORE_WINDOW.iter().find_map(|before| self.number_after(before))
    }

    /// The whole number that follows these words, perhaps in brackets or with commas.
    pub(super) fn number_after(&self, before: &str) -> Option<u32> {
        self.text.split(before).skip(1).find_map(|rest| {
            let digits = rest.trim_start_matches('(').chars().filter(|c| *c != ',');
            digits.take_while(char::is_ascii_digit).collect::<String>().parse().ok()
        })
    }
}

/// Appends each string and number, after its member's name. `input` is left out: it quotes the
/// request, and a user's own text must not decide what an error means.
fn flatten_into(name: &str, value: &Value, text: &mut String) {
    match value {
        Value::Object(members) => {
            for (name, member) in members.iter().filter(|(name, _)| *name != "input") {
                flatten_into(name, member, text);
            }
        }
        Value::Array(items) => {
            for item in items {
                flatten_into(name, item, text);
            }
        }
        Value::String(string) => *text += &format!("{name} {string}\n").to_lowercase(),
        Value::Number(number) => *text += &format!("{name} {number}\n"),
        Value::Null | Value::Bool(_) => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn rejection(status: u16, message: &str) -> Rejection {
        Rejection::new(Some(status), &json!({"error": {"message": message}}).to_string())
    }

    #[test]
    fn each_providers_overflow_is_known_with_its_window() {
        for (status, message, window) in [
            (400, "prompt is too long: 210000 tokens > 200000 maximum", Some(200_000)),
            (
                400,
                "input length and `max_tokens` exceed context limit: 190000 + 32000 > 200000",
                Some(200_000),
            ),
            (
                400,
                "This model's maximum context length is 8,192 tokens. However, you requested 9000",
                Some(8192),
            ),
            (400, "Input tokens exceed the configured limit of 272000 tokens.", Some(272_000)),
            (400, "Your input exceeds the context window of this model.", None),
            (
                400,
                "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).",
                Some(1_048_576),
            ),
            (
                400,
                "This model's maximum prompt length is 131072 but the request contains 200000 tokens.",
                Some(131_072),
            ),
            (
                400,
                "Prompt contains 40000 tokens, too large for model with 32768 maximum context length",
                Some(32768),
            ),
            (400, "Please reduce the length of the messages or completion.", None),
            (
                400,
                "request (5000 tokens) exceeds the available context size (4096 tokens)",
                Some(4096),
            ),
            (500, "the input length exceeds the context length", None),
            (
                429,
                "Request too large for m on tokens per min (TPM): Limit 30000, Requested 50000.",
                Some(30000),
            ),
        ] {
            let rejection = rejection(status, message);
            assert_eq!(
                (rejection.cause(), rejection.window()),
                (Cause::Overflow, window),
                "{message}"
            );
        }
    }

    #[test]
    fn a_rate_limit_is_not_confused_with_an_empty_account_a_bad_key_or_a_wrong_name() {
        for (status, message, cause) in [
            (429, "Rate limit reached for m. Please try again in 1.2s.", Cause::Busy),
            (429, "You exceeded your current quota. Please retry in 20s.", Cause::Busy),
            (429, "You exceeded your current quota, please check your plan.", Cause::NoCredit),
            (
                429,
                "Quota GenerateRequestsPerDayPerModel is exceeded. Please retry in 20s.",
                Cause::NoCredit,
            ),
            (400, "Your credit balance is too low to access the API.", Cause::NoCredit),
            (402, "", Cause::NoCredit),
            (403, "Your team has used all available credits.", Cause::NoCredit),
            (400, "API key not valid. Please pass a valid API key.", Cause::Key),
            (404, "model 'qwen' not found", Cause::UnknownModel),
            (400, "a/b is not a valid model ID", Cause::UnknownModel),
            (404, "Not Found", Cause::WrongUrl),
            (400, "The prompt triggered the content management policy.", Cause::Filter),
            (529, "Overloaded", Cause::Busy),
        ] {
            assert_eq!(rejection(status, message).cause(), cause, "{message}");
        }
    }

    #[test]
    fn a_quoted_request_does_not_decide_the_cause() {
        let body =
            json!({"detail": [{"msg": "Field required", "input": "What is a context window?"}]});
        assert_eq!(Rejection::new(Some(422), &body.to_string()).cause(), Cause::Invalid);
    }
}
