//! The connections that have not authenticated yet.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

/// How long a connection is safe from eviction if it has sent nothing.
const SILENT_GRACE: Duration = Duration::from_millis(50);
/// How long it is safe if it has sent something, and so may be in the middle of a handshake.
const GRACE: Duration = Duration::from_millis(400);
const RETRY_INTERVAL: Duration = Duration::from_millis(10);

pub(crate) struct Lobby {
    capacity: usize,
    arrivals: AtomicU64,
    /// The key is the order of arrival.
    waiting: Mutex<BTreeMap<u64, Waiting>>,
}

struct Waiting {
    from: IpAddr,
    since: Instant,
    has_sent: bool,
    /// Sending admits the connection, and dropping evicts it.
    verdict: oneshot::Sender<()>,
}

/// One connection's place in the lobby.
#[derive(Clone)]
pub struct Admission {
    lobby: Arc<Lobby>,
    number: u64,
}

impl Lobby {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { capacity, arrivals: AtomicU64::new(0), waiting: Mutex::default() }
    }

    pub(crate) fn enter(self: &Arc<Self>, from: IpAddr) -> (Admission, oneshot::Receiver<()>) {
        let (verdict, receiver) = oneshot::channel();
        let number = self.arrivals.fetch_add(1, Ordering::Relaxed);
        let waiting = Waiting { from, since: Instant::now(), has_sent: false, verdict };
        self.waiting.lock().insert(number, waiting);
        (Admission { lobby: self.clone(), number }, receiver)
    }

    pub(crate) async fn make_room(&self) {
        while self.waiting.lock().len() >= self.capacity {
            if self.evict() {
                // Let the evicted connection's task close it.
                tokio::task::yield_now().await;
            } else {
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
        }
    }

    /// Evicts from the address with the most connections, so that one host cannot push out another.
    fn evict(&self) -> bool {
        let mut waiting = self.waiting.lock();
        let mut held = HashMap::<IpAddr, usize>::new();
        for entry in waiting.values() {
            *held.entry(entry.from).or_default() += 1;
        }
        let safe_until =
            |entry: &Waiting| entry.since + if entry.has_sent { GRACE } else { SILENT_GRACE };
        let first =
            waiting.iter().min_by_key(|(_, entry)| (Reverse(held[&entry.from]), safe_until(entry)));
        let due = first
            .filter(|(_, entry)| safe_until(entry) <= Instant::now())
            .map(|(number, _)| *number);
        due.is_some_and(|number| waiting.remove(&number).is_some())
    }
}

impl Admission {
    /// Says that the other end has authenticated, which lifts the time limit and frees its place.
    pub fn grant(&self) {
        if let Some(waiting) = self.lobby.waiting.lock().remove(&self.number) {
            waiting.verdict.send(()).unwrap_or_default();
        }
    }

    pub(crate) fn note_data(&self) {
        self.lobby.waiting.lock().entry(self.number).and_modify(|entry| entry.has_sent = true);
    }

    pub(crate) fn leave(&self) {
        self.lobby.waiting.lock().remove(&self.number);
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot::error::TryRecvError::{Closed, Empty};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_silent_connection_of_the_busiest_address_goes_first() {
        let lobby = Arc::new(Lobby::new(4));
        let mut entered = [1, 2, 2, 2].map(|host| lobby.enter([192, 0, 2, host].into()));
        entered[1].0.note_data();
        let start = Instant::now();
        lobby.make_room().await;
        assert_eq!(start.elapsed(), SILENT_GRACE);
        entered[3].0.grant();
        let verdicts = entered.each_mut().map(|entry| entry.1.try_recv());
        assert_eq!(verdicts, [Err(Empty), Err(Empty), Err(Closed), Ok(())]);
    }
}
