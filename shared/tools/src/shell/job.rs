//! One command, and what it has printed since that was last taken.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use outrigger_sandbox::group::ProcessGroup;
use outrigger_wire::limits::{OUTPUT_BYTES, PROGRESS_BYTES};
use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

const HEAD_BYTES: usize = 16 << 10;
const TAIL_BYTES: usize = 48 << 10;
/// How long to wait for the last output, if a background process keeps the pipe open.
const LINGER: Duration = Duration::from_millis(100);

/// Dropping it kills the command, unless that has ended.
pub(super) struct Job {
    output: Arc<Mutex<Excerpt>>,
    end: watch::Receiver<Option<End>>,
    stop: CancellationToken,
}

#[derive(Clone)]
pub(super) enum End {
    Exited(ExitStatus),
    Killed,
    Failed(String),
}

/// The start and the end of an output of any length.
#[derive(Default)]
struct Excerpt {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    left_out: usize,
    /// How many of the newest bytes have not been reported as progress.
    unreported: usize,
}

/// What a command has printed, for a person to follow.
pub(super) struct JobProgress {
    /// The last lines. Of a line with carriage returns, such as a progress bar, only the end is kept.
    pub(super) last_lines: String,
    /// The lines that are new since the last report.
    pub(super) output: String,
}

impl Excerpt {
    fn add(&mut self, bytes: &[u8]) {
        let (first, rest) = bytes.split_at(bytes.len().min(HEAD_BYTES - self.head.len()));
        self.head.extend(first);
        self.tail.extend(rest);
        self.left_out += self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES)).len();
        self.unreported = OUTPUT_BYTES.min(self.unreported + bytes.len());
    }

    fn newest(&self, count: usize) -> Vec<u8> {
        let mut bytes =
            Vec::from_iter(self.head.iter().chain(&self.tail).rev().take(count).copied());
        bytes.reverse();
        bytes
    }
}

/// Reads to the end. It is safe to cancel.
async fn read(pipe: &mut pipe::Receiver, excerpt: &Mutex<Excerpt>) -> io::Result<()> {
    let mut buffer = vec![0; TAIL_BYTES];
    while let length @ 1.. = pipe.read(&mut buffer).await? {
        excerpt.lock().add(&buffer[..length]);
    }
    Ok(())
}

impl Job {
    pub(super) fn start(command: &str, folder: &Path) -> io::Result<Self> {
        let shell = if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" };
        let (mut group, mut pipe) = ProcessGroup::spawn(&[shell, "-c", command], folder)?;
        let (report, end) = watch::channel(None);
        let job = Self { output: Arc::default(), end, stop: CancellationToken::new() };
        let (output, stop) = (job.output.clone(), job.stop.clone());
        tokio::spawn(async move {
            let exit = async {
                tokio::select! {
                    ended = read(&mut pipe, &output) => ended?,
                    status = group.wait() => drop(status?),
                }
                group.wait().await
            };
            let end = match stop.run_until_cancelled(exit).await {
                Some(Ok(status)) => End::Exited(status),
                Some(Err(error)) => End::Failed(error.to_string()),
                None => End::Killed,
            };
            drop(group);
            drop(tokio::time::timeout(LINGER, read(&mut pipe, &output)).await);
            report.send_replace(Some(end));
            // What the command has left running goes on, and must not block on its output.
            tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await
        });
        Ok(job)
    }

    pub(super) fn end(&self) -> Option<End> {
        self.end.borrow().clone()
    }

    /// Waits for the command's end, and for its last output.
    pub(super) async fn wait(&self) {
        // Only a panic of the task fails this, and the job then seems to go on.
        drop(self.end.clone().wait_for(Option::is_some).await);
    }

    pub(super) async fn kill(&self) {
        self.stop.cancel();
        self.wait().await;
    }

    /// An unfinished line is held back from `output`, unless the command has ended.
    pub(super) fn take_progress(&self) -> JobProgress {
        let has_ended = self.end().is_some();
        let mut excerpt = self.output.lock();
        let mut output = excerpt.newest(excerpt.unreported);
        let unfinished = output.iter().rev().take_while(|byte| !has_ended && **byte != b'\n');
        excerpt.unreported = unfinished.count();
        output.truncate(output.len() - excerpt.unreported);
        let end = excerpt.newest(PROGRESS_BYTES);
        let end = String::from_utf8_lossy(&end);
        let lines = end.trim_end().lines().filter_map(|line| line.rsplit('\r').next());
        JobProgress {
            last_lines: Vec::from_iter(lines).join("\n"),
            output: String::from_utf8_lossy(&output).into(),
        }
    }

    pub(super) fn take_output(&self) -> String {
        let Excerpt { mut head, tail, left_out, .. } = std::mem::take(&mut *self.output.lock());
        if left_out > 0 {
            head.extend(format!("\n[{left_out} bytes are left out.]\n").bytes());
        }
        head.extend(tail);
        String::from_utf8_lossy(&head).into()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}
