//! Control files that git writes in place, such as a submodule's `.git`. Their content cannot be
//! judged before it is there, so they are watched, and moved out of the project unless it is inert.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::git::{self, ControlFile};
use super::{Protection, metadata_if_exists, parent};

/// How long after its opening a write to the file still counts.
const WATCH_DURATION: Duration = Duration::from_secs(5);
const MAX_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Watchlist {
    watched: Vec<Watched>,
    /// Whether a file has been moved aside. After that, each write in place needs an approval.
    pub(super) has_failed: bool,
    /// The files that were moved aside and have not been reported yet.
    set_aside: Vec<PathBuf>,
}

struct Watched {
    file: ControlFile,
    /// The file that the process has open. Once it has content, a copy replaces it in the project.
    written: File,
    copied: Vec<u8>,
    since: Instant,
}

/// Puts a new file with this content at `path`, with the mode of the one that is there.
pub(crate) fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let old = metadata_if_exists(path)?.filter(|found| found.is_file());
    let mut new = tempfile::NamedTempFile::new_in(parent(path))?;
    new.write_all(content)?;
    new.as_file()
        .set_permissions(old.map_or(Permissions::from_mode(0o644), |found| found.permissions()))?;
    new.persist(path)?;
    Ok(())
}

impl Protection {
    /// Starts to watch a file. Call it before the process is given the file.
    pub(crate) fn watch(&mut self, path: &Path) -> io::Result<()> {
        let file = git::classify(path)?.ok_or(io::ErrorKind::NotFound)?;
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let written = File::options().read(true).custom_flags(flags).open(path)?;
        let watched = Watched { file, written, copied: Vec::new(), since: Instant::now() };
        self.watchlist.watched.push(watched);
        Ok(())
    }

    /// Whether [`Self::review`] has work.
    pub(crate) fn is_watching(&self) -> bool {
        !self.watchlist.watched.is_empty()
    }

    pub(crate) fn review(&mut self) -> io::Result<()> {
        self.review_ending(|watched| watched.since.elapsed() > WATCH_DURATION)
    }

    /// Reviews one file for the last time, if it is watched.
    pub(super) fn unwatch(&mut self, path: &Path) -> io::Result<()> {
        self.review_ending(|watched| watched.file.path == path)
    }

    pub(super) fn unwatch_all(&mut self) -> io::Result<()> {
        self.review_ending(|_| true)
    }

    /// Makes the last checks. Call it once no process is left.
    pub(crate) fn finish(&mut self) -> io::Result<()> {
        self.unwatch_all().and(self.recheck_pointers(true))
    }

    pub(crate) fn take_set_aside(&mut self) -> Vec<PathBuf> {
        std::mem::take(&mut self.watchlist.set_aside)
    }

    /// A file that cannot be reviewed stays watched, and the first such error is returned.
    fn review_ending(&mut self, is_over: impl Fn(&Watched) -> bool) -> io::Result<()> {
        let mut outcome = Ok(());
        for mut watched in std::mem::take(&mut self.watchlist.watched) {
            let is_over = is_over(&watched);
            let keep_watching = self.review_one(&mut watched, is_over);
            if !matches!(keep_watching, Ok(false)) {
                self.watchlist.watched.push(watched);
            }
            outcome = outcome.and(keep_watching.map(drop));
        }
        outcome
    }

    /// Returns whether the file must still be watched.
    fn review_one(&mut self, watched: &mut Watched, is_over: bool) -> io::Result<bool> {
        let path = &watched.file.path;
        let mut content = Vec::new();
        watched.written.rewind()?;
        (&watched.written).take(MAX_BYTES + 1).read_to_end(&mut content)?;
        let is_open_in_project = watched.copied.is_empty();
        if content == watched.copied && !(is_over && is_open_in_project) {
            return Ok(!is_over);
        }
        if metadata_if_exists(path)?.is_none() {
            return Ok(false);
        }
        if content.len() as u64 > MAX_BYTES || !self.is_inert(&watched.file, &content) {
            return self.set_aside(path, &content).map(|()| false);
        }
        replace(path, &content)?;
        watched.copied = content;
        Ok(!is_over)
    }

    /// A pointer was judged by what it led to, and a move or a link can change that.
    pub(super) fn recheck_pointers(&mut self, is_last: bool) -> io::Result<()> {
        for path in self.own.clone() {
            let Some(file) = git::classify(&path)?.filter(|file| file.kind.is_pointer()) else {
                continue;
            };
            let Some(content) = git::read(&path)? else { continue };
            if !self.is_inert(&file, &content) || (is_last && Self::is_dangling(&file, &content)) {
                self.set_aside(&path, &content)?;
            }
        }
        Ok(())
    }

    fn set_aside(&mut self, path: &Path, content: &[u8]) -> io::Result<()> {
        self.watchlist.has_failed = true;
        fs::remove_file(path)?;
        self.own.remove(path);
        self.watchlist.set_aside.push(path.into());
        fs::create_dir_all(&self.rules.set_aside)?;
        // Under its own name it could take effect there too.
        let name = self.rules.name(path).replace('/', "%");
        fs::write(self.rules.set_aside.join(format!("{name:.200}.txt")), content)
    }
}
