//! Moving a session from one owner to another.
//!
//! Owners that share a store change one record in it. Otherwise the new owner stores a copy, the old
//! one gives the session up, and the new one activates its copy. Until it hears of that, the old
//! one keeps the entries and will send them again.

mod give;
mod remind;
mod take;

use std::time::Duration;

use outrigger_wire::{Code, Error, Operation};
use tonic::Status;

pub(crate) use self::give::give;
pub(crate) use self::remind::Reminders;
pub(crate) use self::take::take;

const OPERATION: Operation = Operation::Takeover;
/// How long one owner waits for the other's next word.
const SILENCE: Duration = Duration::from_secs(60);

/// One step of the exchange with the machine called `other`.
async fn in_time<T>(
    other: &str,
    step: impl Future<Output = Result<T, Status>>,
) -> Result<T, Error> {
    let done = tokio::time::timeout(SILENCE, step).await;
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
