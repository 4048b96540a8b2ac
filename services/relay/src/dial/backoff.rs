//! Exponential backoff between attempts to reopen a stream or a session.

use std::time::Duration;

const INITIAL_DELAY: Duration = Duration::from_millis(250);
const MAX_DELAY: Duration = Duration::from_secs(30);
/// An attempt that lasts this long counts as a success.
const STABLE_AFTER: Duration = Duration::from_secs(10);

pub(super) struct Backoff(Duration);

impl Backoff {
    pub(super) fn new() -> Self {
        Self(INITIAL_DELAY)
    }

    pub(super) fn reset_if_stable(&mut self, uptime: Duration) {
        if uptime >= STABLE_AFTER {
            self.0 = INITIAL_DELAY;
        }
    }

    pub(super) async fn wait(&mut self) {
        tokio::time::sleep(self.0).await;
        self.0 = MAX_DELAY.min(self.0 * 2);
    }
}
