//! A small disk that can be filled, and that can lose what was not synced.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use rustix::fs::{FallocateFlags, fallocate};
use rustix::mount::{UnmountFlags, unmount};
use tempfile::{NamedTempFile, TempDir};

use crate::support::Running;

const BYTES: u64 = 512 << 20;
/// `EXT4_IOC_SHUTDOWN`, with the flag that writes neither the journal nor any data.
const SHUT_DOWN: &str = "import fcntl, os, struct, sys
fcntl.ioctl(os.open(sys.argv[1], os.O_RDONLY), 0x8004587D, struct.pack('I', 2))";

pub(super) struct Disk {
    folder: TempDir,
    image: NamedTempFile,
}

fn run(words: &[&str], paths: &[&Path]) {
    let mut command = Command::new(words[0]);
    Running::start(command.env("PATH", "/usr/sbin:/usr/bin").args(&words[1..]).args(paths))
        .wait()
        .ok();
}

impl Disk {
    pub(super) fn new() -> Self {
        let disk = Self { folder: TempDir::new().unwrap(), image: NamedTempFile::new().unwrap() };
        disk.image.as_file().set_len(BYTES).unwrap();
        run(&["mkfs.ext4", "-q", "-m0"], &[disk.image.path()]);
        run(&["mount", "-o", "loop"], &[disk.image.path(), disk.path()]);
        disk
    }

    pub(super) fn path(&self) -> &Path {
        self.folder.path()
    }

    pub(super) fn fill(&self) {
        let ballast = File::create(self.path().join("ballast")).unwrap();
        // Ext4 keeps the blocks that it has found before it runs out.
        let filled = fallocate(&ballast, FallocateFlags::empty(), 0, BYTES);
        assert_eq!(filled, Err(rustix::io::Errno::NOSPC));
    }

    pub(super) fn free(&self) {
        fs::remove_file(self.path().join("ballast")).unwrap();
    }

    pub(super) fn cut_power(&self) {
        run(&["python3", "-c", SHUT_DOWN], &[self.path()]);
    }

    /// It mounts a copy, since a dying sandbox may still hold the old file system.
    pub(super) fn restore_power(&mut self) {
        let copy = NamedTempFile::new().unwrap();
        run(&["cp", "--sparse=always"], &[self.image.path(), copy.path()]);
        unmount(self.path(), UnmountFlags::DETACH).unwrap();
        run(&["mount", "-o", "loop"], &[copy.path(), self.path()]);
        self.image = copy;
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let unmounted = unmount(self.path(), UnmountFlags::DETACH);
        assert!(unmounted.is_ok() || std::thread::panicking(), "{unmounted:?}");
    }
}

/// The first thing that a run does, so that it cannot pass on a disk which loses nothing.
pub(super) fn check_that_unsynced_writes_are_lost() {
    let mut disk = Disk::new();
    let [synced, unsynced] = ["synced", "unsynced"].map(|name| disk.path().join(name));
    fs::write(&synced, "kept").unwrap();
    run(&["sync"], &[&synced, disk.path()]);
    fs::write(&unsynced, "lost").unwrap();
    disk.cut_power();
    disk.restore_power();
    let left = [synced, unsynced].map(|path| fs::read_to_string(path).unwrap_or_default());
    assert_eq!(left, ["kept", ""]);
}
