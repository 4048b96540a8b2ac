//! A child's standard error, drained into the private log.

use std::collections::VecDeque;
use std::io;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

const LINE_BYTES: u64 = 4096;
/// After this much, only the last lines are kept, so that one child cannot flush the log.
const LOGGED_BYTES: usize = 1 << 20;
/// The size of a log entry without its text.
const ENTRY_BYTES: usize = 200;
const LAST_LINES: usize = 50;

pub(crate) async fn drain(stderr: impl AsyncRead + Unpin, launch_id: &str) -> io::Result<()> {
    let log = |line: &[u8]| {
        let line = String::from_utf8_lossy(line);
        tracing::info!(correlation_id = launch_id, "stderr: {}", line.trim_end());
    };
    let mut stderr = BufReader::new(stderr);
    let mut logged = 0;
    let mut left_out = 0;
    let mut last = VecDeque::new();
    loop {
        let mut line = Vec::new();
        if (&mut stderr).take(LINE_BYTES).read_until(b'\n', &mut line).await? == 0 {
            break;
        }
        if logged < LOGGED_BYTES {
            logged += line.len() + ENTRY_BYTES;
            log(&line);
        } else {
            last.push_back(line);
            left_out += last.drain(..last.len().saturating_sub(LAST_LINES)).count();
        }
    }
    if left_out > 0 {
        tracing::info!(correlation_id = launch_id, "{left_out} lines of stderr were left out");
    }
    for line in &last {
        log(line);
    }
    Ok(())
}
