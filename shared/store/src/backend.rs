//! What the embedded store and PostgreSQL each provide.

use std::ops::{Range, RangeInclusive};

use async_trait::async_trait;
use outrigger_wire::SessionId;

use crate::batch::Kind;
use crate::{Batch, Custody, StoreError};

/// The end of a range at which a page starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Oldest,
    Newest,
}

/// A write to one tree, which no other write to it overlaps.
pub(crate) struct Transaction {
    pub(crate) root: SessionId,
    /// This is called again after a lost connection, and must then accept its own earlier write.
    pub(crate) decide: Decide,
    pub(crate) batch: Batch,
}

pub(crate) type Decide = Box<dyn Fn(Option<&Custody>) -> Option<Verdict> + Send + Sync>;

/// What becomes of a tree's custody. With no verdict the write is refused.
pub(crate) enum Verdict {
    Keep,
    Set(Custody),
    /// Also removes every entry, and the custody too if it is void.
    Clear(Custody),
}

/// Some entries of one kind, from one end of a range. They end once they have 1 MiB.
#[derive(Clone)]
pub(crate) struct Span {
    pub(crate) session: SessionId,
    pub(crate) kind: Kind,
    pub(crate) numbers: Range<u64>,
    pub(crate) from: End,
    pub(crate) most: u16,
}

#[derive(Default)]
pub(crate) struct Page {
    /// The number and the value of each entry, in the span's direction.
    pub(crate) entries: Vec<(u64, Vec<u8>)>,
    /// The span's range has more entries than these.
    pub(crate) more: bool,
}

/// A session at one moment.
pub(crate) struct State {
    pub(crate) custody: Custody,
    /// The values of each kind are ordered by their numbers.
    pub(crate) values: Vec<(Kind, Vec<u8>)>,
}

#[async_trait]
pub(crate) trait Backend: Send + Sync {
    fn is_shared(&self) -> bool;

    /// A session belongs to the first tree in which its record is written.
    async fn transact(&self, transaction: Transaction) -> Result<(), StoreError>;

    /// Reads the custody of a session's tree, and all of the session's entries of these kinds.
    async fn state(
        &self,
        session: SessionId,
        kinds: &'static [Kind],
    ) -> Result<Option<State>, StoreError>;

    async fn page(&self, span: Span) -> Result<Page, StoreError>;

    /// Reads the heads of the first sessions in this range whose trees are not gone.
    async fn heads(
        &self,
        ids: RangeInclusive<SessionId>,
        most: u16,
    ) -> Result<Vec<(Custody, Vec<u8>)>, StoreError>;
}
