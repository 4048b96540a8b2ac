//! The mount namespace of an `mxc` sandbox, seen from the outer shim, which adds what MXC cannot.
//!
//! The outer shim's user made the sandbox's user namespace, and so may mount in it. Only a process
//! with one thread can join it, so each piece of work is done by a child of its own.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;

use outrigger_trust::Access;
use rustix::fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags, StatxAttributes, StatxFlags};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags,
};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use crate::backend::interior::Root;
use crate::backend::interior::{Mount, MxcLayout, Source};
use crate::system::{is_root, os_result};
use crate::{control, grant};

/// These are the host's own, and root could change their modes there. A device can still be
/// written on a read-only mount.
const SHARED: [&str; 7] =
    ["/dev/full", "/dev/null", "/dev/random", "/dev/tty", "/dev/urandom", "/dev/zero", "/proc"];
const INERT: u64 = libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV;
const SUCCESS: &str = "done";

pub(crate) struct Namespace {
    mounts: OwnedFd,
    root: Arc<OwnedFd>,
}

impl Namespace {
    /// Runs in the inner shim, and sends the outer shim the namespace that it is in.
    pub(crate) fn offer(outer: &UnixStream) -> io::Result<()> {
        control::send_descriptors(
            outer,
            &[File::open("/proc/self/ns/mnt")?.into(), grant::open("/".as_ref())?],
        )
    }

    pub(crate) fn receive(shim: &UnixStream) -> io::Result<Self> {
        let [mounts, root] = control::receive_descriptors(shim)?;
        Ok(Self { mounts, root: root.into() })
    }

    pub(crate) fn root(&self) -> Arc<OwnedFd> {
        self.root.clone()
    }

    /// Whether the sandbox sees the host's own file at this path.
    pub(crate) fn shows(&self, path: &Path) -> bool {
        let how = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        let inside = rustix::fs::openat2(
            &*self.root,
            path,
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
            how,
        );
        let both = inside.and_then(rustix::fs::fstat).ok().zip(rustix::fs::stat(path).ok());
        both.is_some_and(|(inside, host)| {
            (inside.st_dev, inside.st_ino) == (host.st_dev, host.st_ino)
        })
    }

    pub(crate) fn hide(&self, path: &Path) -> io::Result<()> {
        self.in_user_namespace(|| {
            self.enter()?;
            cover(path)?;
            seal(path)
        })
    }

    /// Completes the file system, before the program starts.
    pub(crate) fn finish_mounts(&mut self, interior: &MxcLayout, cwd: &Path) -> io::Result<()> {
        // In the user namespace, any user can seem to be root.
        let is_root = is_root();
        let (ours, childs) = UnixStream::pair()?;
        self.in_user_namespace(|| {
            // SAFETY: this process has one thread, and its descriptors stay as they are.
            unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }?;
            let late = interior.mounts.iter().filter(|mount| mount.is_late);
            let trees = late.map(|mount| Ok((mount, mount.source.as_ref().map(copy).transpose()?)));
            let trees: Vec<_> = trees.collect::<io::Result<_>>()?;
            let root = interior.root.as_ref().map(overlay).transpose()?;
            self.enter()?;
            if let Some(root) = root {
                replace_root(&root)?;
                control::send_descriptors(&childs, &[grant::open("/".as_ref())?])?;
            }
            for (Mount { path, .. }, tree) in trees {
                make_mount_point(path, tree.as_ref().map_or(Ok(true), is_folder)?)?;
                tree.map_or_else(|| cover(path), |tree| attach(&tree, path))?;
            }
            for (link, target) in interior.links.iter().filter(|_| interior.root.is_none()) {
                if link.symlink_metadata().is_err() {
                    if let Some(parent) = link.parent() {
                        fs::create_dir_all(parent)?;
                    }
                    symlink(target, link)?;
                }
            }
            // A working directory need not be granted.
            fs::create_dir_all(cwd)?;
            // A write to one of these would seem to succeed, and be lost.
            let empty = interior
                .mounts
                .iter()
                .filter(|mount| mount.source.is_none())
                .map(|mount| &*mount.path);
            let shared = SHARED.iter().filter(|_| is_root).map(Path::new);
            empty.chain(shared).chain([Path::new("/")]).try_for_each(seal)
        })?;
        if interior.root.is_some() {
            let [root] = control::receive_descriptors(&ours)?;
            self.root = root.into();
        }
        Ok(())
    }

    fn enter(&self) -> io::Result<()> {
        Ok(move_into_link_name_space(self.mounts.as_fd(), Some(LinkNameSpaceType::Mount))?)
    }

    /// Runs `work` in a child that has joined the user namespace. The reaper collects it.
    fn in_user_namespace(&self, work: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let join = || {
            // SAFETY: the call takes no pointer.
            let users =
                os_result(unsafe { libc::ioctl(self.mounts.as_raw_fd(), libc::NS_GET_USERNS) })?;
            // SAFETY: the descriptor is new, and nothing else has it.
            let users = unsafe { OwnedFd::from_raw_fd(users) };
            io::Result::Ok(move_into_link_name_space(users.as_fd(), Some(LinkNameSpaceType::User))?)
        };
        let (mut outcome, mut report) = io::pipe()?;
        // SAFETY: the child takes no lock but the allocator's, which the C library resets.
        match unsafe { libc::fork() } {
            -1 => return Err(io::Error::last_os_error()),
            0 => {
                let message = join()
                    .and_then(|()| work())
                    .map_or_else(|error| error.to_string(), |()| SUCCESS.into());
                let status = report.write_all(message.as_bytes()).is_err().into();
                // SAFETY: it ends this process at once, and runs none of the parent's clean-up.
                unsafe { libc::_exit(status) }
            }
            _ => drop(report),
        }
        let mut message = String::new();
        outcome.read_to_string(&mut message)?;
        if message == SUCCESS {
            Ok(())
        } else {
            Err(io::Error::other(format!("mounting: {message}")))
        }
    }
}

/// Runs in the inner shim, and checks that a mount is the planned one. Bubblewrap follows links,
/// and another sandbox may have swapped one in since the plan was made.
pub(crate) fn check(Mount { path, source, .. }: &Mount) -> io::Result<()> {
    let file = grant::open(path)?;
    let found = rustix::fs::fstat(&file)?;
    let details = rustix::fs::statx(&file, "", AtFlags::EMPTY_PATH, StatxFlags::empty())?;
    let is_same =
        source.as_ref().is_none_or(|source| source.identity == (found.st_dev, found.st_ino));
    if is_same && details.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) {
        return Ok(());
    }
    Err(io::Error::other(format!("{} changed during the launch", path.display())))
}

fn is_folder(file: &OwnedFd) -> io::Result<bool> {
    Ok(rustix::fs::FileType::from_raw_mode(rustix::fs::fstat(file)?.st_mode).is_dir())
}

/// Clones the source and all below it as a mount which is not attached anywhere yet.
fn copy(source: &Source) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_RECURSIVE;
    let tree = rustix::mount::open_tree(grant::open(&source.path)?, "", flags)?;
    let read_only = if source.access == Access::ReadOnly { libc::MOUNT_ATTR_RDONLY } else { 0 };
    set_attributes(&tree, INERT | read_only, libc::AT_RECURSIVE).map(|()| tree)
}

/// Makes a mount of both layers of a root folder, which is not attached anywhere yet.
fn overlay(Root { skeleton, image }: &Root) -> io::Result<OwnedFd> {
    // A path could have a character that separates options.
    let layers = [grant::open(skeleton)?, grant::open(image)?];
    let names = layers.each_ref().map(|layer| format!("/proc/self/fd/{}", layer.as_raw_fd()));
    let overlay = rustix::mount::fsopen("overlay", FsOpenFlags::FSOPEN_CLOEXEC)?;
    rustix::mount::fsconfig_set_string(&overlay, "lowerdir", names.join(":"))?;
    rustix::mount::fsconfig_create(&overlay)?;
    let root =
        rustix::mount::fsmount(overlay, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?;
    set_attributes(&root, INERT, 0).map(|()| root)
}

/// Gives every process of the namespace this root folder. Only `/dev` and `/proc` stay of the old one.
fn replace_root(root: &OwnedFd) -> io::Result<()> {
    let staging = Path::new("/new-root");
    fs::create_dir(staging)?;
    attach(root, staging)?;
    for kept in ["dev", "proc"] {
        rustix::mount::mount_bind_recursive(Path::new("/").join(kept), staging.join(kept))?;
    }
    rustix::process::chdir(staging)?;
    rustix::process::pivot_root(".", ".")?;
    rustix::mount::unmount(".", UnmountFlags::DETACH)?;
    Ok(rustix::process::chdir("/")?)
}

fn set_attributes(mount: &OwnedFd, attr_set: u64, flags: i32) -> io::Result<()> {
    let attributes = libc::mount_attr { attr_set, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let mount = mount.as_raw_fd();
    let flags = flags | libc::AT_EMPTY_PATH;
    let size = size_of_val(&attributes);
    // SAFETY: the kernel reads the empty path, and `size` bytes of the attributes.
    let result = unsafe {
        libc::syscall(libc::SYS_mount_setattr, mount, c"".as_ptr(), flags, &attributes, size)
    };
    os_result(result).map(drop)
}

fn make_mount_point(path: &Path, is_folder: bool) -> io::Result<()> {
    if path.symlink_metadata().is_ok() {
        return Ok(());
    }
    fs::create_dir_all(if is_folder { path } else { path.parent().unwrap_or(path) })?;
    if !is_folder {
        File::options().append(true).create(true).custom_flags(libc::O_NOFOLLOW).open(path)?;
    }
    Ok(())
}

fn attach(tree: &OwnedFd, path: &Path) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(rustix::mount::move_mount(tree, "", grant::open(path)?, "", flags)?)
}

/// Puts an empty folder over a folder, and a device that cannot be opened over a file.
fn cover(path: &Path) -> io::Result<()> {
    let cover = if is_folder(&grant::open(path)?)? {
        let tmpfs = rustix::mount::fsopen("tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
        rustix::mount::fsconfig_set_string(&tmpfs, "mode", "755")?;
        rustix::mount::fsconfig_create(&tmpfs)?;
        rustix::mount::fsmount(tmpfs, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?
    } else {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        rustix::mount::open_tree(CWD, "/dev/null", flags)?
    };
    set_attributes(&cover, INERT, 0)?;
    attach(&cover, path)
}

/// Makes one mount read-only, and not those below it.
fn seal(path: &Path) -> io::Result<()> {
    set_attributes(&grant::open(path)?, libc::MOUNT_ATTR_RDONLY, 0)
        .map_err(|error| io::Error::other(format!("sealing {}: {error}", path.display())))
}
