//! Writes changes into a folder.
//!
//! Every new file is first written aside and synced, and then renamed into place. So a full disk
//! changes nothing, and after a kill each file has either its old or its new content.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};

use crate::folder::{Folder, is_absent};
use crate::object::{
    self, Blob, Change, EXECUTABLE, FILE, LINK, ancestors, is_within, join, split,
};
use crate::private::PrivatePaths;
use crate::scan::{STAGING, Scope, is_dot_git};
use crate::store::Store;
use crate::threads::side_by_side;
use crate::{Failure, Result};

/// With more files than this, the whole file system is synced once instead of each file.
const SYNCED_SINGLY: usize = 32;
const PATH_BYTES: usize = 4095;
const READ_BYTES: usize = 256 << 10;

/// A folder to write to. No other checkout may be writing to it.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub(crate) store: &'a Store,
    pub(crate) scope: &'a Scope,
    /// How many bytes may be written.
    pub(crate) room: u64,
}

/// What stands between a change and the folder.
#[derive(PartialEq)]
enum Way {
    Free,
    /// Only what the same checkout removes.
    AfterRemovals,
    /// Something that the snapshot of the folder does not have, or a folder that cannot be written.
    Blocked,
}

pub(crate) fn is_plain_path(path: &[u8]) -> bool {
    path.len() <= PATH_BYTES
        && path.split(|byte| *byte == b'/').all(|name| !matches!(name, b"" | b"." | b".."))
}

/// Refuses changes that no snapshot of a project can have.
pub(crate) fn check_paths(changes: &[Change]) -> Result<()> {
    let is_reserved = |name: &[u8]| is_dot_git(name) || name == STAGING.as_bytes();
    if changes.iter().any(|change| change.path.split(|byte| *byte == b'/').any(is_reserved)) {
        return Err(Failure::malformed("a path below `.git`"));
    }
    check_shape(changes)
}

fn check_shape(changes: &[Change]) -> Result<()> {
    let mut written = HashSet::new();
    for Change { path, new, .. } in changes {
        if !is_plain_path(path) {
            return Err(Failure::malformed("a path that leads out of the project"));
        }
        if new.is_some_and(|blob| {
            ![FILE, EXECUTABLE, LINK].contains(&blob.mode) || !written.insert(&path[..])
        }) {
            return Err(Failure::malformed(
                "a path twice, or one that is neither a file nor a link",
            ));
        }
    }
    if written.iter().any(|path| ancestors(path).skip(1).any(|above| written.contains(above))) {
        return Err(Failure::malformed("a path below a file or a link"));
    }
    Ok(())
}

/// Returns the paths at which something is in the way. If there are any, nothing has changed.
/// `private` is of the side that the changes come from. A file that is replaced keeps its own mode.
pub(crate) fn checkout(
    target: Target,
    changes: &[Change],
    private: &PrivatePaths,
) -> Result<Vec<Vec<u8>>> {
    check_paths(changes)?;
    if changes.is_empty() {
        return Ok(Vec::new());
    }
    let top = Folder::open(&target.scope.top)?;
    let holder =
        top.folder(if target.scope.is_subfolder_only { target.scope.subfolder() } else { b"" })?;
    let staging = new_staging(&holder)?;
    let outcome = stage(target, changes, private, &top, &staging)
        .and_then(|()| swap(target.scope, changes, private, &top, &staging));
    let cleared = holder.remove_all(STAGING);
    outcome.and_then(|obstacles| Ok(cleared.map(|()| obstacles)?))
}

/// It is private, since a file has its content there before it has its mode.
fn new_staging(holder: &Folder) -> io::Result<Folder> {
    holder.remove_all(STAGING)?;
    fs::mkdirat(holder, STAGING, Mode::RWXU)?;
    holder.folder(STAGING.as_bytes())
}

/// Writes files into an empty folder that nobody else has yet. They are not synced.
pub(crate) fn fill(target: Target, files: &[Change], private: &PrivatePaths) -> Result<()> {
    check_shape(files)?;
    let top = Folder::open(&target.scope.top)?;
    let room = AtomicU64::new(target.room);
    let write = |files: &[Change]| {
        let mut last: Option<(&[u8], Folder)> = None;
        read_blobs((target.store, &room), files, |_, change, blob, content| {
            let (parent, name) = split(&change.path);
            let folder = match last.take().filter(|(path, _)| *path == parent) {
                Some((_, folder)) => folder,
                None => top.make_folders(parent, private)?,
            };
            let mask = private.mask(&change.path);
            create(&last.insert((parent, folder)).1, name, blob, mask, content).map(drop)
        })
    };
    let (first, second) = files.split_at(files.len() / 2);
    side_by_side(|| write(first), || write(second)).map(drop)
}

/// Calls `write` with the number, the change, the blob and the content of each file to be written.
/// Each takes its size from `room`.
fn read_blobs<'a>(
    (store, room): (&Store, &AtomicU64),
    changes: &'a [Change],
    mut write: impl FnMut(usize, &'a Change, Blob, &mut dyn BufRead) -> io::Result<()>,
) -> Result<()> {
    let written = || {
        changes
            .iter()
            .enumerate()
            .filter_map(|(number, change)| Some((number, change, change.new.as_ref()?)))
    };
    let ids = object::lines(written().map(|(.., blob)| &blob.id));
    let args = ["cat-file", "--buffer", "--batch=%(objecttype) %(objectsize)"];
    let mut process = store.git.start(&args, Some(&ids))?;
    let mut output = BufReader::with_capacity(READ_BYTES, process.stdout()?);
    for (number, change, blob) in written() {
        let mut head = String::new();
        output.read_line(&mut head)?;
        let size = head.strip_prefix("blob ").and_then(|size| size.trim_end().parse().ok());
        let size = size.ok_or_else(|| Failure::malformed("a file with no content"))?;
        let take = |left: u64| left.checked_sub(size);
        room.fetch_update(Relaxed, Relaxed, take).map_err(|_| Failure::over_quota())?;
        let mut content = (&mut output).take(size);
        write(number, change, *blob, &mut content)?;
        output.read_exact(&mut [0])?;
    }
    process.finish()
}

/// Returns the file, unless it is a link.
fn create(
    folder: &Folder,
    name: &[u8],
    blob: Blob,
    mask: Mode,
    content: &mut dyn BufRead,
) -> io::Result<Option<File>> {
    if blob.mode == LINK {
        let mut target = Vec::new();
        content.take(PATH_BYTES as u64 + 1).read_to_end(&mut target)?;
        fs::symlinkat(target, folder, name)?;
        return Ok(None);
    }
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mode = Mode::from_raw_mode(if blob.mode == EXECUTABLE { 0o777 } else { 0o666 });
    let mut file = File::from(fs::openat(folder, name, flags, mode & mask)?);
    while let chunk @ [_, ..] = content.fill_buf()? {
        let length = chunk.len();
        io::Write::write_all(&mut file, chunk)?;
        content.consume(length);
    }
    Ok(Some(file))
}

fn stage(
    target: Target,
    changes: &[Change],
    private: &PrivatePaths,
    top: &Folder,
    staging: &Folder,
) -> Result<()> {
    let is_few = changes.len() <= SYNCED_SINGLY;
    read_blobs((target.store, &target.room.into()), changes, |number, change, blob, content| {
        let mask = private.mask(&change.path);
        let Some(file) = create(staging, number.to_string().as_bytes(), blob, mask, content)?
        else {
            return Ok(());
        };
        if let Some(old) =
            top.stat(&change.path).ok().filter(|old| FileType::from_raw_mode(old.st_mode).is_file())
        {
            let mode = match blob.mode {
                _ if change.old.is_some_and(|old| old.mode == blob.mode) => old.st_mode & 0o777,
                EXECUTABLE => old.st_mode & 0o666 | (old.st_mode & 0o444) >> 2,
                _ => old.st_mode & 0o666,
            };
            fs::fchmod(&file, Mode::from_raw_mode(mode))?;
        }
        if is_few { file.sync_all() } else { Ok(()) }
    })?;
    Ok(if is_few { Ok(()) } else { fs::syncfs(staging) }?)
}

/// Checks that the folder is as its snapshot had it, and moves the staged files into place.
fn swap(
    scope: &Scope,
    changes: &[Change],
    private: &PrivatePaths,
    top: &Folder,
    staging: &Folder,
) -> Result<Vec<Vec<u8>>> {
    let removals =
        || changes.iter().filter(|change| change.new.is_none()).map(|change| &change.path[..]);
    let removed = removals().collect();
    let hidden = scope.hidden_paths();
    let is_covered = |path: &[u8]| {
        (!scope.is_subfolder_only || is_within(path, scope.subfolder()))
            && !ancestors(path).any(|above| hidden.contains(above))
    };
    let way = |change: &Change| {
        let may_change = is_covered(&change.path) && is_in_writable_folder(top, &change.path);
        if may_change { way(top, change, &removed) } else { Way::Blocked }
    };
    let ways = Vec::from_iter(changes.iter().map(way));
    let blocked = changes.iter().zip(&ways).filter(|(_, way)| **way == Way::Blocked);
    let obstacles = Vec::from_iter(blocked.map(|(change, _)| change.path.clone()));
    if !obstacles.is_empty() {
        return Ok(obstacles);
    }

    let put = |wanted: Way| -> io::Result<()> {
        for (number, change) in changes.iter().enumerate() {
            if change.new.is_some() && ways[number] == wanted {
                let (parent, name) = split(&change.path);
                let parent = top.make_folders(parent, private)?;
                if wanted == Way::AfterRemovals {
                    remove_empty(&parent, name)?;
                }
                fs::renameat(staging, number.to_string(), &parent, name)?;
            }
        }
        Ok(())
    };
    // A file that is moved gets its new name before it loses the old one.
    put(Way::Free)?;
    for path in removals() {
        remove(top, path, scope.subfolder())?;
    }
    put(Way::AfterRemovals)?;
    sync_folders(top, changes)?;
    Ok(Vec::new())
}

/// The other side is about to be told that the changes are made. If a power cut then took them back,
/// that would later be sent to it as an edit.
fn sync_folders(top: &Folder, changes: &[Change]) -> io::Result<()> {
    if changes.len() > SYNCED_SINGLY {
        return Ok(fs::syncfs(top)?);
    }
    let above = changes.iter().flat_map(|change| ancestors(&change.path).skip(1));
    for path in HashSet::<&[u8]>::from_iter(above.chain([&b""[..]])) {
        match top.folder(path) {
            Err(error) if is_absent(&error) => {}
            folder => fs::fsync(folder?)?,
        }
    }
    Ok(())
}

/// Judges by the nearest folder that exists.
fn is_in_writable_folder(top: &Folder, path: &[u8]) -> bool {
    let mut above = ancestors(path).skip(1).chain([&b""[..]]);
    let nearest = above.find_map(|folder| top.folder(folder).ok());
    nearest.is_some_and(|folder| {
        fs::accessat(folder, ".", fs::Access::WRITE_OK, AtFlags::empty()).is_ok()
    })
}

fn way(top: &Folder, change: &Change, removed: &HashSet<&[u8]>) -> Way {
    let path = &change.path[..];
    let is_free = |is_so: bool| if is_so { Way::Free } else { Way::Blocked };
    match top.stat(path) {
        Ok(stat) if FileType::from_raw_mode(stat.st_mode).is_dir() => {
            if change.old.is_none() && will_be_empty(top, path, removed) {
                Way::AfterRemovals
            } else {
                Way::Blocked
            }
        }
        Ok(_) => is_free(
            top.blob(path).is_ok_and(|found| [change.old, change.new].contains(&Some(found))),
        ),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Way::Free,
        Err(error)
            if is_absent(&error)
                && ancestors(path).skip(1).any(|above| removed.contains(above)) =>
        {
            Way::AfterRemovals
        }
        Err(_) => Way::Blocked,
    }
}

fn will_be_empty(top: &Folder, folder: &[u8], removed: &HashSet<&[u8]>) -> bool {
    let goes = |(name, is_folder): (Vec<u8>, bool)| {
        let path = join(folder, &name);
        if is_folder { will_be_empty(top, &path, removed) } else { removed.contains(&path[..]) }
    };
    top.folder(folder)
        .and_then(|folder| folder.entries())
        .is_ok_and(|entries| entries.into_iter().all(goes))
}

/// Removes a folder that has only empty folders in it, if there is one of that name.
fn remove_empty(parent: &Folder, name: &[u8]) -> io::Result<()> {
    let Ok(folder) = parent.folder(name) else { return Ok(()) };
    folder.entries()?.iter().try_for_each(|(name, _)| remove_empty(&folder, name))?;
    Ok(fs::unlinkat(parent, name, AtFlags::REMOVEDIR)?)
}

/// Removes a file, and the folders that this leaves empty, except the working directory.
fn remove(top: &Folder, path: &[u8], subfolder: &[u8]) -> io::Result<()> {
    let unlink = |path, flags| {
        let (parent, name) = split(path);
        io::Result::Ok(fs::unlinkat(top.folder(parent)?, name, flags)?)
    };
    match unlink(path, AtFlags::empty()) {
        Err(error) if !is_absent(&error) => return Err(error),
        _ => {}
    }
    let mut above = ancestors(path).skip(1).take_while(|folder| !is_within(subfolder, folder));
    // The first that is not empty ends it.
    drop(above.try_for_each(|folder| unlink(folder, AtFlags::REMOVEDIR)));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_other_user_can_read_a_file_that_is_being_staged() {
        let project = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(project.path().join(STAGING).join("left")).unwrap();
        let staging = new_staging(&Folder::open(project.path()).unwrap()).unwrap();
        assert_eq!(fs::fstat(&staging).unwrap().st_mode & 0o777, 0o700);
        assert!(staging.entries().unwrap().is_empty());
    }
}
