//! Why a store did not do what was asked.

use std::error::Error;
use std::io;

use tokio_postgres::error::{DbError, SqlState};

use crate::Custody;

type Cause = Box<dyn Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the store has format {0}, which only a newer version of Outrigger can open")]
    NewerFormat(u32),
    /// Nothing was written, since the session is in this custody.
    #[error("the session has changed hands")]
    Refused(Option<Box<Custody>>),
    /// A write may or may not have been made.
    #[error("the database cannot be reached")]
    Unreachable(#[source] Cause),
    /// Nothing was written. What its caller knows of the session may no longer hold.
    #[error("the session's log is damaged")]
    Damaged,
    #[error("the store failed")]
    Failed(#[source] Cause),
}

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        Self::failed(error)
    }
}

impl StoreError {
    pub(crate) fn failed(cause: impl Into<Cause>) -> Self {
        Self::Failed(cause.into())
    }

    pub(crate) fn refused(custody: Option<&Custody>) -> Self {
        Self::Refused(custody.cloned().map(Box::new))
    }

    /// Returns whether the disk, or the user's quota, had no room.
    pub fn is_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        std::iter::successors(Some(self as &dyn Error), |error| (*error).source()).any(|cause| {
            matches!(cause.downcast_ref().map(io::Error::kind), Some(StorageFull | QuotaExceeded))
                || cause.downcast_ref().map(DbError::code) == Some(&SqlState::DISK_FULL)
        })
    }
}
