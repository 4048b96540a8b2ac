//! Watching for handoffs, which exist only for an instant.

use std::fs::DirBuilder;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::Machine;

pub(crate) struct Handoffs(OwnedFd);

impl Handoffs {
    pub(crate) fn watch(machine: &Machine) -> Self {
        let folder = machine.path("home/handoffs");
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).unwrap();
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).unwrap();
        inotify::add_watch(&events, folder, WatchFlags::CREATE).unwrap();
        Self(events)
    }

    /// The names of those that were made since the last call.
    pub(crate) fn made(&self) -> Vec<String> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.0, &mut buffer);
        let mut names = Vec::new();
        loop {
            match events.next() {
                Ok(event) => names.push(event.file_name().unwrap().to_str().unwrap().into()),
                Err(rustix::io::Errno::AGAIN) => return names,
                Err(error) => panic!("{error}"),
            }
        }
    }
}
