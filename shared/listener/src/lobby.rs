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
/// The same if it has sent something, and so may be in the middle of a handshake.
const GRACE: Duration = Duration::from_millis(400);
const LOOK_AGAIN: Duration = Duration::from_millis(10);

pub(crate) struct Lobby {
    places: usize,
    arrivals: AtomicU64,
    /// By order of arrival.
    waiting: Mutex<BTreeMap<u64, Waiting>>,
}

struct Waiting {
    from: IpAddr,
    since: Instant,
    has_spoken: bool,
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
    pub(crate) fn new(places: usize) -> Self {
        Self { places, arrivals: AtomicU64::new(0), waiting: Mutex::default() }
    }

    pub(crate) fn enter(self: &Arc<Self>, from: IpAddr) -> (Admission, oneshot::Receiver<()>) {
        let (verdict, receiver) = oneshot::channel();
        let number = self.arrivals.fetch_add(1, Ordering::Relaxed);
        let waiting = Waiting { from, since: Instant::now(), has_spoken: false, verdict };
        self.waiting.lock().insert(number, waiting);
        (Admission { lobby: self.clone(), number }, receiver)
    }

    pub(crate) async fn make_room(&self) {
        while self.waiting.lock().len() >= self.places {
            match self.evict() {
                // Lets its task close it.
                true => tokio::task::yield_now().await,
                false => tokio::time::sleep(LOOK_AGAIN).await,
            }
        }
    }

    /// Takes from the address that holds the most places, so that one host cannot push out another.
    fn evict(&self) -> bool {
        let mut waiting = self.waiting.lock();
        let mut held = HashMap::<IpAddr, usize>::new();
        waiting.values().for_each(|it| *held.entry(it.from).or_default() += 1);
        let safe_until = |it: &Waiting| it.since + if it.has_spoken { GRACE } else { SILENT_GRACE };
        let first = waiting.iter().min_by_key(|(_, it)| (Reverse(held[&it.from]), safe_until(it)));
        let due =
            first.filter(|(_, it)| safe_until(it) <= Instant::now()).map(|(number, _)| *number);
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

    pub(crate) fn note_speech(&self) {
        self.lobby.waiting.lock().entry(self.number).and_modify(|it| it.has_spoken = true);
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
        entered[1].0.note_speech();
        let start = Instant::now();
        lobby.make_room().await;
        assert_eq!(start.elapsed(), SILENT_GRACE);
        entered[3].0.grant();
        let verdicts = entered.each_mut().map(|it| it.1.try_recv());
        assert_eq!(verdicts, [Err(Empty), Err(Empty), Err(Closed), Ok(())]);
    }
}
