//! Work on two threads.

use crate::Result;

/// Runs `second` on another thread meanwhile. If both fail, the error is that of `first`.
pub(crate) fn side_by_side<A, B: Send>(
    first: impl FnOnce() -> Result<A>,
    second: impl FnOnce() -> Result<B> + Send,
) -> Result<(A, B)> {
    std::thread::scope(|threads| {
        let second = threads.spawn(second);
        let first = first();
        let second = second.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        Ok((first?, second?))
    })
}
