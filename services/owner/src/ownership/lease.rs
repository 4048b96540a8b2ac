//! A running session's lease in a shared store. While it lasts no other owner can seize the session.

use std::sync::Arc;
use std::time::Duration;

use outrigger_store::{Claim, StoreError};
use outrigger_telemetry::metrics;
use outrigger_wire::{Error, Operation};
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::OwnerState;

const LEASE: Duration = Duration::from_secs(30);
const RENEW_AFTER: Duration = Duration::from_secs(10);
const RENEW_AGAIN: Duration = Duration::from_secs(1);
/// The session stops this long before its lease ends, which gives its processes time to exit.
const MARGIN: Duration = Duration::from_secs(5);
/// Timers stand still during a suspend, so the clock is read this often.
const CLOCK_POLL: Duration = Duration::from_millis(500);

pub(crate) struct Lease {
    claim: Claim,
    keeper: AbortOnDropHandle<()>,
}

/// Reads a clock that keeps running during a suspend, as the database's clock does.
fn uptime() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

impl Lease {
    /// Cancels `fence` once the lease can no longer be counted on.
    pub(crate) async fn acquire(
        state: &Arc<OwnerState>,
        claim: Claim,
        fence: CancellationToken,
    ) -> Result<Self, Error> {
        let state = state.clone();
        let sent = uptime();
        state
            .store
            .lease(claim, Some(LEASE))
            .await
            .map_err(state.store_error(Operation::Attach))?;
        let keeper = async move {
            keep(sent, uptime, || state.store.lease(claim, Some(LEASE))).await;
            metrics().lease_lost();
            fence.cancel();
        };
        Ok(Self { claim, keeper: AbortOnDropHandle::new(tokio::spawn(keeper.in_current_span())) })
    }

    /// Releases the lease. If that fails, the lease expires by itself.
    pub(crate) async fn release(self, state: &OwnerState) {
        drop(self.keeper);
        if let Err(error) = state.store.lease(self.claim, None).await {
            state.store_error(Operation::Mutate)(error).log();
        }
    }
}

/// Renews the lease, and returns when the session must stop. `sent` is when the first request was
/// sent, which is earlier than when the database started counting.
async fn keep<F>(sent: Duration, clock: impl Fn() -> Duration, renew: impl Fn() -> F)
where
    F: Future<Output = Result<(), StoreError>>,
{
    let good = watch::Sender::new(sent);
    let left =
        |age: Duration| (*good.borrow() + age).checked_sub(clock()).filter(|left| !left.is_zero());
    let outlive = |age| async move {
        while let Some(left) = left(age) {
            tokio::time::sleep(left.min(CLOCK_POLL)).await;
        }
    };
    let renewing = async {
        loop {
            outlive(RENEW_AFTER).await;
            let sent = clock();
            match renew().await {
                Ok(()) => drop(good.send_replace(sent)),
                Err(StoreError::Refused(_)) => return,
                Err(error) => {
                    tracing::warn!(
                        error = outrigger_wire::chain(&error),
                        "a lease was not renewed"
                    );
                    tokio::time::sleep(RENEW_AGAIN).await;
                }
            }
        }
    };
    tokio::select! {
        biased;
        () = outlive(LEASE - MARGIN) => {}
        () = renewing => {}
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_end_is_counted_from_when_the_last_good_renewal_was_sent() {
        let (start, renewals) = (Instant::now(), Cell::new(0));
        let renew = || async {
            match renewals.replace(renewals.get() + 1) {
                0 => Err(StoreError::Unreachable("down".into())),
                1 => {
                    sleep(Duration::from_secs(8)).await;
                    Ok(())
                }
                _ => std::future::pending().await,
            }
        };
        keep(Duration::ZERO, || start.elapsed(), renew).await;
        assert_eq!(start.elapsed().as_secs(), 11 + 25);
    }

    #[tokio::test(start_paused = true)]
    async fn a_suspend_past_the_end_fences_though_the_database_would_renew() {
        let start = Instant::now();
        let asleep = || if start.elapsed().as_secs() >= 103 { LEASE } else { Duration::ZERO };
        keep(Duration::ZERO, || start.elapsed() + asleep(), || async { Ok(()) }).await;
        assert_eq!(start.elapsed().as_secs(), 103);
    }
}
