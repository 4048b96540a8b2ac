//! Writing a private file so that a crash leaves the old content or the new.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use tempfile::NamedTempFile;

/// Replaces `path` with a file of mode 0600, and syncs it.
pub fn replace(path: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    let (folder, file) = draft(path, content.as_ref())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(folder)?.sync_all()
}

/// Replaces `path` without syncing, for a file that means nothing after a power cut.
pub fn replace_without_sync(path: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    draft(path, content.as_ref())?.1.persist(path)?;
    Ok(())
}

fn draft<'a>(path: &'a Path, content: &[u8]) -> io::Result<(&'a Path, NamedTempFile)> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(content)?;
    Ok((folder, file))
}
