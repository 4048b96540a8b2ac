//! Preparing the CLI's folders. A contained shell can write there, so no link in them is followed.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::Path;

use outrigger_wire::v1::HistoryItem;
use rustix::fs::{AtFlags, Mode, OFlags, mkdirat, openat, unlinkat};
use rustix::io::Errno;

use crate::transcript;

/// These entries can name programs for the CLI to start, or grant it permissions, whatever the
/// session's settings. One session's shell must not plant them for the next.
const SETTINGS: [&str; 7] = [
    "extensions",
    "hooks",
    "installed-plugins",
    "lsp-config.json",
    "mcp-config.json",
    "permissions-config.json",
    "settings.json",
];
/// This file holds a sign-in, but can name hooks too.
const SIGN_IN: &str = "config.json";
const TRANSCRIPT: &str = "events.jsonl";

pub(crate) fn clear_settings(home: &Path, keeps_sign_in: bool) -> io::Result<()> {
    for path in
        SETTINGS.into_iter().chain((!keeps_sign_in).then_some(SIGN_IN)).map(|name| home.join(name))
    {
        let is_folder = path.symlink_metadata().is_ok_and(|found| found.is_dir());
        match if is_folder { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

pub(crate) fn write_transcript(
    home: &Path,
    session_id: &str,
    history: &[HistoryItem],
) -> io::Result<()> {
    let folder =
        open_subfolder(&open_subfolder(&File::open(home)?.into(), "session-state")?, session_id)?;
    ignore_errno(Errno::NOENT, unlinkat(&folder, TRANSCRIPT, AtFlags::empty()))?;
    let new = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let file = File::from(openat(&folder, TRANSCRIPT, new, Mode::RUSR | Mode::WUSR)?);
    transcript::write(BufWriter::new(file), session_id, history)
}

fn open_subfolder(parent: &OwnedFd, name: &str) -> io::Result<OwnedFd> {
    ignore_errno(Errno::EXIST, mkdirat(parent, name, Mode::RWXU))?;
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(openat(parent, name, flags, Mode::empty())?)
}

fn ignore_errno(ignored: Errno, result: Result<(), Errno>) -> Result<(), Errno> {
    if result == Err(ignored) { Ok(()) } else { result }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_planted_link_leads_nowhere() {
        let home = tempfile::tempdir().unwrap();
        let outside = tempfile::tempdir().unwrap();
        let home = home.path();
        let kept = outside.path().join(TRANSCRIPT);
        fs::write(&kept, "kept").unwrap();
        fs::create_dir_all(home.join("session-state/file")).unwrap();
        symlink(&kept, home.join("session-state/file").join(TRANSCRIPT)).unwrap();
        symlink(outside.path(), home.join("session-state/folder")).unwrap();
        symlink(outside.path(), home.join("hooks")).unwrap();

        write_transcript(home, "file", &[]).unwrap();
        assert!(write_transcript(home, "folder", &[]).is_err());
        clear_settings(home, false).unwrap();
        assert!(!home.join("hooks").exists());
        assert_eq!(fs::read_to_string(kept).unwrap(), "kept");
    }
}
