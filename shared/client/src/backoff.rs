//! Paces the retries while an owner cannot be reached.

use std::time::Duration;

use outrigger_wire::Error;
use tokio::time::Instant;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Backoff {
    /// When the current run of failures began.
    since: Option<Instant>,
}

impl Backoff {
    /// Says when to try again, or returns the error to give up. Pauses grow with the outage.
    pub(crate) fn next_try(&mut self, error: Error, patience: Duration) -> Result<Instant, Error> {
        let lasted = self.since.get_or_insert_with(Instant::now).elapsed();
        if !error.members().retryable || lasted >= patience {
            self.since = None;
            return Err(error);
        }
        Ok(Instant::now() + (lasted / 4).clamp(FIRST_PAUSE, LONGEST_PAUSE))
    }
}
