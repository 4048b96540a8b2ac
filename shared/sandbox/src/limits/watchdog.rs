//! Enforces limits where there is no cgroup. The tree is polled, more often the nearer it is to
//! them. So it can pass a limit for a moment.

use std::fs;
use std::time::Duration;

use rustix::process::{Pid, Signal};

/// This is faster than one process can fill memory.
const BYTES_A_SECOND: f64 = 4e9;
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// This is the longest pause while threads are counted too, since they can multiply faster.
const COUNTING_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub(crate) struct Watchdog {
    pub(super) top: u32,
    /// How many processes of ours are above the program.
    pub(super) depth: usize,
    pub(super) memory: Option<u64>,
    pub(super) threads: Option<u64>,
}

pub(crate) enum Breach {
    /// The largest process has been killed.
    Memory,
    /// The caller must end the tree.
    Threads,
}

/// Sums some fields of a file in `/proc`. Returns `None` if it has none of them.
pub(super) fn kibibytes(text: &str, fields: &[&str]) -> Option<u64> {
    let value = |line: &str| {
        let rest = fields.iter().find_map(|field| line.strip_prefix(field))?;
        rest.split_whitespace().next()?.parse::<u64>().ok()
    };
    text.lines().filter_map(value).reduce(u64::saturating_add)
}

/// Reads lossily, since a process's name can be any bytes.
fn read(path: String) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into()
}

impl Watchdog {
    pub(crate) async fn until_breach(self) -> Breach {
        let mut pause = self.pause(0);
        loop {
            tokio::time::sleep(pause).await;
            match tokio::task::spawn_blocking(move || self.measure()).await {
                Ok(Ok(used)) => pause = self.pause(used),
                Ok(Err(breach)) => return breach,
                Err(error) => tracing::warn!(%error, "a tree could not be measured"),
            }
        }
    }

    fn pause(self, used: u64) -> Duration {
        let longest = if self.threads.is_some() { COUNTING_PAUSE } else { LONGEST_PAUSE };
        let room = self.memory.map(|limit| limit.saturating_sub(used) as f64 / BYTES_A_SECOND);
        room.map_or(longest, |seconds| {
            Duration::from_secs_f64(seconds).clamp(SHORTEST_PAUSE, longest)
        })
    }

    /// Returns the memory in use, or the limit that the tree has passed.
    fn measure(self) -> Result<u64, Breach> {
        let mut pending = vec![(self.top, 0)];
        let mut sizes = Vec::new();
        let mut threads = 0;
        while let Some((pid, depth)) = pending.pop() {
            for thread in fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten()
            {
                let children =
                    fs::read_to_string(thread.path().join("children")).unwrap_or_default();
                pending.extend(
                    children
                        .split_whitespace()
                        .flat_map(str::parse)
                        .map(|child| (child, depth + 1)),
                );
                threads += u64::from(depth >= self.depth);
            }
            if self.threads.is_some_and(|limit| threads > limit) {
                return Err(Breach::Threads);
            }
            if depth >= self.depth {
                let resident = kibibytes(
                    &read(format!("/proc/{pid}/status")),
                    &["RssAnon:", "RssShmem:", "VmSwap:"],
                );
                sizes.push((resident.unwrap_or(0) << 10, pid));
            }
        }
        let total = |sizes: &[(u64, u32)]| sizes.iter().map(|(bytes, _)| bytes).sum::<u64>();
        let Some(limit) = self.memory.filter(|limit| total(&sizes) > *limit) else {
            return Ok(total(&sizes));
        };
        // Forked processes share most of their pages, which only this slower count divides among them.
        for (bytes, pid) in &mut sizes {
            let shares = read(format!("/proc/{pid}/smaps_rollup"));
            *bytes = kibibytes(&shares, &["Pss_Anon:", "Pss_Shmem:", "SwapPss:"])
                .map_or(*bytes, |kib| kib << 10);
        }
        let largest = sizes.iter().max().and_then(|(_, pid)| Pid::from_raw(pid.cast_signed()));
        match largest.filter(|_| total(&sizes) > limit) {
            Some(pid) if rustix::process::kill_process(pid, Signal::KILL).is_ok() => {
                Err(Breach::Memory)
            }
            _ => Ok(total(&sizes)),
        }
    }
}
