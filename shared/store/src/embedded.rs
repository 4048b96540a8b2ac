//! The embedded store.
//!
//! | Key | Value |
//! |---|---|
//! | `format` | The format's version |
//! | `h` ID | The [`Head`] |
//! | `s` ID `r` 0 | The [`Record`], as JSON |
//! | `s` ID `i` index | A history item |
//! | `s` ID `q`, `c` or `t` serial | Queued input, an applied command, a completed turn |
//!
//! An ID is a hyphenated UUID, a number is 8 bytes, big-endian, and other values are protobuf.

mod table;
mod writer;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use outrigger_chat::{Change, Head, Stored};
use outrigger_wire::limits;
use outrigger_wire::v1::HistoryItem;
use prost::Message;
use uuid::Uuid;

use self::table::{Table, Writes};
use self::writer::Writer;
use crate::{End, Record, Store, StoreError};

const FORMAT_KEY: &[u8] = b"format";
const FORMAT_VERSION: u32 = 1;

/// Sessions in a folder, which one process at a time may open.
pub struct SledStore {
    table: Arc<Table>,
    writer: Writer,
}

impl SledStore {
    /// Blocks on the disk.
    pub fn open(folder: &Path) -> Result<Self, StoreError> {
        let table = Arc::new(Table::open(folder)?);
        match table.get(FORMAT_KEY)?.map(|version| decode::<u32>(&version)).transpose()? {
            Some(version) if version > FORMAT_VERSION => {
                return Err(StoreError::NewerFormat(version));
            }
            Some(_) => {}
            None => {
                table.apply([(FORMAT_KEY.into(), Some(FORMAT_VERSION.encode_to_vec()))].into())?;
                table.sync()?;
            }
        }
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

fn head_key(id: impl ToString) -> Vec<u8> {
    format!("h{}", id.to_string()).into_bytes()
}

fn key(session: Uuid, kind: char, number: u64) -> Vec<u8> {
    [format!("s{session}{kind}").as_bytes(), &number.to_be_bytes()].concat()
}

fn decode<M: Message + Default>(bytes: &[u8]) -> Result<M, StoreError> {
    M::decode(bytes).map_err(StoreError::failed)
}

fn all<M: Message + Default>(
    table: &Table,
    session: Uuid,
    kind: char,
) -> Result<Vec<M>, StoreError> {
    let values = table.scan(key(session, kind, 0)..key(session, kind, u64::MAX));
    values.map(|value| decode(&value?)).collect()
}

#[async_trait]
impl Store for SledStore {
    async fn create(&self, record: &Record, head: Head) -> Result<(), StoreError> {
        let session = record.agent_session_id;
        let record = serde_json::to_vec(record).map_err(StoreError::failed)?;
        let writes =
            [(key(session, 'r', 0), Some(record)), (head_key(session), Some(head.encode_to_vec()))];
        self.writer.write(writes.into()).await
    }

    async fn commit(&self, session: Uuid, changes: Vec<Change>) -> Result<(), StoreError> {
        let write = |change| match change {
            Change::Head(head) => (head_key(session), Some(head.encode_to_vec())),
            Change::Append(item) => (key(session, 'i', item.index), Some(item.encode_to_vec())),
            Change::Enqueue(input) => {
                (key(session, 'q', input.serial), Some(input.encode_to_vec()))
            }
            Change::Dequeue { serial } => (key(session, 'q', serial), None),
            Change::Remember(done) => (key(session, 'c', done.serial), Some(done.encode_to_vec())),
            Change::Forget { serial } => (key(session, 'c', serial), None),
            Change::Turn { serial, completed } => {
                (key(session, 't', serial), Some(completed.encode_to_vec()))
            }
        };
        let mut writes = Writes::new();
        // A later change to a key replaces an earlier one.
        writes.extend(changes.into_iter().map(write));
        self.writer.write(writes).await
    }

    async fn head(&self, session: Uuid) -> Result<Option<Head>, StoreError> {
        self.read(move |table| table.get(&head_key(session))?.map(|head| decode(&head)).transpose())
            .await
    }

    async fn heads(
        &self,
        prefix: &str,
        after: Option<Uuid>,
        limit: usize,
    ) -> Result<Vec<Head>, StoreError> {
        let past = |mut key: Vec<u8>| {
            key.push(u8::MAX);
            key
        };
        let start = head_key(prefix).max(after.map(|id| past(head_key(id))).unwrap_or_default());
        let end = past(head_key(prefix)).max(start.clone());
        self.read(move |table| {
            table.scan(start..end).take(limit).map(|head| decode(&head?)).collect()
        })
        .await
    }

    async fn load(&self, session: Uuid) -> Result<Option<(Record, Stored)>, StoreError> {
        self.read(move |table| {
            let found = table.get(&key(session, 'r', 0))?.zip(table.get(&head_key(session))?);
            let Some((record, head)) = found else { return Ok(None) };
            let (queued, commands) = (all(table, session, 'q')?, all(table, session, 'c')?);
            let record = serde_json::from_slice(&record).map_err(StoreError::failed)?;
            Ok(Some((record, Stored { head: decode(&head)?, queued, commands })))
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
                let item = table.get(&key(session, 'i', index))?.ok_or_else(missing)?;
                bytes += item.len();
                items.push(decode(&item)?);
            }
            items.sort_by_key(|item| item.index);
            Ok(items)
        })
        .await
    }
}

#[cfg(test)]
mod tests;
