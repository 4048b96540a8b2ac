//! Preparing the CLI's folders. A contained shell can write there, so no link in them is followed.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::Path;

use outrigger_wire::v1::HistoryItem;
use rustix::fs::{AtFlags, Mode, OFlags, mkdirat, openat, unlinkat};
use rustix::io::Errno;

use crate::transcript;

/// What names programs for the CLI to start, or grants it permissions, whatever a session is set
/// to. One session's shell must not arrange that for the next.
const SETTINGS: [&str; 7] = [
    "extensions",
    "hooks",
    "installed-plugins",
    "lsp-config.json",
    "mcp-config.json",
    "permissions-config.json",
    "settings.json",
];
/// It holds a sign-in, but can name hooks too.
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
    let folder = enter(&enter(&File::open(home)?.into(), "session-state")?, session_id)?;
    unless(Errno::NOENT, unlinkat(&folder, TRANSCRIPT, AtFlags::empty()))?;
    let new = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let file = File::from(openat(&folder, TRANSCRIPT, new, Mode::RUSR | Mode::WUSR)?);
    transcript::write(BufWriter::new(file), session_id, history)
}

fn enter(parent: &OwnedFd, name: &str) -> io::Result<OwnedFd> {
    unless(Errno::EXIST, mkdirat(parent, name, Mode::RWXU))?;
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(openat(parent, name, flags, Mode::empty())?)
}

fn unless(harmless: Errno, outcome: Result<(), Errno>) -> Result<(), Errno> {
    if outcome == Err(harmless) { Ok(()) } else { outcome }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_planted_link_leads_nowhere() {
        let (home, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (home, kept) = (home.path(), outside.path().join(TRANSCRIPT));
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
