//! Tells the caller for how long a model of any kind has said nothing.

use outrigger_wire::limits::WAIT_INTERVAL;
use outrigger_wire::v1::converse_request::Kind as RequestKind;
use outrigger_wire::v1::converse_response::Kind as ResponseKind;
use outrigger_wire::v1::{ConverseResponse, Wait, WaitKind};
use tokio::time::Instant;

pub(super) struct Silence {
    attempt: u64,
    since: Instant,
    /// How many notices of this silence have been given.
    notices: u32,
    /// The wait that the caller was last told of.
    shown: WaitKind,
}

impl Silence {
    pub(super) fn new() -> Self {
        Self { attempt: 0, since: Instant::now(), notices: 0, shown: WaitKind::Unspecified }
    }

    pub(super) fn note_request(&mut self, request: &RequestKind) {
        match request {
            RequestKind::Generate(generate) => {
                *self = Self { attempt: generate.attempt, ..Self::new() }
            }
            RequestKind::Answer(_) => *self = Self { attempt: self.attempt, ..Self::new() },
            _ => {}
        }
    }

    /// Ends the silence. Returns false for a sign of life that the caller has no need of.
    pub(super) fn note_response(&mut self, response: &ConverseResponse) -> bool {
        self.since = Instant::now();
        self.notices = 0;
        let Some(ResponseKind::Wait(wait)) = &response.kind else { return true };
        let before = std::mem::replace(&mut self.shown, wait.kind());
        before != WaitKind::Unspecified || self.shown != WaitKind::Unspecified
    }

    /// Waits for the next notice. A pause before a retry gives its own. Safe to cancel.
    pub(super) async fn notice(&mut self) -> ConverseResponse {
        if self.shown == WaitKind::Retry {
            return std::future::pending().await;
        }
        let length = WAIT_INTERVAL * (self.notices + 1);
        tokio::time::sleep_until(self.since + length).await;
        self.notices += 1;
        self.shown = WaitKind::Model;
        let seconds = length.as_secs().try_into().unwrap_or(u32::MAX);
        let wait = Wait { kind: WaitKind::Model.into(), seconds, ..Default::default() };
        ConverseResponse { attempt: self.attempt, kind: Some(ResponseKind::Wait(wait)) }
    }
}
