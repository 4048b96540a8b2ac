//! Replaces a client's file safely.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// Replaces a file that still holds `old`, and returns the path of its backup. No earlier backup is
/// overwritten, a link stays a link, and a crash leaves the old content or the new.
pub fn rewrite(path: &Path, old: &str, new: &str) -> io::Result<PathBuf> {
    let path = path.canonicalize()?;
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let metadata = path.metadata()?;
    let draft = |text: &str| {
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(text.as_bytes())?;
        fchown(&file, Some(metadata.uid()), Some(metadata.gid()))?;
        file.as_file().sync_all().map(|()| file)
    };
    let copy = draft(old)?;
    let replacement = draft(new)?;
    replacement.as_file().set_permissions(metadata.permissions())?;
    if fs::read(&path)? != old.as_bytes() {
        return Err(io::Error::other("another program has changed it meanwhile"));
    }
    let mut backup = path.with_added_extension("bak");
    for number in 2.. {
        if backup.symlink_metadata().is_err() {
            break;
        }
        backup = path.with_added_extension(format!("{number}.bak"));
    }
    copy.persist_noclobber(&backup)?;
    replacement.persist(&path)?;
    File::open(folder)?.sync_all().map(|()| backup)
}
