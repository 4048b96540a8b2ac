//! Limits a hub's tunnels, so that no caller can take all of them.

use std::collections::HashMap;
use std::sync::Arc;

use futures::StreamExt;
use outrigger_wire::{Code, Error, limits};
use parking_lot::Mutex;

use super::Chunks;
use crate::mesh_error;

/// Counts the open tunnels of each machine.
#[derive(Clone, Default)]
pub(super) struct TunnelQuota(Arc<Mutex<HashMap<String, usize>>>);

pub(super) struct TunnelPermit {
    quota: TunnelQuota,
    machine_id: String,
}

impl TunnelQuota {
    pub(super) fn acquire(&self, machine_id: &str) -> Result<TunnelPermit, Error> {
        let mut open = self.0.lock();
        open.retain(|_, count| *count > 0);
        let is_full = open.values().sum::<usize>() >= limits::HUB_TUNNELS;
        let count = open.entry(machine_id.into()).or_default();
        if is_full || *count >= limits::CALLER_TUNNELS {
            let message = "The hub carries 2,048 connections, and 512 for one caller. Close some.";
            return Err(mesh_error(Code::LimitExceeded, message).retryable(true));
        }
        *count += 1;
        Ok(TunnelPermit { quota: self.clone(), machine_id: machine_id.into() })
    }
}

impl TunnelPermit {
    /// Ties the permit to `chunks`, so that it is held until they are dropped.
    pub(super) fn attach_to(self: &Arc<Self>, chunks: Chunks) -> Chunks {
        chunks.scan(self.clone(), |_, chunk| std::future::ready(Some(chunk))).boxed()
    }
}

impl Drop for TunnelPermit {
    fn drop(&mut self) {
        self.quota.0.lock().entry(self.machine_id.clone()).and_modify(|count| *count -= 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_caller_leaves_room_for_others_and_a_closed_tunnel_frees_its_permit() {
        let quota = TunnelQuota::default();
        let fill = |id: usize| {
            std::iter::from_fn(|| quota.acquire(&id.to_string()).ok()).collect::<Vec<_>>()
        };
        let mut held: Vec<_> = (0..5).map(fill).collect();
        assert_eq!(held.iter().map(Vec::len).collect::<Vec<_>>(), [512, 512, 512, 512, 0]);

        let chunks = Arc::new(held[0].pop().unwrap()).attach_to(futures::stream::pending().boxed());
        assert!(quota.acquire("4").is_err());
        drop(chunks);
        assert_eq!(fill(4).len(), 1);
    }
}
