//! An open folder. No path below it is resolved through a link, whatever changes meanwhile.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Cursor, ErrorKind, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, AtFlags, CWD, Dir, FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::Errno;

use crate::object::{Blob, EXECUTABLE, FILE, LINK, ObjectId, split};
use crate::private::PrivatePaths;

const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);
const BENEATH: ResolveFlags = ResolveFlags::BENEATH.union(ResolveFlags::NO_SYMLINKS);
const TEXT_BYTES: u64 = 1 << 20;

pub(crate) struct Folder(OwnedFd);

/// A file or a link, as `stat` describes it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Status {
    /// Git's mode.
    pub(crate) mode: u32,
    pub(crate) size: u64,
    /// It differs after any later change.
    pub(crate) stamp: u64,
    /// When it last changed, in nanoseconds since 1970.
    pub(crate) changed: i128,
}

impl Status {
    /// Returns `None` for what git cannot keep, such as a pipe.
    pub(crate) fn of(stat: &Stat) -> Option<Self> {
        let mode = match FileType::from_raw_mode(stat.st_mode) {
            FileType::Symlink => LINK,
            FileType::RegularFile if stat.st_mode & 0o100 != 0 => EXECUTABLE,
            FileType::RegularFile => FILE,
            _ => return None,
        };
        let changed = i128::from(stat.st_ctime) * 1_000_000_000 + i128::from(stat.st_ctime_nsec);
        let mut stamp = DefaultHasher::new();
        (stat.st_ino, stat.st_size, stat.st_mtime, stat.st_mtime_nsec, changed).hash(&mut stamp);
        Some(Self { mode, size: stat.st_size.cast_unsigned(), stamp: stamp.finish(), changed })
    }
}

/// Whether the error says that there is nothing at a path, since a folder above it is none either.
pub(crate) fn is_absent(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP))
}

impl Folder {
    /// The path must have no link in it.
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(fs::openat2(CWD, path, FOLDER, Mode::empty(), ResolveFlags::NO_SYMLINKS)?))
    }

    /// The empty path is this folder itself.
    pub(crate) fn folder(&self, path: &[u8]) -> io::Result<Self> {
        let path = if path.is_empty() { b"." } else { path };
        Ok(Self(fs::openat2(self, path, FOLDER, Mode::empty(), BENEATH)?))
    }

    pub(crate) fn make_folders(&self, path: &[u8], private: &PrivatePaths) -> io::Result<Self> {
        match self.folder(path) {
            Err(error) if error.kind() == ErrorKind::NotFound && !path.is_empty() => {
                let (parent, name) = split(path);
                let parent = self.make_folders(parent, private)?;
                match fs::mkdirat(&parent, name, private.mask(path)) {
                    Ok(()) | Err(Errno::EXIST) => parent.folder(name),
                    Err(error) => Err(error.into()),
                }
            }
            opened => opened,
        }
    }

    /// Removes the folder `name` and all that is in it, or else the file or link of that name.
    pub(crate) fn remove_all(&self, name: &str) -> io::Result<()> {
        match fs::unlinkat(self, name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => Ok(()),
            Err(_) => {
                std::fs::remove_dir_all(format!("/proc/self/fd/{}/{name}", self.0.as_raw_fd()))
            }
        }
    }

    /// Lists the names in this folder, and whether each is a folder.
    pub(crate) fn entries(&self) -> io::Result<Vec<(Vec<u8>, bool)>> {
        let mut entries = Vec::new();
        for entry in Dir::read_from(self)? {
            let entry = entry?;
            let name = entry.file_name().to_bytes();
            let kind = match entry.file_type() {
                _ if name == b"." || name == b".." => continue,
                FileType::Unknown => FileType::from_raw_mode(self.stat(name)?.st_mode),
                known => known,
            };
            entries.push((name.into(), kind == FileType::Directory));
        }
        Ok(entries)
    }

    pub(crate) fn stat(&self, path: &[u8]) -> io::Result<Stat> {
        match split(path) {
            (b"", name) => Ok(fs::statat(self, name, AtFlags::SYMLINK_NOFOLLOW)?),
            (parent, name) => self.folder(parent)?.stat(name),
        }
    }

    /// Opens only a regular file, and never waits for a pipe.
    pub(crate) fn file(&self, path: &[u8]) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(fs::openat2(self, path, flags, Mode::empty(), BENEATH)?);
        if file.metadata()?.is_file() { Ok(file) } else { Err(ErrorKind::InvalidInput.into()) }
    }

    pub(crate) fn text(&self, path: &[u8]) -> Option<String> {
        let mut content = Vec::new();
        self.file(path).ok()?.take(TEXT_BYTES).read_to_end(&mut content).ok()?;
        Some(String::from_utf8_lossy(&content).into())
    }

    /// Opens what git keeps of a file or a link: its bytes, or its target.
    pub(crate) fn content(&self, path: &[u8]) -> io::Result<(Status, Box<dyn Read>)> {
        let (parent, name) = split(path);
        let parent = self.folder(parent)?;
        let mut status = Status::of(&parent.stat(name)?).ok_or(ErrorKind::InvalidInput)?;
        if status.mode != LINK {
            return Ok((status, Box::new(parent.file(name)?)));
        }
        let target = fs::readlinkat(&parent, name, Vec::new())?.into_bytes();
        status.size = target.len() as u64;
        Ok((status, Box::new(Cursor::new(target))))
    }

    /// Reads a file or a link, and returns what git would call it.
    pub(crate) fn blob(&self, path: &[u8]) -> io::Result<Blob> {
        let (Status { mode, size, .. }, content) = self.content(path)?;
        let id = ObjectId::of_blob(content, size, &mut io::sink())?;
        Ok(Blob { mode, id: id.ok_or(ErrorKind::UnexpectedEof)? })
    }
}

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
