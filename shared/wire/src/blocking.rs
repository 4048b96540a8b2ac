//! Running blocking work from an asynchronous task.

use crate::{Code, Error, Operation};

/// Runs `work` on a thread that may block. A panic in it becomes an `internal-error`.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|panic| {
        Operation::Launch.error(Code::InternalError, "A background task failed.").because(&panic)
    })?
}
