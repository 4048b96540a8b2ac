//! Returns freed memory to the system. glibc keeps what lies between blocks in use, in each
//! thread's arena, so a process that runs for long would stay as large as the sum of its arenas'
//! peaks.

use std::convert::Infallible;
use std::time::Duration;

const TRIM_INTERVAL: Duration = Duration::from_secs(10);

/// Allows one arena for each processor, where glibc would make eight. Each keeps partly used pages,
/// which no trim returns. Call it before any thread is started.
pub fn limit_arenas() {
    #[cfg(target_env = "gnu")]
    if let Ok(processors) = std::thread::available_parallelism() {
        // SAFETY: it takes no pointer.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, processors.get() as libc::c_int) };
    }
}

/// Returns freed pages to the system at intervals.
pub async fn keep_trimmed() -> Infallible {
    loop {
        tokio::time::sleep(TRIM_INTERVAL).await;
        if let Err(error) = tokio::task::spawn_blocking(trim).await {
            tracing::debug!(%error, "the heap was not trimmed");
        }
    }
}

fn trim() {
    // SAFETY: it takes no pointer, and locks each arena while it works on it.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
