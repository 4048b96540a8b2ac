//! The embedded back end. Each tree has an append-only log of checksummed entries, which is its
//! record. The other files can be made anew from the logs.
//!
//! | In the store's folder | Holds |
//! |---|---|
//! | `sessions/ROOT.log` | [Entries](entry) |
//! | `roster` | [How much of each log has been acknowledged](roster) |
//! | `db`, `conf`, `snap.*`, `blobs/` | sled, with [the logs' indexes](index) |
//! | `format-2` | Nothing. Its name is the format's version |
//! | `damaged/` | The logs that a repair has replaced |

mod entry;
mod folder;
mod index;
mod mend;
mod migration;
mod repair;
mod roster;
mod saved;
mod scan;
mod tree;
mod trees;

use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use outrigger_wire::SessionId;
use tokio::sync::Semaphore;

use self::folder::Syncer;
pub use self::repair::{Finding, inspect, keeps_damaged, repair};
use self::trees::Trees;
use crate::backend::{Backend, Page, Span, State, Transaction};
use crate::batch::Kind;
use crate::{Custody, StoreError};

/// How many calls are at the disk at once, each in a thread. Their syncs share the file system's.
const THREADS: usize = 16;

pub(crate) struct Embedded {
    trees: Arc<Trees>,
    threads: Arc<Semaphore>,
}

impl Embedded {
    /// Blocks on the disk.
    pub(crate) fn open(folder: &Path, me: &str, sync: Syncer) -> Result<Self, StoreError> {
        let trees = Trees::open(folder, me, sync)?.into();
        Ok(Self { trees, threads: Semaphore::new(THREADS).into() })
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Trees) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let thread = self.threads.clone().acquire_owned().await.map_err(StoreError::failed)?;
        let trees = self.trees.clone();
        let done = tokio::task::spawn_blocking(move || {
            let _permit = thread;
            work(&trees)
        });
        done.await.map_err(StoreError::failed)?
    }
}

#[async_trait]
impl Backend for Embedded {
    fn is_shared(&self) -> bool {
        false
    }

    async fn transact(&self, transaction: Transaction) -> Result<(), StoreError> {
        self.run(move |trees| trees.transact(&transaction)).await
    }

    async fn state(
        &self,
        session: SessionId,
        kinds: &'static [Kind],
    ) -> Result<Option<State>, StoreError> {
        self.run(move |trees| trees.state(session, kinds)).await
    }

    async fn page(&self, span: Span) -> Result<Page, StoreError> {
        self.run(move |trees| trees.page(&span)).await
    }

    async fn heads(
        &self,
        ids: RangeInclusive<SessionId>,
        most: u16,
    ) -> Result<Vec<(Custody, Vec<u8>)>, StoreError> {
        self.run(move |trees| Ok(trees.heads(ids, most))).await
    }
}

#[cfg(test)]
mod tests;
