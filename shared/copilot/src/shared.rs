//! The state, as the hooks, the conversations and the CLI's driver share it.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::state::State;

#[derive(Clone)]
pub(crate) struct Shared(Arc<(Mutex<State>, Notify)>);

impl Shared {
    pub(crate) fn new(state: State) -> Self {
        Self(Arc::new((Mutex::new(state), Notify::new())))
    }

    fn with<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        work(&mut self.0.0.lock())
    }

    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let outcome = self.with(change);
        self.0.1.notify_waiters();
        outcome
    }

    /// Tries again after each change. A try that gives `None` must change nothing. Safe to cancel.
    pub(crate) async fn until<T>(&self, mut attempt: impl FnMut(&mut State) -> Option<T>) -> T {
        loop {
            let changed = self.0.1.notified();
            if let Some(outcome) = self.with(&mut attempt) {
                self.0.1.notify_waiters();
                return outcome;
            }
            changed.await;
        }
    }
}
