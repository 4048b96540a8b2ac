//! The [`State`] that the hooks, the conversations and the CLI's driver share.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::state::State;

#[derive(Clone)]
pub(crate) struct SharedState {
    state: Arc<Mutex<State>>,
    changed: Arc<Notify>,
}

impl SharedState {
    pub(crate) fn new(state: State) -> Self {
        Self { state: Arc::new(Mutex::new(state)), changed: Arc::default() }
    }

    fn with<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        work(&mut self.state.lock())
    }

    pub(crate) fn update<T>(&self, update: impl FnOnce(&mut State) -> T) -> T {
        let outcome = self.with(update);
        self.changed.notify_waiters();
        outcome
    }

    /// Repeats `attempt` after each change until it returns `Some`. An attempt that returns `None`
    /// must change nothing. This is safe to cancel.
    pub(crate) async fn wait_for<T>(&self, mut attempt: impl FnMut(&mut State) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(outcome) = self.with(&mut attempt) {
                self.changed.notify_waiters();
                return outcome;
            }
            changed.await;
        }
    }
}
