//! The embedded back end.

mod keys;
mod table;
mod trees;
mod writer;

use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use prost::Message;
use uuid::Uuid;

use self::table::Table;
use self::trees::Trees;
use self::writer::Writer;
use crate::backend::{Backend, Page, Span, State, Transaction};
use crate::batch::Kind;
use crate::{Custody, FORMAT_VERSION, StoreError};

pub(crate) struct Sled {
    trees: Arc<Trees>,
    writer: Writer,
}

impl Sled {
    /// Blocks on the disk.
    pub(crate) fn open(folder: &Path, me: &str) -> Result<Self, StoreError> {
        let table = Table::open(folder)?;
        let version = table.get(keys::FORMAT)?.map(|version| u32::decode(&version[..]));
        match version.transpose().map_err(StoreError::failed)? {
            Some(version) if version > FORMAT_VERSION => {
                return Err(StoreError::NewerFormat(version));
            }
            Some(_) => {}
            None => {
                table
                    .apply([(keys::FORMAT.into(), Some(FORMAT_VERSION.encode_to_vec()))].into())?;
                table.sync()?;
            }
        }
        let trees = Arc::new(Trees { table, me: me.into() });
        trees.sweep()?;
        Ok(Self { writer: Writer::start(trees.clone())?, trees })
    }

    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Trees) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let trees = self.trees.clone();
        let done = tokio::task::spawn_blocking(move || trees.table.consistently(|| read(&trees)));
        done.await.map_err(StoreError::failed)?
    }
}

#[async_trait]
impl Backend for Sled {
    fn is_shared(&self) -> bool {
        false
    }

    async fn transact(&self, transaction: Transaction) -> Result<(), StoreError> {
        let mut cleared = self.writer.write(Box::new(|trees| trees.plan(transaction))).await?;
        // In pieces, between which other trees are written to.
        while let Some(custody) = cleared {
            let purge = |trees: &Trees| {
                let writes = trees.purge(&custody)?;
                let goes_on = !writes.is_empty();
                Ok((writes, goes_on.then_some(custody)))
            };
            cleared = self.writer.write(Box::new(purge)).await?;
        }
        Ok(())
    }

    async fn state(
        &self,
        session: Uuid,
        kinds: &'static [Kind],
    ) -> Result<Option<State>, StoreError> {
        self.read(move |trees| trees.state(session, kinds)).await
    }

    async fn page(&self, span: Span) -> Result<Page, StoreError> {
        self.read(|trees| trees.page(span)).await
    }

    async fn heads(
        &self,
        ids: RangeInclusive<Uuid>,
        most: u16,
    ) -> Result<Vec<(Custody, Vec<u8>)>, StoreError> {
        self.read(move |trees| trees.heads(ids, most)).await
    }
}

#[cfg(test)]
mod tests;
