//! The count of a hub's tunnels, by which no caller can take all of them.

use std::collections::HashMap;
use std::sync::Arc;

use futures::StreamExt;
use outrigger_wire::{Code, Error, limits};
use parking_lot::Mutex;

use super::Chunks;
use crate::refusal;

/// How many each machine has open.
#[derive(Clone, Default)]
pub(super) struct Places(Arc<Mutex<HashMap<String, usize>>>);

pub(super) struct Place {
    places: Places,
    machine_id: String,
}

impl Places {
    pub(super) fn take(&self, machine_id: &str) -> Result<Place, Error> {
        let mut open = self.0.lock();
        open.retain(|_, count| *count > 0);
        let is_full = open.values().sum::<usize>() >= limits::HUB_TUNNELS;
        let own = open.entry(machine_id.into()).or_default();
        if is_full || *own >= limits::CALLER_TUNNELS {
            let message = "The hub carries 2,048 connections, and 512 for one caller. Close some.";
            return Err(refusal(Code::LimitExceeded, message).retryable(true));
        }
        *own += 1;
        Ok(Place { places: self.clone(), machine_id: machine_id.into() })
    }
}

impl Place {
    /// The same chunks, which keep the place until they are dropped.
    pub(super) fn held_by(self: &Arc<Self>, chunks: Chunks) -> Chunks {
        chunks.scan(self.clone(), |_, chunk| std::future::ready(Some(chunk))).boxed()
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.places.0.lock().entry(self.machine_id.clone()).and_modify(|count| *count -= 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_caller_leaves_room_for_others_and_a_closed_tunnel_frees_its_place() {
        let places = Places::default();
        let fill =
            |id: usize| Vec::from_iter(std::iter::from_fn(|| places.take(&id.to_string()).ok()));
        let mut held: Vec<_> = (0..5).map(fill).collect();
        assert_eq!(Vec::from_iter(held.iter().map(Vec::len)), [512, 512, 512, 512, 0]);

        let chunks = Arc::new(held[0].pop().unwrap()).held_by(futures::stream::pending().boxed());
        assert!(places.take("4").is_err());
        drop(chunks);
        assert_eq!(fill(4).len(), 1);
    }
}
