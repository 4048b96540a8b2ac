//! What is worked out once for a caller, session, epoch, set of references and working directory.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use outrigger_transport::Peer;
use outrigger_wire::v1::LaunchContext;
use parking_lot::Mutex;
use prost::Message;
use sha2::{Digest, Sha256};

const IDLE: Duration = Duration::from_secs(24 * 60 * 60);
const FOR_EACH_CALLER: usize = 1024;

/// Outcomes by trust context.
pub struct Contexts<T>(Mutex<HashMap<String, OfCaller<T>>>);

type OfCaller<T> = HashMap<[u8; 32], Kept<T>>;

struct Kept<T> {
    outcome: Arc<OnceLock<T>>,
    used: Instant,
}

impl<T> Default for Contexts<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> Contexts<T> {
    /// Blocks while another thread does the work. A thread cannot be cancelled, so an asker who
    /// gives up does not stop it for the rest.
    pub fn get(&self, caller: &Peer, context: &LaunchContext, work: impl FnOnce() -> T) -> T {
        self.slot(caller.to_string(), context, Instant::now()).get_or_init(work).clone()
    }

    fn slot(&self, caller: String, context: &LaunchContext, now: Instant) -> Arc<OnceLock<T>> {
        let shared = LaunchContext { component: String::new(), ..context.clone() };
        let key: [u8; 32] = Sha256::digest(shared.encode_to_vec()).into();
        let mut callers = self.0.lock();
        callers.retain(|_, own| {
            own.retain(|_, kept| now.duration_since(kept.used) < IDLE);
            !own.is_empty()
        });
        let own = callers.entry(caller).or_default();
        if own.len() >= FOR_EACH_CALLER && !own.contains_key(&key) {
            let idlest = own.iter().min_by_key(|(_, kept)| kept.used).map(|(key, _)| *key);
            own.retain(|key, _| Some(*key) != idlest);
        }
        let kept = own.entry(key).or_insert_with(|| Kept { outcome: Arc::default(), used: now });
        kept.used = now;
        kept.outcome.clone()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::sync_channel;

    use super::*;

    fn epoch(epoch: usize) -> LaunchContext {
        LaunchContext { epoch: epoch as u64, ..Default::default() }
    }

    #[tokio::test]
    async fn the_work_of_an_asker_who_gave_up_serves_those_who_wait() {
        let contexts = Arc::new(Contexts::default());
        let ask = |work: Box<dyn FnOnce() -> u8 + Send>| {
            let slot = contexts.slot("caller".into(), &epoch(1), Instant::now());
            tokio::task::spawn_blocking(move || *slot.get_or_init(work))
        };
        let ((begun, on_begun), (finish, on_finish)) = (sync_channel(0), sync_channel(0));
        let first =
            ask(Box::new(move || begun.send(()).map(|()| on_finish.recv().unwrap()).unwrap()));
        on_begun.recv().unwrap();
        let others: Vec<_> = (0..8).map(|_| ask(Box::new(|| 0))).collect();
        first.abort();
        drop(first);
        finish.send(7).unwrap();
        for other in others {
            assert_eq!(other.await.unwrap(), 7);
        }
    }

    #[test]
    fn idle_contexts_expire_and_one_caller_cannot_push_out_another() {
        let (contexts, start) = (Contexts::default(), Instant::now());
        let is_new = |caller: &str, number, after| {
            contexts.slot(caller.into(), &epoch(number), start + after).set(()).is_ok()
        };
        assert!(is_new("quiet", 0, Duration::ZERO));
        assert!((0..=FOR_EACH_CALLER).all(|n| is_new("busy", n, Duration::from_millis(n as u64))));
        let soon = IDLE / 2;
        assert!(!is_new("quiet", 0, soon) && !is_new("busy", 1, soon) && is_new("busy", 0, soon));
        assert!(!is_new("quiet", 0, IDLE) && is_new("quiet", 0, IDLE * 2));
    }
}
