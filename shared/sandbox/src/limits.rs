//! What a process tree may use: its profile's `limits`, or the machine's defaults.

mod cgroup;
mod watchdog;

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};

use outrigger_trust::Limits;
use outrigger_wire::{Code, v1};
use rustix::process::Resource;

use self::cgroup::{Cgroup, Controller, Parents};
pub(crate) use self::watchdog::{Breach, Watchdog};
use crate::control::Bounds;
use crate::system::is_root;
use crate::{Backend, Failure};

/// Under `mxc`, the sandbox's first process and the shim's two threads count as the user's too.
const SANDBOX_THREADS: u64 = 3;
const THREADS_FOR_EACH_CPU: u64 = 256;
const LEAST_DEFAULT_THREADS: u64 = 4096;

/// The means of limiting that this machine has, and its default limits.
pub(crate) struct Limiter {
    parents: Parents,
    memory: u64,
    processes: u32,
}

/// The limits of one tree.
pub(crate) struct TreeLimits {
    pub(crate) report: v1::Limits,
    pub(crate) bounds: Bounds,
    cgroup: Cgroup,
}

fn number_in(file: &str) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

fn unenforceable(advice: &str) -> Failure {
    let advice =
        format!("Its profile's {advice} `outrigger doctor` there says what limits it has.");
    Failure::new(Code::UnsupportedPolicy, advice, "the node may make no such cgroup")
}

/// Picks `count` of the processors that the node may use. Each launch starts at a different one.
fn processors(count: usize) -> Result<Vec<usize>, Failure> {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    let own = rustix::thread::sched_getaffinity(None).map_err(Failure::setup)?;
    let all: Vec<_> = (0..rustix::thread::CpuSet::MAX_CPU).filter(|cpu| own.is_set(*cpu)).collect();
    let first = NEXT.fetch_add(1, Ordering::Relaxed) % all.len().max(1);
    Ok(all.iter().cycle().skip(first).take(count.min(all.len())).copied().collect())
}

impl Limiter {
    /// By default a tree gets three quarters of the node's memory, and up to half its processes.
    pub(crate) fn new() -> Self {
        let parents = Parents::find();
        let meminfo = fs::read_to_string("/proc/meminfo").unwrap_or_default();
        let installed = watchdog::kibibytes(&meminfo, &["MemTotal:"]).map(|kib| kib << 10);
        let memory = installed.into_iter().chain(cgroup::own_limit(Controller::Memory)).min();

        let systems = ["/proc/sys/kernel/pid_max", "/proc/sys/kernel/threads-max"].map(number_in);
        let own = [
            rustix::process::getrlimit(Resource::Nproc).current,
            cgroup::own_limit(Controller::Pids),
        ];
        let cpus = std::thread::available_parallelism().map_or(1, |count| count.get() as u64);
        let plenty = LEAST_DEFAULT_THREADS.max(cpus * THREADS_FOR_EACH_CPU);
        let processes = systems
            .into_iter()
            .chain(own)
            .flatten()
            .fold(plenty, |least, limit| least.min(limit / 2));
        let memory = memory.map_or(u64::MAX, |bytes| (bytes / 4 * 3) >> 20 << 20);
        Self { parents, memory, processes: processes.try_into().unwrap_or(u32::MAX) }
    }

    /// Reports how these limits would be enforced. `backend` is `None` for an unconfined tree.
    pub(crate) fn describe(&self, stated: Limits, backend: Option<Backend>) -> v1::Limits {
        let by = |controller, otherwise: &str| {
            String::from(if self.parents.has(controller) { "cgroup" } else { otherwise })
        };
        // Root is exempt from `RLIMIT_NPROC`, and outside a user namespace it counts all of the
        // user's processes.
        let has_rlimit = backend == Some(Backend::Mxc) && !is_root();
        v1::Limits {
            memory_bytes: stated.memory.map_or(self.memory, |memory| memory.0),
            memory_enforced_by: by(Controller::Memory, "watchdog"),
            processes: stated.processes.map_or(self.processes, |count| count.get()),
            processes_enforced_by: by(
                Controller::Pids,
                if has_rlimit { "rlimit" } else { "watchdog" },
            ),
            cpus: stated.cpus.map_or(0.0, |cpus| f64::from(cpus.thousandths) / 1000.0),
            cpus_enforced_by: stated
                .cpus
                .map_or_else(String::new, |_| by(Controller::Cpu, "affinity")),
        }
    }

    /// Blocks on the disk.
    pub(crate) fn limit(
        &self,
        stated: Limits,
        backend: Option<Backend>,
    ) -> Result<TreeLimits, Failure> {
        let report = self.describe(stated, backend);
        let mut bounds = Bounds::default();
        match report.processes_enforced_by.as_str() {
            "rlimit" => bounds.processes = Some(u64::from(report.processes) + SANDBOX_THREADS),
            "watchdog" if stated.processes.is_some() => {
                return Err(unenforceable(
                    "`limits.processes` needs a cgroup, or `mxc` and a node that is not root.",
                ));
            }
            _ => {}
        }
        if let Some(cpus) = stated.cpus.filter(|_| !self.parents.has(Controller::Cpu)) {
            if cpus.thousandths % 1000 != 0 {
                return Err(unenforceable(
                    "`limits.cpus` needs a cgroup, unless it is a whole number.",
                ));
            }
            bounds.processors = processors(cpus.thousandths as usize / 1000)?;
        }
        let cgroup = self.parents.create(&report).map_err(Failure::setup)?;
        bounds.cgroups = cgroup.join_files();
        Ok(TreeLimits { report, bounds, cgroup })
    }
}

impl TreeLimits {
    /// Counts the processes that the kernel has killed for memory.
    pub(crate) fn memory_kills(&self) -> u64 {
        self.cgroup.memory_kills()
    }

    /// Returns `None` if the kernel enforces every limit. The program is `depth` levels below
    /// `top`.
    pub(crate) fn watchdog(&self, top: u32, depth: usize) -> Option<Watchdog> {
        let v1::Limits {
            memory_bytes, memory_enforced_by, processes, processes_enforced_by, ..
        } = &self.report;
        let memory = (memory_enforced_by == "watchdog").then_some(*memory_bytes);
        let threads = (processes_enforced_by == "watchdog").then_some(u64::from(*processes));
        memory.or(threads).map(|_| Watchdog { top, depth, memory, threads })
    }
}
