//! The one file that ever holds a compiled policy. A launcher writes it, and its wrapper consumes it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, Mode, OFlags};
use serde::{Deserialize, Serialize};

use crate::control::{OWN_PROGRAM, SpawnSpec};
use crate::{Scratch, grant};

pub(crate) const LIFETIME: Duration = Duration::from_secs(5 * 60);
const VERSION: u32 = 1;
const MAX_BYTES: usize = 1 << 20;
const FILE_NAME: &str = "handoff.json";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Record {
    version: u32,
    /// Names the launcher's socket.
    pub(crate) nonce: String,
    /// The launcher's process id.
    parent: u32,
    /// The expiry time, in seconds since the Unix epoch.
    expires: u64,
    /// Its environment is left empty, since that may hold secrets.
    pub(crate) order: SpawnSpec,
}

/// Dropping this removes the file, if no wrapper has, and its folder. It never touches a process.
pub(crate) struct Handoff(Scratch);

/// Returns the folder that holds a subfolder for each handoff.
pub(crate) fn root(node_home: &Path) -> PathBuf {
    node_home.join("handoffs")
}

impl Handoff {
    pub(crate) fn write(node_home: &Path, launch_id: &str, record: &Record) -> io::Result<Self> {
        let bytes = serde_json::to_vec(record)?;
        require(bytes.len() <= MAX_BYTES, "is too large")?;
        let handoff = Self(Scratch::new(&root(node_home), launch_id)?);
        let mut file =
            File::options().write(true).create_new(true).mode(0o600).open(handoff.path())?;
        file.write_all(&bytes)?;
        Ok(handoff)
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.0.path().join(FILE_NAME)
    }
}

impl Record {
    pub(crate) fn new(nonce: &str, order: SpawnSpec) -> io::Result<Self> {
        Ok(Self {
            version: VERSION,
            nonce: nonce.into(),
            parent: std::process::id(),
            expires: now()? + LIFETIME.as_secs(),
            order,
        })
    }

    pub(crate) fn program(&self) -> &Path {
        self.order.program.as_deref().unwrap_or(OWN_PROGRAM.as_ref())
    }

    /// Succeeds at most once for a file. One whose content is refused is used up too.
    pub(crate) fn consume(path: &Path, node_home: &Path) -> io::Result<Self> {
        let record: Self = serde_json::from_slice(&take(path, node_home)?)?;
        require(record.version == VERSION, "is of another version")?;
        require(record.parent == std::os::unix::process::parent_id(), "is from another parent")?;
        require(now()? < record.expires, "has expired")?;
        require(record.order.rules.is_some(), "has no policy")?;
        Ok(record)
    }
}

/// Removes the file, and returns its content. Of those who race, only one can unlink it.
fn take(path: &Path, node_home: &Path) -> io::Result<Vec<u8>> {
    let folder = path.parent().unwrap_or(path);
    let is_inside = path.ends_with(FILE_NAME)
        && folder.file_name().is_some()
        && folder.parent() == Some(&root(node_home));
    require(is_inside, "is outside the handoff folder")?;
    let folder = File::from(grant::open(folder)?);
    require(is_private(&folder, libc::S_IFDIR | 0o700)?, "is in a folder that is not private")?;

    // Opening a FIFO would otherwise wait.
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::openat(&folder, FILE_NAME, flags, Mode::empty())?);
    require(is_private(&file, libc::S_IFREG | 0o600)?, "is not a private file")?;
    require(file.metadata()?.nlink() <= 1, "has another name")?;
    rustix::fs::unlinkat(&folder, FILE_NAME, AtFlags::empty())?;

    let mut bytes = Vec::new();
    file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    require(bytes.len() <= MAX_BYTES, "is too large")?;
    Ok(bytes)
}

/// A folder inherits the set-group-id bit, which gives nobody access.
fn is_private(file: &File, mode: u32) -> io::Result<bool> {
    let found = file.metadata()?;
    Ok(found.mode() & !libc::S_ISGID == mode && found.uid() == rustix::process::geteuid().as_raw())
}

fn require(holds: bool, otherwise: &str) -> io::Result<()> {
    if holds { Ok(()) } else { Err(io::Error::other(format!("the handoff {otherwise}"))) }
}

fn now() -> io::Result<u64> {
    Ok(SystemTime::UNIX_EPOCH.elapsed().map_err(io::Error::other)?.as_secs())
}
