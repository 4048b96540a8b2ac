//! The node's memory for replay buffers, which its running sessions share equally.

use std::collections::HashMap;
use std::sync::Arc;

use outrigger_chat::Feed;
use outrigger_wire::{SessionId, limits};
use parking_lot::Mutex;
use tokio::sync::watch;

#[derive(Clone, Default)]
pub(crate) struct Replay(Arc<Mutex<HashMap<SessionId, watch::Sender<Feed>>>>);

/// A feed, which keeps its share of the memory until this is dropped.
pub(crate) struct Share {
    pub(crate) feed: watch::Sender<Feed>,
    session: SessionId,
    replay: Replay,
}

impl Replay {
    pub(crate) fn admit(&self, session: SessionId, feed: Feed) -> Share {
        let feed = watch::Sender::new(feed);
        let mut feeds = self.0.lock();
        feeds.insert(session, feed.clone());
        // The shares change only when the count passes a power of two.
        if (feeds.len() - 1).is_power_of_two() {
            share(feeds.values(), feeds.len());
        } else {
            share([&feed], feeds.len());
        }
        Share { feed, session, replay: self.clone() }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut feeds = self.replay.0.lock();
        feeds.remove(&self.session);
        if feeds.len().is_power_of_two() {
            share(feeds.values(), feeds.len());
        }
    }
}

fn share<'a>(feeds: impl IntoIterator<Item = &'a watch::Sender<Feed>>, count: usize) {
    for feed in feeds {
        feed.send_if_modified(|feed| {
            feed.set_share(limits::NODE_REPLAY_BYTES / count.next_power_of_two());
            false
        });
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use outrigger_wire::Epoch;
    use outrigger_wire::v1::{Cursor, ModalDismissed, frame};

    use super::*;

    #[test]
    fn an_idle_session_gives_up_replay_memory_when_others_start() {
        let replay = Replay::default();
        let admit =
            |id| replay.admit(SessionId::from_u128(id), Feed::new(Epoch(1), Default::default()));
        let first = admit(0);
        let large = frame::Kind::ModalDismissed(ModalDismissed { modal_id: "x".repeat(5 << 20) });
        let publish = || first.feed.send_modify(|feed| feed.publish(large.clone(), Duration::ZERO));
        let replays = |sequence| {
            first.feed.borrow().read(&mut Some(Cursor { epoch: 1, sequence }))[0].kind.as_ref()
                == Some(&large)
        };

        publish();
        let mut others: Vec<_> = (1..16).map(admit).collect();
        assert!(replays(0));
        others.push(admit(16));
        assert!(!replays(0));
        others.pop();
        publish();
        assert!(replays(1));
    }
}
