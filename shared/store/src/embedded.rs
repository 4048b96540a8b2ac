//! The embedded store.

mod keys;
mod table;
mod writer;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use outrigger_chat::{Change, Head, Stored};
use outrigger_wire::limits;
use outrigger_wire::v1::{HistoryItem, ReadContentResponse, TurnCompleted};
use prost::Message;
use uuid::Uuid;

use self::keys::{Kind, key};
use self::table::{Table, Writes};
use self::writer::Writer;
use crate::{End, Record, Store, StoreError};

const FORMAT_VERSION: u32 = 1;
const EVERY: Range<u64> = 0..u64::MAX;
/// How many keys one write removes.
const PURGE_KEYS: usize = 1024;

/// Sessions in a folder, which one process at a time may open.
pub struct SledStore {
    table: Arc<Table>,
    writer: Writer,
}

impl SledStore {
    /// Blocks on the disk.
    pub fn open(folder: &Path) -> Result<Self, StoreError> {
        let table = Arc::new(Table::open(folder)?);
        match table.get(keys::FORMAT)?.map(|version| decode::<u32>(&version)).transpose()? {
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
        sweep(&table)?;
        Ok(Self { writer: Writer::start(table.clone())?, table })
    }

    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Table) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let table = self.table.clone();
        let done = tokio::task::spawn_blocking(move || table.consistently(read));
        done.await.map_err(StoreError::failed)?
    }
}

fn decode<M: Message + Default>(bytes: &[u8]) -> Result<M, StoreError> {
    M::decode(bytes).map_err(StoreError::failed)
}

fn one<M: Message + Default>(table: &Table, key: &[u8]) -> Result<Option<M>, StoreError> {
    table.get(key)?.map(|value| decode(&value)).transpose()
}

fn all<M: Message + Default>(
    table: &Table,
    session: Uuid,
    kind: Kind,
) -> Result<Vec<M>, StoreError> {
    table.scan(keys::range(session, kind, EVERY)).map(|entry| decode(&entry?.1)).collect()
}

fn record_write(record: &Record) -> Result<(Vec<u8>, Option<Vec<u8>>), StoreError> {
    let json = serde_json::to_vec(record).map_err(StoreError::failed)?;
    Ok((key(record.agent_session_id, Kind::Record, 0), Some(json)))
}

/// Writes that remove some of what is left of a session. Empty once nothing is.
fn purge(table: &Table, session: Uuid) -> Result<Writes, StoreError> {
    table.keys(keys::body(session)).take(PURGE_KEYS).map(|key| Ok((key?, None))).collect()
}

/// Removes what a crash left of an import or a deletion.
fn sweep(table: &Table) -> Result<(), StoreError> {
    let mut rest = keys::body("");
    while let Some(key) = table.keys(rest.clone()).next().transpose()?
        && let Some(session) = keys::session_of(&key)
    {
        match table.get(&keys::head(session))? {
            Some(_) => rest.start = keys::body(session).end,
            None => table.apply(purge(table, session)?)?,
        }
    }
    Ok(())
}

#[async_trait]
impl Store for SledStore {
    async fn create(&self, sessions: Vec<(Record, Head)>) -> Result<(), StoreError> {
        let mut writes = Writes::new();
        for (record, head) in sessions {
            let head = keys::write(record.agent_session_id, Change::Head(head.into()));
            writes.extend([record_write(&record)?, head]);
        }
        self.writer.write(writes).await
    }

    async fn update(&self, records: &[Record]) -> Result<(), StoreError> {
        self.writer.write(records.iter().map(record_write).collect::<Result<_, _>>()?).await
    }

    async fn delete(&self, sessions: Vec<Uuid>) -> Result<(), StoreError> {
        self.writer
            .write(sessions.iter().map(|session| (keys::head(session), None)).collect())
            .await?;
        for session in sessions {
            while let writes = self.read(move |table| purge(table, session)).await?
                && !writes.is_empty()
            {
                self.writer.write(writes).await?;
            }
        }
        Ok(())
    }

    async fn commit(&self, session: Uuid, changes: Vec<Change>) -> Result<(), StoreError> {
        let mut writes = Writes::new();
        // A later change to a key replaces an earlier one.
        writes.extend(changes.into_iter().map(|change| keys::write(session, change)));
        self.writer.write(writes).await
    }

    async fn head(&self, session: Uuid) -> Result<Option<Head>, StoreError> {
        self.read(move |table| one(table, &keys::head(session))).await
    }

    async fn heads(
        &self,
        prefix: &str,
        after: Option<Uuid>,
        limit: usize,
    ) -> Result<Vec<Head>, StoreError> {
        let resumed = after.map(|id| keys::past(keys::head(id)));
        let start = keys::head(prefix).max(resumed.unwrap_or_default());
        let end = keys::past(keys::head(prefix)).max(start.clone());
        self.read(move |table| {
            table.scan(start..end).take(limit).map(|head| decode(&head?.1)).collect()
        })
        .await
    }

    async fn load(&self, session: Uuid) -> Result<Option<(Record, Stored)>, StoreError> {
        self.read(move |table| {
            let found =
                table.get(&key(session, Kind::Record, 0))?.zip(one(table, &keys::head(session))?);
            let Some((record, head)) = found else { return Ok(None) };
            let stored = Stored {
                head,
                queued: all(table, session, Kind::Queued)?,
                commands: all(table, session, Kind::Command)?,
                summary: one(table, &key(session, Kind::Summary, 0))?.unwrap_or_default(),
            };
            Ok(Some((serde_json::from_slice(&record).map_err(StoreError::failed)?, stored)))
        })
        .await
    }

    async fn history(
        &self,
        session: Uuid,
        mut range: Range<u64>,
        from: End,
    ) -> Result<Vec<HistoryItem>, StoreError> {
        self.read(move |table| {
            let (mut items, mut bytes) = (Vec::<HistoryItem>::new(), 0);
            while bytes < limits::PAGE_BYTES
                && let Some(index) =
                    if from == End::Oldest { range.next() } else { range.next_back() }
            {
                let missing =
                    || StoreError::failed(format!("item {index} of {session} is missing"));
                let item = table.get(&key(session, Kind::Item, index))?.ok_or_else(missing)?;
                bytes += item.len();
                items.push(decode(&item)?);
            }
            items.sort_by_key(|item| item.index);
            Ok(items)
        })
        .await
    }

    async fn turns(
        &self,
        session: Uuid,
        serials: Range<u64>,
    ) -> Result<Vec<(u64, TurnCompleted)>, StoreError> {
        self.read(move |table| {
            let mut entries = table.scan(keys::range(session, Kind::Turn, serials));
            let (mut turns, mut bytes) = (Vec::new(), 0);
            while bytes < limits::PAGE_BYTES
                && let Some((key, turn)) = entries.next().transpose()?
            {
                bytes += turn.len();
                turns.push((keys::number_of(&key), decode(&turn)?));
            }
            Ok(turns)
        })
        .await
    }

    async fn last_turn(&self, session: Uuid) -> Result<Option<TurnCompleted>, StoreError> {
        self.read(move |table| {
            let last = table.keys(keys::range(session, Kind::Turn, EVERY)).next_back();
            last.map_or(Ok(None), |key| one(table, &key?))
        })
        .await
    }

    async fn content(
        &self,
        session: Uuid,
        serial: u64,
        page: u8,
    ) -> Result<Option<ReadContentResponse>, StoreError> {
        self.read(move |table| {
            let number = keys::page(serial, page);
            let later = keys::range(session, Kind::Content, number + 1..keys::page(serial + 1, 0));
            let more = table.keys(later).next().transpose()?.is_some();
            let data = table.get(&key(session, Kind::Content, number))?;
            Ok(data.map(|data| ReadContentResponse { data: data.into(), more }))
        })
        .await
    }
}

#[cfg(test)]
mod tests;
