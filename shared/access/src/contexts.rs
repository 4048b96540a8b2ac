//! A cache for work that is done once for each trust context: a caller, session, epoch, set of
//! profiles and working directory.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use outrigger_transport::Peer;
use outrigger_wire::v1::LaunchContext;
use parking_lot::Mutex;
use prost::Message;
use sha2::{Digest, Sha256};

const IDLE_TTL: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_PER_CALLER: usize = 1024;

pub struct ContextCache<T>(Mutex<HashMap<Peer, CallerCache<T>>>);

type CallerCache<T> = HashMap<[u8; 32], CacheEntry<T>>;

struct CacheEntry<T> {
    session_id: String,
    outcome: Arc<OnceLock<T>>,
    used: Instant,
}

impl<T> Default for ContextCache<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> ContextCache<T> {
    /// Blocks while another thread does the work. A thread cannot be cancelled, so a caller who
    /// gives up does not stop it for the rest.
    pub fn get(&self, caller: &Peer, context: &LaunchContext, work: impl FnOnce() -> T) -> T {
        self.slot(caller.clone(), context, Instant::now()).get_or_init(work).clone()
    }

    /// Drops what any machine of this user has had done for the session.
    pub fn forget(&self, user: &str, session_id: &str) {
        for (_, own) in self.0.lock().iter_mut().filter(|(caller, _)| caller.user == user) {
            own.retain(|_, cached| cached.session_id != session_id);
        }
    }

    fn slot(&self, caller: Peer, context: &LaunchContext, now: Instant) -> Arc<OnceLock<T>> {
        let shared = LaunchContext { component: String::new(), ..context.clone() };
        let key: [u8; 32] = Sha256::digest(shared.encode_to_vec()).into();
        let mut callers = self.0.lock();
        callers.retain(|_, own| {
            own.retain(|_, cached| now.duration_since(cached.used) < IDLE_TTL);
            !own.is_empty()
        });
        let own = callers.entry(caller).or_default();
        if own.len() >= MAX_PER_CALLER && !own.contains_key(&key) {
            let oldest = own.iter().min_by_key(|(_, cached)| cached.used).map(|(key, _)| *key);
            own.retain(|key, _| Some(*key) != oldest);
        }
        let cached = own.entry(key).or_insert_with(|| CacheEntry {
            session_id: shared.session_id,
            outcome: Arc::default(),
            used: now,
        });
        cached.used = now;
        cached.outcome.clone()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::sync_channel;

    use super::*;

    fn epoch(epoch: usize) -> LaunchContext {
        LaunchContext { epoch: epoch as u64, ..Default::default() }
    }

    fn peer(user: &str, machine: &str) -> Peer {
        Peer::parse(&format!("spiffe://m/user/{user}/machine/{machine}/role/member")).unwrap()
    }

    #[test]
    fn a_forgotten_session_goes_for_each_machine_of_its_user_and_nothing_else_does() {
        let contexts = ContextCache::default();
        let asks = [
            ("ann", "a", "gone"),
            ("ann", "b", "gone"),
            ("ann", "a", "kept"),
            ("bob", "c", "gone"),
        ];
        let outcomes = |new: u8| {
            asks.map(|(user, machine, session)| {
                let context = LaunchContext { session_id: session.into(), ..Default::default() };
                contexts.get(&peer(user, machine), &context, || new)
            })
        };
        outcomes(1);
        contexts.forget("ann", "gone");
        assert_eq!(outcomes(2), [2, 2, 1, 1]);
    }

    #[tokio::test]
    async fn the_work_of_an_asker_who_gave_up_serves_those_who_wait() {
        let contexts = Arc::new(ContextCache::default());
        let ask = |work: Box<dyn FnOnce() -> u8 + Send>| {
            let slot = contexts.slot(peer("ann", "laptop"), &epoch(1), Instant::now());
            tokio::task::spawn_blocking(move || *slot.get_or_init(work))
        };
        let (begun, on_begun) = sync_channel(0);
        let (finish, on_finish) = sync_channel(0);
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
        let contexts = ContextCache::default();
        let start = Instant::now();
        let is_new = |caller: &str, number, after| {
            contexts.slot(peer("ann", caller), &epoch(number), start + after).set(()).is_ok()
        };
        assert!(is_new("quiet", 0, Duration::ZERO));
        assert!((0..=MAX_PER_CALLER).all(|n| is_new("busy", n, Duration::from_millis(n as u64))));
        let soon = IDLE_TTL / 2;
        assert!(!is_new("quiet", 0, soon) && !is_new("busy", 1, soon) && is_new("busy", 0, soon));
        assert!(!is_new("quiet", 0, IDLE_TTL) && is_new("quiet", 0, IDLE_TTL * 2));
    }
}
