//! What the CA's machine has heard from the others since its process started.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// How far a machine has followed the trust bundles.
#[derive(Clone, Default)]
pub(crate) struct RotationProgress {
    pub(crate) ca_pems: Vec<String>,
    /// Its certificate is from the first of them.
    pub(crate) is_renewed: bool,
}

pub(crate) struct Attendance {
    start: Instant,
    heard: Mutex<HashMap<String, (Instant, RotationProgress)>>,
}

impl Default for Attendance {
    fn default() -> Self {
        Self { start: Instant::now(), heard: Mutex::default() }
    }
}

impl Attendance {
    pub(crate) fn note(&self, machine_id: &str, progress: Option<RotationProgress>) {
        let mut heard = self.heard.lock();
        let known = heard.remove(machine_id).map(|(_, known)| known);
        heard.insert(machine_id.into(), (Instant::now(), progress.or(known).unwrap_or_default()));
    }

    pub(crate) fn forget(&self, machine_id: &str) {
        self.heard.lock().remove(machine_id);
    }

    /// The time in which this process was down, or its machine asleep, does not count.
    pub(crate) fn silence(&self, machine_id: &str) -> Duration {
        self.heard.lock().get(machine_id).map_or(self.start, |(time, _)| *time).elapsed()
    }

    pub(crate) fn progress(&self, machine_id: &str) -> RotationProgress {
        self.heard.lock().get(machine_id).map(|(_, progress)| progress.clone()).unwrap_or_default()
    }
}
