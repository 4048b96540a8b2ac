//! What the nodes hold once their sessions have stopped.

use std::fmt;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::support::*;

/// A host may first have to notice that a connection is dead.
const GRACE: Duration = Duration::from_secs(60);
/// An owner holds up to this many connections to its database, as its load has been.
const SPARE_DESCRIPTORS: usize = 8;
const SPARE_KIB: usize = 16 << 10;

/// The command line of each process that is below a node or works in `folder`, orphans included.
fn launched(nodes: &[i32], folder: &Path) -> Vec<String> {
    let below = Vec::from_iter(nodes.iter().copied().flat_map(descendants));
    let folder = folder.canonicalize().unwrap();
    let works_there = |pid: &i32| {
        fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|it| it.starts_with(&folder))
    };
    let all = fs::read_dir("/proc").unwrap().flatten();
    let pids = all.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let line =
        |pid| Some(format!("{pid} {}", fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?));
    pids.filter(|pid| below.contains(pid) || works_there(pid)).filter_map(line).collect()
}

/// Returns the processes that do not exit in good time.
pub(super) fn left_behind(machines: &[&Machine; 6], folder: &Path) -> Vec<String> {
    let (nodes, start) = (machines.map(Machine::pid), Instant::now());
    loop {
        let left = launched(&nodes, folder);
        if left.is_empty() || start.elapsed() > GRACE {
            return left;
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

#[derive(Clone, Copy)]
pub(super) struct Usage {
    /// Measures the memory that is resident and not backed by a file.
    kib: usize,
    descriptors: usize,
}

impl Usage {
    pub(super) fn of(pid: i32) -> Self {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let (_, rest) = status.split_once("RssAnon:").unwrap();
        let kib = rest.split_whitespace().next().unwrap().parse().unwrap();
        Self { kib, descriptors: fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() }
    }

    pub(super) fn is_flat_since(self, early: Self) -> bool {
        self.kib <= early.kib + SPARE_KIB
            && self.descriptors <= early.descriptors + SPARE_DESCRIPTORS
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} MiB and {} descriptors", self.kib >> 10, self.descriptors)
    }
}

/// The medians of three rounds: those after the first, which warms up, and the last ones.
pub(super) fn early_and_late(rounds: &[Usage]) -> Option<(Usage, Usage)> {
    let (early, rest) = rounds.get(1..)?.split_first_chunk()?;
    let median = |three: &[Usage; 3]| {
        let middle = |of: fn(Usage) -> usize| {
            let mut values = three.map(of);
            values.sort_unstable();
            values[1]
        };
        Usage { kib: middle(|it| it.kib), descriptors: middle(|it| it.descriptors) }
    };
    Some((median(early), median(rest.last_chunk()?)))
}

#[test]
fn steady_growth_is_noticed_and_one_peak_is_not() {
    let is_flat = |usage: fn(usize) -> (usize, usize)| {
        let rounds =
            (0..10).map(usage).map(|(mib, descriptors)| Usage { kib: mib << 10, descriptors });
        let (early, late) = early_and_late(&Vec::from_iter(rounds)).unwrap();
        late.is_flat_since(early)
    };
    assert!(is_flat(|round| if round == 9 { (90, 90) } else { (30, 20) }));
    assert!(!is_flat(|round| (30 + 3 * round, 20)));
    assert!(!is_flat(|round| (30, 20 + 2 * round)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_process_is_noticed_below_a_node_and_in_the_folder() {
    let (laptop, folder) = (Machine::founder(), tempfile::tempdir().unwrap());
    let found = || launched(&[laptop.pid()], folder.path());
    assert_eq!(found(), [""; 0]);
    let stray = Running::start(std::process::Command::new("cat").current_dir(&folder));
    assert_eq!(found().len(), 1);
    drop(stray);
    let _held = laptop.launch("workspace", &["cat"]).await;
    assert!(!found().is_empty());
}
