//! The way from a session's calls to an open conversation, and back.

use std::collections::HashMap;
use std::sync::Arc;

use outrigger_chat::Attempt;
use outrigger_wire::v1::call_update::Kind as Update;
use outrigger_wire::v1::converse_request::Kind as Asked;
use outrigger_wire::v1::{CallUpdate, ConverseRequest};
use parking_lot::Mutex;
use tokio::sync::mpsc;

/// Half is for progress, which may be lost. A call has one question or result on its way at a time.
const UPDATES: usize = 8;

type Followers = HashMap<(u64, String), mpsc::Sender<Update>>;

/// It does not keep the conversation open.
#[derive(Clone)]
pub(super) struct Line {
    requests: mpsc::WeakSender<ConverseRequest>,
    followers: Arc<Mutex<Followers>>,
}

impl Line {
    pub(super) fn new(requests: &mpsc::Sender<ConverseRequest>) -> Self {
        Self { requests: requests.downgrade(), followers: Arc::default() }
    }

    /// If the conversation is broken, its link says why.
    pub(super) async fn send(&self, asked: Asked) {
        if let Some(requests) = self.requests.upgrade() {
            drop(requests.send(ConverseRequest { kind: Some(asked) }).await);
        }
    }

    pub(super) fn follow(&self, attempt: Attempt, call_id: &str) -> mpsc::Receiver<Update> {
        let (sender, updates) = mpsc::channel(UPDATES);
        let mut followers = self.followers.lock();
        followers.retain(|_, follower| !follower.is_closed());
        followers.insert((attempt.0, call_id.into()), sender);
        updates
    }

    pub(super) fn deliver(&self, attempt: u64, CallUpdate { call_id, kind }: CallUpdate) {
        let followers = self.followers.lock();
        let Some((follower, update)) = followers.get(&(attempt, call_id)).zip(kind) else { return };
        if !matches!(update, Update::Progress(_)) || follower.capacity() > UPDATES / 2 {
            // A call that has ended needs no news.
            drop(follower.try_send(update));
        }
    }
}
