//! The files of a folder's last snapshot, with what `stat` said of them. It is only a cache.

use std::io;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use prost::Message;
use prost::bytes::Bytes;

use super::Snapshot;
use crate::folder::Status;
use crate::object::{Blob, ObjectId};

const SECOND: i128 = 1_000_000_000;
/// File times move in steps of at most this, or of 2 s where they have no fractions.
const CLOCK_STEP: i128 = SECOND / 50;

#[derive(Message)]
pub(super) struct Index {
    #[prost(message, repeated, tag = 1)]
    pub(super) entries: Vec<Entry>,
    #[prost(string, tag = 2)]
    pub(super) message: String,
    /// It is written last, so a file that is cut short has none.
    #[prost(bytes = "bytes", tag = 3)]
    commit: Bytes,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Entry {
    #[prost(bytes = "vec", tag = 1)]
    pub(super) path: Vec<u8>,
    #[prost(uint32, tag = 2)]
    mode: u32,
    #[prost(bytes = "vec", tag = 3)]
    id: Vec<u8>,
    #[prost(fixed64, optional, tag = 4)]
    stamp: Option<u64>,
}

/// In nanoseconds since 1970.
pub(super) fn now() -> i128 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos().cast_signed()
}

/// Returns `None` if the file changed so shortly before `began` that another change could have left
/// its times the same.
pub(super) fn settled_stamp(status: Status, began: i128) -> Option<u64> {
    let step = if status.changed % SECOND == 0 { 2 * SECOND } else { CLOCK_STEP };
    (status.changed + step < began).then_some(status.stamp)
}

impl Index {
    pub(super) fn new(entries: Vec<Entry>, snapshot: &Snapshot) -> Self {
        Self { entries, message: snapshot.message(), commit: snapshot.commit.to_wire() }
    }

    /// One that is missing or damaged is empty.
    pub(super) fn read(path: &Path) -> Self {
        let read = std::fs::read(path).ok().and_then(|bytes| Self::decode(&bytes[..]).ok());
        read.filter(|index| index.commit().is_some()).unwrap_or_default()
    }

    pub(super) fn write(&self, path: &Path) -> io::Result<()> {
        outrigger_transport::files::replace_without_sync(path, self.encode_to_vec())
    }

    pub(super) fn commit(&self) -> Option<ObjectId> {
        self.commit[..].try_into().ok().map(ObjectId)
    }
}

impl Entry {
    pub(super) fn new(path: Vec<u8>, blob: Blob, stamp: Option<u64>) -> Self {
        Self { path, mode: blob.mode, id: blob.id.0.into(), stamp }
    }

    pub(super) fn blob(&self) -> Option<Blob> {
        Some(Blob { mode: self.mode, id: ObjectId(self.id[..].try_into().ok()?) })
    }

    pub(super) fn is_current(&self, status: Status) -> bool {
        self.stamp == Some(status.stamp) && self.mode == status.mode
    }
}
