//! A pool of connections, and trying again when one is lost.

use std::error::Error as _;
use std::io;
use std::time::Duration;

use deadpool_postgres::{Client, Hook, HookError, Manager, Pool, PoolError};
use futures::future::BoxFuture;
use rustls::ClientConfig;
use tokio::time::Instant;
use tokio_postgres::Config;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::StoreError;

const CONNECTIONS: usize = 8;
pub(super) const ATTEMPT: Duration = Duration::from_secs(10);
/// Retries last as long as a lease, so that it is the lease which ends a running session.
const PATIENCE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(250);

/// An owner that is cut off in a transaction must not keep its lock, and a commit must be on disk.
/// A role's own timeouts give way to that of an attempt, since waiting for a tree's lock is normal.
const SETTINGS: &str = "
    SET statement_timeout = 0;
    SET lock_timeout = '10s';
    SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'transaction_timeout';
    SET idle_in_transaction_session_timeout = '10s';
    SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'";

type Work<'a, T> =
    dyn for<'c> Fn(&'c mut Client) -> BoxFuture<'c, Result<T, StoreError>> + Sync + 'a;

pub(super) struct Connections(Pool);

impl Connections {
    pub(super) fn new(config: &Config, tls: &ClientConfig) -> Result<Self, StoreError> {
        let manager = Manager::new(config.clone(), MakeRustlsConnect::new(tls.clone()));
        let set_up = Hook::async_fn(|client, _| {
            Box::pin(async { client.batch_execute(SETTINGS).await.map_err(HookError::Backend) })
        });
        let pool = Pool::builder(manager).max_size(CONNECTIONS).post_create(set_up).build();
        pool.map(Self).map_err(StoreError::failed)
    }

    pub(super) async fn once<T>(&self, work: &Work<'_, T>) -> Result<T, StoreError> {
        let mut held = None;
        let attempt = async { work(held.insert(self.0.get().await?)).await };
        let late = |_| Err(StoreError::Unreachable("no answer within 10 s".into()));
        let outcome = tokio::time::timeout(ATTEMPT, attempt).await.unwrap_or_else(late);
        if let Err(StoreError::Unreachable(_)) = outcome {
            // The idle connections have most likely gone the same way.
            drop((held.map(Client::take), self.0.retain(|_, _| false)));
        }
        outcome
    }

    pub(super) async fn run<T>(&self, work: &Work<'_, T>) -> Result<T, StoreError> {
        let began = Instant::now();
        loop {
            match self.once(work).await {
                Err(StoreError::Unreachable(_)) if began.elapsed() < PATIENCE => {}
                outcome => return outcome,
            }
            tokio::time::sleep(PAUSE).await;
        }
    }
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        let may_pass = match error.code().map(|state| state.code()) {
            // A broken connection; a server that stops, starts or is crowded; one that has become
            // a standby; a timeout; a deadlock.
            Some(state) => {
                ["08", "57P", "53300", "25006", "25P03", "25P04", "55P03", "57014", "40"]
                    .iter()
                    .any(|prefix| state.starts_with(prefix))
            }
            None => {
                error.is_closed() || error.source().is_some_and(|cause| cause.is::<io::Error>())
            }
        };
        if may_pass { Self::Unreachable(error.into()) } else { Self::failed(error) }
    }
}

impl From<PoolError> for StoreError {
    fn from(error: PoolError) -> Self {
        match error {
            PoolError::Backend(error) | PoolError::PostCreateHook(HookError::Backend(error)) => {
                error.into()
            }
            other => Self::failed(other),
        }
    }
}
