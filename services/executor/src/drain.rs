//! Tells when a worker can go without costing a working copy its latest changes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// An owner saves or moves a copy just after its session's processes have ended, and gets this long to
/// begin.
const GRACE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Drain {
    has_begun: AtomicBool,
    /// When a use of a copy last ended. Each open use holds a clone, so the reference count counts them.
    last_use: Arc<Mutex<Option<Instant>>>,
}

/// A launch in a working copy, a checkpoint of one, or a transfer.
pub(crate) struct CopyUse(Arc<Mutex<Option<Instant>>>);

impl Drain {
    pub(crate) fn begin(&self) {
        self.has_begun.store(true, Ordering::Relaxed);
    }

    pub(crate) fn has_begun(&self) -> bool {
        self.has_begun.load(Ordering::Relaxed)
    }

    pub(crate) fn use_copy(&self) -> CopyUse {
        CopyUse(self.last_use.clone())
    }

    pub(crate) fn has_copies_in_use(&self) -> bool {
        Arc::strong_count(&self.last_use) > 1
            || self.last_use.lock().is_some_and(|ended| ended.elapsed() < GRACE)
    }
}

impl Drop for CopyUse {
    fn drop(&mut self) {
        *self.0.lock() = Some(Instant::now());
    }
}
