//! What a user is told when an endpoint fails. Its own words are never among it.

use outrigger_wire::{Code, Error, Operation};

pub fn unreachable(machine: &str) -> Error {
    let message = format!(
        "`{machine}` got no usable answer from the model's endpoint. Check that its server runs, \
         and send the message again."
    );
    Operation::Model.error(Code::Unavailable, message)
}

/// `said` is the body that came with the status.
pub fn refusal(status: u16, said: &str, machine: &str) -> Error {
    let (code, advice) = match status {
        401 | 403 => (Code::Unauthorized, "Check the API key there."),
        300..=399 | 404 => (Code::NotFound, "Check the endpoint and the model's id."),
        408 | 429 | 500.. => (Code::Unavailable, "Send the message again later."),
        _ if status == 413 || is_too_long(said) => {
            (Code::LimitExceeded, "The request does not fit the model. Send less at once.")
        }
        _ => (Code::InvalidRequest, "The log there has its reason."),
    };
    let message = format!("The model's endpoint answered `{machine}` with HTTP {status}. {advice}");
    Operation::Model.error(code, message)
}

/// No API has a status for this, so the words of each are all that there is to go by.
fn is_too_long(said: &str) -> bool {
    const SIGNS: [&str; 6] = [
        "context_length",
        "context length",
        "context size",
        "context window",
        "prompt is too long",
        "tokens_limit_reached",
    ];
    let said = said.to_lowercase();
    SIGNS.iter().any(|sign| said.contains(sign))
}
