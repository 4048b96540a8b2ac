//! The errors for a model that gives no answer. They never quote the provider.

use outrigger_wire::{Code, Error, Operation};

/// Why an answer is unusable even though its request succeeded.
#[derive(Clone, Copy)]
pub(crate) enum Unfinished {
    /// A content filter stopped it, or the model refused. The CLI reports both alike.
    Filtered,
    OutputLimit,
}

/// What GitHub means by a failed model request, where its status alone does not say.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Rejection {
    NoQuota,
    UnknownModel,
    Filtered,
    TooLong,
}

impl Unfinished {
    pub(crate) fn from_finish_reason(reason: &str) -> Option<Self> {
        match reason {
            "content_filter" => Some(Self::Filtered),
            "length" => Some(Self::OutputLimit),
            _ => None,
        }
    }

    pub(crate) fn error(self, machine: &str) -> Error {
        match self {
            Self::Filtered => filtered(machine),
            Self::OutputLimit => {
                let message = format!(
                    "The answer to Copilot on `{machine}` was cut off by the model's output limit. \
                     Ask for less at once, or, with an `endpoint`, raise `maxOutputTokens`."
                );
                Operation::Model.error(Code::NoAnswer, message)
            }
        }
    }
}

impl Rejection {
    pub(crate) fn classify(status: u16, body: &str) -> Option<Self> {
        let body = body.to_lowercase();
        let has = |markers: &[&str]| markers.iter().any(|marker| body.contains(marker));
        match status {
            402 => Some(Self::NoQuota),
            429 if has(&["quota_exceeded", "quota exceeded"]) => Some(Self::NoQuota),
            400 | 404
                if has(&["model_not_supported", "model_not_available", "no_available_model"]) =>
            {
                Some(Self::UnknownModel)
            }
            400 | 422 if has(&["content_filter"]) => Some(Self::Filtered),
            400 if has(&["max_prompt_tokens_exceeded"]) => Some(Self::TooLong),
            _ => None,
        }
    }
}

pub(crate) fn filtered(machine: &str) -> Error {
    let message = format!(
        "The model refused to answer Copilot on `{machine}`, or a content filter stopped it. \
         Reword the message, or use another model."
    );
    Operation::Model.error(Code::Refused, message)
}

pub(crate) fn empty_answer(machine: &str) -> Error {
    let message = format!(
        "The model gave Copilot on `{machine}` an empty answer, which can mean that it refused. \
         Send the message again, or reword it."
    );
    Operation::Model.error(Code::NoAnswer, message)
}

pub(crate) fn no_quota(machine: &str) -> Error {
    let message = format!(
        "The account that Copilot uses on `{machine}` has no quota or credit left. \
         Check its plan, its budget and its billing settings."
    );
    Operation::Model.error(Code::NoCredit, message)
}

pub(crate) fn too_long(machine: &str) -> Error {
    let message =
        format!("Copilot on `{machine}` cannot fit the request to the model. Send less at once.");
    Operation::Model.error(Code::LimitExceeded, message)
}

/// `model_id` is the manifest's. It is `None` for a model that Copilot chose, as for a subagent.
pub(crate) fn unknown_model(machine: &str, model_id: Option<&str>) -> Error {
    let message = match model_id.filter(|id| *id != crate::AUTO_MODEL) {
        Some(id) => format!(
            "GitHub offers no model `{id:.128}` to the account that Copilot uses on `{machine}`. \
             Set the model's id to `auto`, or to one that the account's plan and policies allow."
        ),
        None => format!(
            "GitHub does not offer the model that Copilot on `{machine}` chose. \
             Name one that the account's plan and policies allow."
        ),
    };
    Operation::Model.error(Code::NotFound, message)
}

pub(crate) fn github_unreachable(machine: &str) -> Error {
    let message = format!(
        "`{machine}` got no answer from GitHub's models. Check its network, and send the message again."
    );
    Operation::Model.error(Code::Unavailable, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_limit_is_not_taken_for_an_empty_quota() {
        assert_eq!(Rejection::classify(429, "quota exceeded"), Some(Rejection::NoQuota));
        assert_eq!(
            Rejection::classify(429, r#"{"error":{"code":"user_weekly_rate_limited"}}"#),
            None
        );
    }
}
