//! A handle through which a session's calls use its open conversation.

use std::collections::HashMap;
use std::sync::Arc;

use outrigger_chat::Attempt;
use outrigger_wire::v1::call_update::Kind as Update;
use outrigger_wire::v1::converse_request::Kind as Request;
use outrigger_wire::v1::{CallUpdate, ConverseRequest};
use parking_lot::Mutex;
use tokio::sync::mpsc;

/// Half of the capacity is for progress, which may be dropped. A call has at most one question or
/// result in flight.
const UPDATES: usize = 8;

type Followers = HashMap<(u64, String), mpsc::Sender<Update>>;

/// A handle does not keep the conversation open.
#[derive(Clone)]
pub(super) struct ConversationHandle {
    requests: mpsc::WeakSender<ConverseRequest>,
    followers: Arc<Mutex<Followers>>,
}

impl ConversationHandle {
    pub(super) fn new(requests: &mpsc::Sender<ConverseRequest>) -> Self {
        Self { requests: requests.downgrade(), followers: Arc::default() }
    }

    /// Ignores a broken conversation, since the provider link reports that.
    pub(super) async fn send(&self, request: Request) {
        if let Some(requests) = self.requests.upgrade() {
            drop(requests.send(ConverseRequest { kind: Some(request) }).await);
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
            // A call that has ended needs no updates.
            drop(follower.try_send(update));
        }
    }
}
