//! The pauses between attempts to get a stream or a session back.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(250);
const LONGEST: Duration = Duration::from_secs(30);
/// What has lasted this long was no failed attempt.
const STABLE: Duration = Duration::from_secs(10);

pub(super) struct Backoff(Duration);

impl Backoff {
    pub(super) fn new() -> Self {
        Self(FIRST)
    }

    /// Starts over with short pauses, if the last attempt held for long enough.
    pub(super) fn lasted(&mut self, time: Duration) {
        if time >= STABLE {
            self.0 = FIRST;
        }
    }

    pub(super) async fn wait(&mut self) {
        tokio::time::sleep(self.0).await;
        self.0 = LONGEST.min(self.0 * 2);
    }
}
