//! A cgroup for each tree, below the node's own, with either version of the interface.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use outrigger_wire::v1;

const ROOT: &str = "/sys/fs/cgroup";
/// A tree's cgroup is called this, then its launcher's process id, a number, and the PID namespace.
const PREFIX: &str = "outrigger-";
/// Under version 2 a cgroup with children holds no process, so the node moves into this one.
const LEAF: &str = "outrigger";
/// A launcher in another PID namespace cannot be seen, so its empty cgroups are left for this long.
const FOREIGN_GRACE: Duration = Duration::from_secs(60 * 60);
const PERIOD_MICROSECONDS: f64 = 100_000.0;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Controller {
    Memory,
    Pids,
    Cpu,
}

/// A cgroup's directory in the hierarchy of one controller.
#[derive(Clone)]
struct CgroupDir {
    controller: Controller,
    path: PathBuf,
    is_unified: bool,
}

/// The cgroups in which this process may make others.
pub(super) struct Parents(Vec<CgroupDir>);

/// One tree's cgroup. Dropping it removes it, so its processes must be gone first.
pub(super) struct Cgroup(Vec<CgroupDir>);

impl Controller {
    fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Pids => "pids",
            Self::Cpu => "cpu",
        }
    }
}

impl CgroupDir {
    /// Finds the cgroup that this process is in.
    fn own(controller: Controller) -> Option<Self> {
        let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
        let path_for = |wanted: &str| {
            memberships.lines().find_map(|line| {
                let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
                controllers.split(',').any(|name| name == wanted).then_some(path)
            })
        };
        let (path, is_unified) = match path_for(controller.name()) {
            Some(path) => (Path::new(ROOT).join(controller.name()).join(path), false),
            None => (Path::new(ROOT).join(path_for("")?), true),
        };
        path.join("cgroup.procs").exists().then_some(Self { controller, path, is_unified })
    }

    fn write(&self, file: &str, value: impl ToString) -> io::Result<()> {
        let written = fs::File::options().write(true).open(self.path.join(file));
        let written =
            written.and_then(|mut it| io::Write::write_all(&mut it, value.to_string().as_bytes()));
        written.map_err(|error| {
            io::Error::new(error.kind(), format!("writing the cgroup's {file}: {error}"))
        })
    }

    /// Prepares the cgroup to have children. Under version 2 it must have been delegated to the
    /// node alone, as systemd's `Delegate=yes` does.
    fn into_parent(mut self) -> io::Result<Self> {
        if self.is_unified {
            let members = fs::read_to_string(self.path.join("cgroup.procs"))?;
            if self.path.ends_with(LEAF) {
                self.path.pop();
            } else if members.trim() == std::process::id().to_string() {
                fs::create_dir_all(self.path.join(LEAF))?;
                self.write(&format!("{LEAF}/cgroup.procs"), 0)?;
            }
            self.write("cgroup.subtree_control", format!("+{}", self.controller.name()))?;
        }
        rustix::fs::access(&self.path, rustix::fs::Access::WRITE_OK)?;
        Ok(self)
    }

    /// Removes the cgroups of launchers that were killed. One that still has a process stays.
    fn sweep(&self) {
        for entry in self.path.read_dir().into_iter().flatten().flatten() {
            let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
            if is_abandoned(&entry.file_name().to_string_lossy(), || age().unwrap_or_default()) {
                drop(fs::remove_dir(entry.path()));
            }
        }
    }

    fn limit(&self, limits: &v1::Limits) -> io::Result<()> {
        let memory = limits.memory_bytes;
        let quota = (limits.cpus * PERIOD_MICROSECONDS).round() as u64;
        // A kernel that does not count swap has no file for it.
        let if_counted = |written: io::Result<()>| match written {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other,
        };
        match (self.controller, self.is_unified) {
            (Controller::Memory, true) => {
                self.write("memory.max", memory).and(if_counted(self.write("memory.swap.max", 0)))
            }
            (Controller::Memory, false) => {
                self.write("memory.limit_in_bytes", memory)?;
                if_counted(self.write("memory.memsw.limit_in_bytes", memory))
            }
            (Controller::Pids, _) => self.write("pids.max", limits.processes),
            // Even with no quota, the tree as a whole then competes as one process does.
            (Controller::Cpu, _) if quota == 0 => Ok(()),
            (Controller::Cpu, true) => {
                self.write("cpu.max", format!("{quota} {PERIOD_MICROSECONDS}"))
            }
            (Controller::Cpu, false) => self.write("cpu.cfs_quota_us", quota),
        }
    }
}

/// Ends the name of each cgroup that is made in this PID namespace.
static NAMESPACE_SUFFIX: LazyLock<String> = LazyLock::new(|| {
    format!("-{}", fs::metadata("/proc/self/ns/pid").map_or(0, |namespace| namespace.ino()))
});

/// A cgroup is also empty just before its tree starts, so that alone does not tell.
fn is_abandoned(name: &str, age: impl FnOnce() -> Duration) -> bool {
    let Some((launcher, rest)) = name.strip_prefix(PREFIX).and_then(|rest| rest.split_once('-'))
    else {
        return false;
    };
    if rest.ends_with(&*NAMESPACE_SUFFIX) {
        !Path::new("/proc").join(launcher).exists()
    } else {
        age() > FOREIGN_GRACE
    }
}

/// Returns the lowest limit among this process's own cgroups and those above them.
pub(super) fn own_limit(controller: Controller) -> Option<u64> {
    let own = CgroupDir::own(controller)?;
    let file = match (controller, own.is_unified) {
        (Controller::Memory, true) => "memory.max",
        (Controller::Memory, false) => "memory.limit_in_bytes",
        _ => "pids.max",
    };
    own.path
        .ancestors()
        .filter_map(|dir| fs::read_to_string(dir.join(file)).ok()?.trim().parse().ok())
        .min()
}

impl Parents {
    pub(super) fn find() -> Self {
        let own = [Controller::Memory, Controller::Pids, Controller::Cpu]
            .into_iter()
            .filter_map(CgroupDir::own);
        let parents: Vec<_> = own.flat_map(CgroupDir::into_parent).collect();
        for parent in &parents {
            parent.sweep();
        }
        Self(parents)
    }

    pub(super) fn has(&self, controller: Controller) -> bool {
        self.0.iter().any(|dir| dir.controller == controller)
    }

    pub(super) fn create(&self, limits: &v1::Limits) -> io::Result<Cgroup> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        let name = format!("{PREFIX}{}-{number}{}", std::process::id(), *NAMESPACE_SUFFIX);
        let mut cgroup = Cgroup(Vec::new());
        for parent in &self.0 {
            let dir = CgroupDir { path: parent.path.join(&name), ..parent.clone() };
            fs::create_dir_all(&dir.path)?;
            cgroup.0.push(dir.clone());
            dir.limit(limits)?;
        }
        Ok(cgroup)
    }
}

impl Cgroup {
    /// Returns the files by which a process with one thread joins. Version 1 moves a thread much
    /// faster than a process.
    pub(super) fn join_files(&self) -> Vec<PathBuf> {
        let join_file =
            |dir: &CgroupDir| dir.path.join(if dir.is_unified { "cgroup.procs" } else { "tasks" });
        let mut join_files: Vec<_> = self.0.iter().map(join_file).collect();
        join_files.dedup();
        join_files
    }

    pub(super) fn memory_kills(&self) -> u64 {
        let count = |dir: &CgroupDir| {
            let file = if dir.is_unified { "memory.events" } else { "memory.oom_control" };
            let counts = fs::read_to_string(dir.path.join(file)).ok()?;
            counts.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
        };
        self.0.iter().find(|dir| dir.controller == Controller::Memory).and_then(count).unwrap_or(0)
    }
}

/// A node that is launched in a tree makes cgroups of its own below the tree's.
fn remove(cgroup: &Path) -> io::Result<()> {
    let all = walkdir::WalkDir::new(cgroup).contents_first(true).into_iter().flatten();
    all.filter(|entry| entry.file_type().is_dir())
        .try_for_each(|entry| fs::remove_dir(entry.path()))
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        for dir in &self.0 {
            if let Err(error) = fs::remove_dir(&dir.path).or_else(|_| remove(&dir.path)) {
                tracing::warn!(%error, "a launch's cgroup could not be removed");
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_cgroup_of_another_pid_namespace_is_not_taken_for_abandoned() {
        let (own, gone, here) = (std::process::id(), u32::MAX, &*NAMESPACE_SUFFIX);
        let (new, old) = (|| Duration::ZERO, || 2 * FOREIGN_GRACE);
        assert!(!is_abandoned(&format!("outrigger-{own}-0{here}"), old));
        assert!(is_abandoned(&format!("outrigger-{gone}-0{here}"), new));
        assert!(!is_abandoned(&format!("outrigger-{gone}-0-1"), new));
        assert!(is_abandoned(&format!("outrigger-{own}-0-1"), old));
        assert!(!is_abandoned(LEAF, old) && !is_abandoned("another-1-0", old));
    }
}
