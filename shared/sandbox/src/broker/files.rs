//! Checks changes to files, and makes them on a process's behalf.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{
    AtFlags, CWD, FileType, Mode, OFlags, RenameFlags, Statx, StatxAttributes, StatxFlags,
};
use rustix::io::Errno;

use super::calls::{FileCall, PathArg, WRITE_FLAGS};
use super::listener::Reply;
use super::task::{LastComponent, Location, Task, proc_path};
use super::{Broker, errno};
use crate::protection::{Change, Verdict, replace};

type Outcome = Result<Reply, Errno>;

/// Returns `None` if nothing is there.
fn inspect(entry: &Location) -> Result<Option<Statx>, Errno> {
    // With a slash at its end, a link would be followed.
    let name = Path::new(entry.name.as_deref().unwrap_or_default()).components().as_path();
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH;
    match rustix::fs::statx(&entry.folder, name, flags, StatxFlags::TYPE | StatxFlags::MNT_ID) {
        Err(Errno::NOENT) => Ok(None),
        other => other.map(Some),
    }
}

fn kind(found: &Statx) -> FileType {
    FileType::from_raw_mode(found.stx_mode.into())
}

/// The kernel would not refuse this, since the broker is outside the sandbox's mount namespace.
fn refuse_mount_point(found: Option<&Statx>) -> Result<(), Errno> {
    let is_mount =
        found.is_some_and(|stat| stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT));
    if is_mount { Err(Errno::BUSY) } else { Ok(()) }
}

fn last_component(is_followed: bool) -> LastComponent {
    if is_followed { LastComponent::Followed } else { LastComponent::NotFollowed }
}

impl Broker {
    pub(super) fn file_call(&mut self, task: &Task<'_>, call: FileCall) -> Outcome {
        self.denials.refresh(&self.namespace).map_err(errno)?;
        let (at, last) = match call {
            FileCall::Open { at, flags, .. } => {
                if flags & libc::O_PATH != 0 || WRITE_FLAGS.iter().all(|flag| flags & flag == 0) {
                    return self.open_for_reading(task, at);
                }
                let exclusive = libc::O_CREAT | libc::O_EXCL;
                (
                    at,
                    last_component(flags & libc::O_NOFOLLOW == 0 && flags & exclusive != exclusive),
                )
            }
            FileCall::Truncate { at, .. } => (at, LastComponent::Followed),
            FileCall::Metadata { at, flags, mode } => {
                return self.change_metadata(task, at, flags, mode);
            }
            FileCall::MakeDirectory { at, .. }
            | FileCall::MakeNode { at, .. }
            | FileCall::Symlink { at, .. }
            | FileCall::HardLink { at, .. }
            | FileCall::Rename { at, .. }
            | FileCall::Remove { at, .. } => (at, LastComponent::NameOnly),
        };
        match task.locate(at, last, false) {
            Ok(entry) if self.is_brokered(&entry.path) => self.change(task, &entry, call),
            // Another thread may make the folder before the kernel looks, and Landlock would then refuse.
            Err(error @ (Errno::NOENT | Errno::NOTDIR)) if self.ends_in_brokered(task, at) => {
                Err(error)
            }
            _ => Ok(Reply::Continue),
        }
    }

    /// Whether the nearest ancestor that can be looked up is brokered, for a path that cannot be.
    fn ends_in_brokered(&self, task: &Task<'_>, at: PathArg) -> bool {
        let path = Path::new(".").join(task.path(at.path).unwrap_or_default());
        let find = |folder: &Path| {
            task.find(at.directory, Some(folder.into()), LastComponent::Followed).ok()
        };
        path.ancestors().skip(1).find_map(find).is_some_and(|found| self.is_brokered(&found.path))
    }

    fn is_brokered(&self, path: &Path) -> bool {
        self.config.brokered.iter().any(|(root, _)| path.starts_with(root))
            && !self.config.direct.iter().any(|folder| path.starts_with(folder))
    }

    /// A denied path is hidden a moment after it appears, and this covers that moment.
    fn open_for_reading(&mut self, task: &Task<'_>, at: PathArg) -> Outcome {
        let suspect = task.path(at.path).ok().filter(|path| self.denials.may_name(path));
        let found = suspect
            .and_then(|path| task.find(at.directory, Some(path), LastComponent::Followed).ok());
        match found {
            Some(entry) if self.denials.is_uncovered(&entry.path) => {
                Err(if inspect(&entry)?.is_some() { Errno::ACCESS } else { Errno::NOENT })
            }
            _ => Ok(Reply::Continue),
        }
    }

    /// Landlock does not govern metadata, so a change is checked here and then left to the kernel.
    fn change_metadata(
        &mut self,
        task: &Task<'_>,
        at: PathArg,
        flags: i32,
        mode: Option<u32>,
    ) -> Outcome {
        let is_writable =
            |file| rustix::fs::fcntl_getfl(file).is_ok_and(|mode| mode.intersects(OFlags::RWMODE));
        if at.path == 0 && task.descriptor(at.directory).is_ok_and(is_writable) {
            return Ok(Reply::Continue);
        }
        let may_be_empty = at.path == 0 || flags & libc::AT_EMPTY_PATH != 0;
        match task.locate(at, last_component(flags & libc::AT_SYMLINK_NOFOLLOW == 0), may_be_empty)
        {
            Ok(entry) if self.is_brokered(&entry.path) && inspect(&entry)?.is_some() => {
                self.if_allowed(task, &entry, Change::Metadata { mode }, |_| Ok(Reply::Continue))
            }
            _ => Ok(Reply::Continue),
        }
    }

    /// Makes a change in a brokered folder. Nobody is asked about one that would fail anyway.
    fn change(&mut self, task: &Task<'_>, entry: &Location, call: FileCall) -> Outcome {
        let found = inspect(entry)?;
        let folder = &entry.folder;
        let done = |result: Result<(), Errno>| result.map(|()| Reply::Done);
        let adopt_umask = || task.umask().map(rustix::process::umask);
        match call {
            FileCall::Open { flags, mode, .. } => {
                let flags = OFlags::from_bits_retain(flags.cast_unsigned());
                self.open(task, entry, flags, Mode::from_raw_mode(mode))
            }
            FileCall::Rename { source, flags, .. } => {
                let source = task.locate(source, LastComponent::NameOnly, false)?;
                self.rename(task, &source, entry, RenameFlags::from_bits_retain(flags))
            }
            FileCall::Truncate { .. } | FileCall::Remove { .. } if found.is_none() => {
                Err(Errno::NOENT)
            }
            FileCall::Truncate { length, .. } => {
                self.if_allowed(task, entry, Change::Write, |_| {
                    let file = entry.open(OFlags::WRONLY | OFlags::NONBLOCK, Mode::empty())?;
                    done(rustix::fs::ftruncate(file, length))
                })
            }
            FileCall::Remove { flags, .. } => {
                let is_folder = found.is_some_and(|stat| kind(&stat) == FileType::Directory);
                if is_folder != (flags == libc::AT_REMOVEDIR) {
                    return Err(if is_folder { Errno::ISDIR } else { Errno::NOTDIR });
                }
                refuse_mount_point(found.as_ref().filter(|_| entry.name() != Ok(".".as_ref())))?;
                if is_folder && self.has_entries(&entry.path) {
                    return Err(Errno::NOTEMPTY);
                }
                let flags = AtFlags::from_bits_retain(flags.cast_unsigned());
                self.if_allowed(task, entry, Change::Remove, |_| {
                    done(rustix::fs::unlinkat(folder, entry.name()?, flags))
                })
            }
            _ if found.is_some() => Err(Errno::EXIST),
            FileCall::MakeDirectory { mode, .. } => {
                self.if_allowed(task, entry, Change::MakeDirectory, |_| {
                    adopt_umask()?;
                    done(rustix::fs::mkdirat(folder, entry.name()?, Mode::from_raw_mode(mode)))
                })
            }
            FileCall::MakeNode { mode, .. } => {
                self.if_allowed(task, entry, Change::MakeOther, |_| {
                    let kind = match mode & libc::S_IFMT {
                        0 => FileType::RegularFile,
                        libc::S_IFCHR | libc::S_IFBLK => return Err(Errno::PERM),
                        _ => FileType::from_raw_mode(mode),
                    };
                    adopt_umask()?;
                    done(rustix::fs::mknodat(
                        folder,
                        entry.name()?,
                        kind,
                        Mode::from_raw_mode(mode),
                        0,
                    ))
                })
            }
            FileCall::Symlink { target, .. } => {
                let target = &task.path(target)?;
                self.if_allowed(task, entry, Change::Symlink { target }, |_| {
                    done(rustix::fs::symlinkat(target, folder, entry.name()?))
                })
            }
            FileCall::HardLink { source, flags, .. } => {
                let last = last_component(flags & libc::AT_SYMLINK_FOLLOW != 0);
                let source = task.locate(source, last, flags & libc::AT_EMPTY_PATH != 0)?;
                self.hard_link(task, &source, entry)
            }
            FileCall::Metadata { .. } => Ok(Reply::Continue),
        }
    }

    fn has_entries(&self, folder: &Path) -> bool {
        self.protection.rules().covers(folder)
            && folder.read_dir().is_ok_and(|mut it| it.next().is_some())
    }

    fn open(&mut self, task: &Task<'_>, entry: &Location, flags: OFlags, mode: Mode) -> Outcome {
        let closes_on_exec = flags.contains(OFlags::CLOEXEC);
        let opened = move |file| Reply::Open { file, closes_on_exec };
        let found = inspect(entry)?.as_ref().map(kind);
        if flags.contains(OFlags::CREATE) || flags.contains(OFlags::TMPFILE) {
            rustix::process::umask(task.umask()?);
        }
        match found {
            None if !flags.contains(OFlags::CREATE) => return Err(Errno::NOENT),
            Some(_) if flags.contains(OFlags::CREATE | OFlags::EXCL) => return Err(Errno::EXIST),
            // Opening a folder for writing makes an unnamed file (`O_TMPFILE`), or fails.
            Some(FileType::Directory) => return entry.open(flags, mode).map(opened),
            Some(kind) if !flags.intersects(OFlags::RWMODE | OFlags::TRUNC) => {
                if self.denials.is_uncovered(&entry.path) {
                    return Err(Errno::ACCESS);
                } else if kind != FileType::RegularFile {
                    return Ok(Reply::Continue);
                }
                // A lock file can be removed before the kernel looks, which could not make it anew.
                task.check_still_waiting()?;
                match entry.open_nonblocking(flags.difference(OFlags::CREATE), mode) {
                    Err(Errno::NOENT) => {}
                    other => return other.map(opened),
                }
            }
            _ => {}
        }
        if found == Some(FileType::Fifo) && !flags.contains(OFlags::NONBLOCK) {
            let pipe = entry.open(OFlags::PATH, Mode::empty())?;
            let is_still_pipe =
                FileType::from_raw_mode(rustix::fs::fstat(&pipe)?.st_mode).is_fifo();
            if !is_still_pipe {
                return Err(Errno::AGAIN);
            }
            let flags = flags.difference(OFlags::NOFOLLOW) | OFlags::CLOEXEC;
            return self.sockets.reply_from_thread(&self.listener, task, move || {
                rustix::fs::open(proc_path(&pipe), flags, mode).map(opened)
            });
        }
        self.if_allowed(task, entry, Change::Write, |_| {
            entry.open_nonblocking(flags, mode).map(opened)
        })
    }

    fn hard_link(&mut self, task: &Task<'_>, source: &Location, entry: &Location) -> Outcome {
        let file = source.open(OFlags::PATH, Mode::empty())?;
        self.check_same_mount(source, entry)?;
        let change = match source.name {
            Some(_) => Change::HardLink { source: &source.path },
            None => Change::MakeOther,
        };
        self.if_allowed(task, entry, change, |_| {
            let flags = AtFlags::SYMLINK_FOLLOW;
            rustix::fs::linkat(CWD, proc_path(&file), &entry.folder, entry.name()?, flags)?;
            Ok(Reply::Done)
        })
    }

    fn rename(
        &mut self,
        task: &Task<'_>,
        source: &Location,
        entry: &Location,
        flags: RenameFlags,
    ) -> Outcome {
        self.check_same_mount(source, entry)?;
        let moved = inspect(source)?.ok_or(Errno::NOENT)?;
        let replaced = inspect(entry)?;
        if flags.contains(RenameFlags::NOREPLACE) && replaced.is_some() {
            return Err(Errno::EXIST);
        }
        refuse_mount_point(Some(&moved)).and(refuse_mount_point(replaced.as_ref()))?;
        // Programs fall back on plain renames, which are judged one at a time.
        let is_judged = self.protection.rules().covers(&entry.path);
        if is_judged && !flags.difference(RenameFlags::NOREPLACE).is_empty() {
            return Err(Errno::INVAL);
        }
        self.if_allowed(task, entry, Change::Rename { source: &source.path }, |verdict| {
            match &verdict.content {
                Some(content) => {
                    replace(&entry.path, content).map_err(errno)?;
                    rustix::fs::unlinkat(&source.folder, source.name()?, AtFlags::empty())
                }
                None => {
                    let from = source.name()?;
                    let to = entry.name()?;
                    rustix::fs::renameat_with(&source.folder, from, &entry.folder, to, flags)
                }
            }?;
            Ok(Reply::Done)
        })
    }

    fn check_same_mount(&self, source: &Location, entry: &Location) -> Result<(), Errno> {
        let mount = |location: &Location| {
            rustix::fs::statx(&location.folder, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID)
                .map(|stat| stat.stx_mnt_id)
        };
        let is_same = mount(source)? == mount(entry)? && self.is_brokered(&source.path);
        if is_same { Ok(()) } else { Err(Errno::XDEV) }
    }

    /// Makes the change, refuses it, or has the process wait for a person.
    fn if_allowed(
        &mut self,
        task: &Task<'_>,
        entry: &Location,
        change: Change<'_>,
        make: impl FnOnce(&Verdict) -> Outcome,
    ) -> Outcome {
        let path = &entry.path;
        task.check_still_waiting()?;
        if self.denials.forbids(path, change) {
            self.approvals.notify(
                "The sandbox refused a change to one of the profile's `denied-paths`.".into(),
            );
            return Err(Errno::ACCESS);
        }
        let rules = self.protection.rules();
        if rules.is_empty() || !rules.covers(path) || entry.name.is_none() {
            return make(&Verdict::default());
        }
        self.check_in_place(path)?;
        let verdict = self.protection.check(path, change).map_err(errno)?;
        if let Some(approval_needed) = &verdict.approval_needed {
            // Nobody is asked for what a read-only mount would refuse.
            let mount = rustix::fs::fstatvfs(&entry.folder)?;
            if mount.f_flag.contains(rustix::fs::StatVfsMountFlags::RDONLY) {
                return Err(Errno::ROFS);
            }
            if !self.approvals.check(task, approval_needed, self.protection.rules())? {
                return Ok(Reply::Later);
            }
        }
        let before = self.protection.prepare(path, change).map_err(errno)?;
        let reply = make(&verdict)?;
        if verdict.must_watch {
            self.protection.watch(path).map_err(errno)?;
        }
        // What a person has approved is theirs, and is neither judged again nor ours to remove.
        if verdict.approval_needed.is_none() {
            self.protection.record(path, change, before).map_err(errno)?;
        }
        Ok(reply)
    }

    /// A change is judged by the host's paths, which say nothing of a project that has been moved.
    fn check_in_place(&self, path: &Path) -> Result<(), Errno> {
        let mut roots = self.config.brokered.iter().filter(|(root, _)| path.starts_with(root));
        let is_there = |root: &Path, identity| {
            root.metadata().is_ok_and(|found| (found.dev(), found.ino()) == identity)
        };
        let is_in_place =
            roots.all(|(root, identity)| identity.is_none_or(|identity| is_there(root, identity)));
        if is_in_place { Ok(()) } else { Err(Errno::STALE) }
    }
}
