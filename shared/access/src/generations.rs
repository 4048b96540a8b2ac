//! The newest generation of each session that this machine has been asked to launch for.

use std::collections::HashMap;
use std::time::Instant;

use outrigger_wire::{Code, Error, Operation};
use parking_lot::Mutex;
use tokio::sync::watch;
use uuid::Uuid;

/// Past this many, the sessions that have had nothing here for longest are forgotten.
const MAX_PER_USER: usize = 4096;

/// Keeps users apart, so that nobody can end another's launches by naming their session.
#[derive(Default)]
pub(crate) struct Generations(Mutex<HashMap<String, HashMap<Uuid, Newest>>>);

struct Newest {
    generation: watch::Sender<u64>,
    used: Instant,
}

/// Tells a launch when a later owner of its session has come to this machine.
#[derive(Clone)]
pub struct Fence {
    own: u64,
    newest: watch::Receiver<u64>,
}

impl Generations {
    /// Fences the launches of earlier generations. Fails if `own` is itself out of date.
    pub(crate) fn enter(&self, user: &str, session: Uuid, own: u64) -> Result<Fence, Error> {
        let mut users = self.0.lock();
        let sessions = users.entry(user.into()).or_default();
        if sessions.len() >= MAX_PER_USER && !sessions.contains_key(&session) {
            let idle = sessions.iter().filter(|(_, newest)| newest.generation.is_closed());
            let oldest = idle.min_by_key(|(_, newest)| newest.used).map(|(session, _)| *session);
            if let Some(session) = oldest {
                sessions.remove(&session);
            }
        }
        let used = Instant::now();
        let first = || Newest { generation: watch::Sender::new(own), used };
        let newest = sessions.entry(session).or_insert_with(first);
        newest.used = used;
        newest.generation.send_modify(|newest| *newest = own.max(*newest));
        let fence = Fence { own, newest: newest.generation.subscribe() };
        if fence.is_superseded() { Err(superseded()) } else { Ok(fence) }
    }
}

impl Fence {
    pub fn is_superseded(&self) -> bool {
        *self.newest.borrow() > self.own
    }

    /// Waits until the launch must end, and returns the error for its caller.
    pub async fn passed(&self) -> Error {
        if self.newest.clone().wait_for(|newest| *newest > self.own).await.is_err() {
            std::future::pending().await
        }
        superseded()
    }
}

fn superseded() -> Error {
    let message = "Another machine has taken the session over, and launches for it now.";
    Operation::Launch.error(Code::GenerationMismatch, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_with_a_launch_is_never_forgotten_and_users_are_kept_apart() {
        let generations = Generations::default();
        let enter = |user, session, generation| {
            generations.enter(user, Uuid::from_u128(session), generation)
        };
        let running = enter("ann", 0, 2).unwrap();
        for session in 1..=MAX_PER_USER as u128 {
            drop(enter("ann", session, 2));
        }
        assert!(enter("ann", 0, 1).is_err() && enter("ann", 2, 1).is_err());
        assert!(enter("ann", 1, 1).is_ok());

        enter("bob", 0, 9).unwrap();
        assert!(!running.is_superseded());
        enter("ann", 0, 3).unwrap();
        assert!(running.is_superseded());
    }
}
