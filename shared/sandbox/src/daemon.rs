//! Processes that outlive the command which starts them: a node, which can be found and asked to
//! stop, and the user's browser.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::Path;
use std::process::Stdio;

use rustix::fs::FlockOperation;
use rustix::io::Errno;
use rustix::process::{Flock, FlockType, Pid, Resource, Rlimit, Signal};
use tokio::process::{Child, Command};

/// Runs this program again in a session of its own, so that it outlives the caller and its
/// terminal. Its output is piped.
pub fn spawn(args: &[OsString], env: &[(&str, &Path)]) -> io::Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(args).envs(env.iter().copied()).current_dir("/");
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let detach = || {
        rustix::process::setsid()?;
        crate::shim::hide_descriptors()
    };
    // SAFETY: the hook makes two system calls, and allocates nothing.
    unsafe { command.pre_exec(detach) }.spawn()
}

/// Lets this process have a descriptor for each of many clients: the usual soft limit is 1,024.
/// Its children inherit the new one, and some close every descriptor up to it, so it stays modest.
pub fn allow_many_connections() -> io::Result<()> {
    const WANTED: u64 = 16384;
    let Rlimit { current, maximum } = rustix::process::getrlimit(Resource::Nofile);
    let current = current.map(|now| now.max(WANTED.min(maximum.unwrap_or(WANTED))));
    Ok(rustix::process::setrlimit(Resource::Nofile, Rlimit { current, maximum })?)
}

/// Shows a web page to the user. The URL is a server's, so no other scheme is opened.
pub fn open_page(url: &str) -> io::Result<()> {
    if !url.starts_with("https://") && !url.starts_with("http://") {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let mut command = Command::new("xdg-open");
    command
        .arg(url)
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    command.spawn().map(drop)
}

/// A lock that the kernel releases when its holder ends, however it ends. The holder must not
/// open the file a second time: closing that would release the lock.
pub struct Lock {
    _file: File,
}

impl Lock {
    /// Returns `None` if another process holds the lock.
    pub fn take(path: &Path) -> io::Result<Option<Self>> {
        let file = File::options().create(true).append(true).open(path)?;
        match rustix::fs::fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
            Ok(()) => Ok(Some(Self { _file: file })),
            Err(Errno::AGAIN | Errno::ACCESS) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}

/// The process that holds a [`Lock`]. The kernel names it, so the id is never a stale one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LockHolder(Option<Pid>);

impl LockHolder {
    pub fn of(path: &Path) -> io::Result<Option<Self>> {
        let file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        let held = rustix::process::fcntl_getlk(&file, &Flock::from(FlockType::WriteLock))?;
        Ok(held.map(|lock| Self(lock.pid)))
    }

    /// Returns the variables that the holder was started with, if this process may see them.
    pub fn environment(self) -> Option<BTreeMap<String, String>> {
        let all = std::fs::read(format!("/proc/{}/environ", self.0?.as_raw_nonzero())).ok()?;
        let all = String::from_utf8_lossy(&all);
        let pairs = all.split('\0').filter_map(|pair| pair.split_once('='));
        Some(pairs.map(|(name, value)| (name.into(), value.into())).collect())
    }

    /// Sends the holder `SIGTERM`.
    pub fn terminate(self) -> io::Result<()> {
        let pid = self.0.ok_or_else(|| io::Error::other("it runs in another PID namespace"))?;
        match rustix::process::kill_process(pid, Signal::TERM) {
            Ok(()) | Err(Errno::SRCH) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}
