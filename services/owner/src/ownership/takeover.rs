//! Moving a session from one owner to another.
//!
//! Owners that share a store change one record in it. Otherwise the new owner stores a copy, the old
//! one gives the session up, and the new one activates its copy. Until it hears of that, the old
//! one keeps the entries and will send them again.

mod copy;
mod fetch;
mod fitness;
mod hand_over;
mod retry;
mod take_over;

use std::time::Duration;

use outrigger_wire::{Code, Error, Operation};
use tonic::Status;

pub(crate) use self::hand_over::hand_over;
pub(crate) use self::retry::HandoverRetries;
pub(crate) use self::take_over::take_over;

const OPERATION: Operation = Operation::Takeover;
/// How long one owner waits for the other's next message.
const STEP_TIMEOUT: Duration = Duration::from_secs(60);

/// Awaits one step of the exchange with the machine named `other`, within the time limit.
async fn with_timeout<T>(
    other: &str,
    step: impl Future<Output = Result<T, Status>>,
) -> Result<T, Error> {
    let done = tokio::time::timeout(STEP_TIMEOUT, step).await;
    let done = done.unwrap_or_else(|_| Err(Status::unavailable("it is silent")));
    done.map_err(|status| {
        Error::in_status(&status).unwrap_or_else(|| {
            let message =
                format!("`{other}` does not answer. Bring it up, and repeat the takeover.");
            blocked(message).because(&status)
        })
    })
}

fn blocked(message: String) -> Error {
    OPERATION.error(Code::TakeoverBlocked, message).retryable(true)
}

fn out_of_order() -> Error {
    OPERATION.error(Code::InvalidRequest, "The steps of the move are out of order, or cut short.")
}
