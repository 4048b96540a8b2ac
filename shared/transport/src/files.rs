//! Writing a private file so that a crash leaves the old content or the new.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

/// Replaces `path` with a file of mode 0600, and syncs it.
pub fn replace(path: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(content.as_ref())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(folder)?.sync_all()
}
