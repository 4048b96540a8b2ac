//! Control files that git writes in place, such as a submodule's `.git`. Their content cannot be
//! judged before it is there, so they are watched, and moved out of the project unless it is inert.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::git::{self, ControlFile};
use super::{Protection, look, parent};

/// How long after its opening a write to the file still counts.
const TERM: Duration = Duration::from_secs(5);
const MAX_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Probation {
    watched: Vec<Watched>,
    /// A file has been moved aside, and so no other gets the chance.
    pub(super) has_failed: bool,
    /// Those that nobody has been told of yet.
    set_aside: Vec<PathBuf>,
}

struct Watched {
    file: ControlFile,
    /// What the process has open. Once that has content, a copy takes its place in the project.
    written: File,
    copied: Vec<u8>,
    since: Instant,
}

/// Puts a new file with this content at `path`, with the mode of the one that is there.
pub(crate) fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let old = look(path)?.filter(|it| it.is_file());
    let mut new = tempfile::NamedTempFile::new_in(parent(path))?;
    new.write_all(content)?;
    new.as_file()
        .set_permissions(old.map_or(Permissions::from_mode(0o644), |it| it.permissions()))?;
    new.persist(path)?;
    Ok(())
}

impl Protection {
    /// Call it before the process is given the file.
    pub(crate) fn put_on_probation(&mut self, path: &Path) -> io::Result<()> {
        let file = git::classify(path)?.ok_or(io::ErrorKind::NotFound)?;
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let written = File::options().read(true).custom_flags(flags).open(path)?;
        let watched = Watched { file, written, copied: Vec::new(), since: Instant::now() };
        self.probation.watched.push(watched);
        Ok(())
    }

    /// Whether [`Self::review`] has work.
    pub(crate) fn is_watching(&self) -> bool {
        !self.probation.watched.is_empty()
    }

    pub(crate) fn review(&mut self) -> io::Result<()> {
        self.review_ending(|it| it.since.elapsed() > TERM)
    }

    /// Ends the probation of one file, if it is on it.
    pub(super) fn release(&mut self, path: &Path) -> io::Result<()> {
        self.review_ending(|it| it.file.path == path)
    }

    pub(super) fn end_probation(&mut self) -> io::Result<()> {
        self.review_ending(|_| true)
    }

    /// Call it once no process is left.
    pub(crate) fn finish(&mut self) -> io::Result<()> {
        self.end_probation().and(self.recheck_pointers(true))
    }

    pub(crate) fn take_set_aside(&mut self) -> Vec<PathBuf> {
        std::mem::take(&mut self.probation.set_aside)
    }

    /// A file that cannot be reviewed stays watched, and the first such error is given.
    fn review_ending(&mut self, is_over: impl Fn(&Watched) -> bool) -> io::Result<()> {
        let mut outcome = Ok(());
        for mut watched in std::mem::take(&mut self.probation.watched) {
            let is_over = is_over(&watched);
            let goes_on = self.review_one(&mut watched, is_over);
            self.probation.watched.extend((!matches!(goes_on, Ok(false))).then_some(watched));
            outcome = outcome.and(goes_on.map(drop));
        }
        outcome
    }

    fn review_one(&mut self, watched: &mut Watched, is_over: bool) -> io::Result<bool> {
        let (path, mut content) = (&watched.file.path, Vec::new());
        watched.written.rewind()?;
        (&watched.written).take(MAX_BYTES + 1).read_to_end(&mut content)?;
        let is_open_in_project = watched.copied.is_empty();
        if content == watched.copied && !(is_over && is_open_in_project) {
            return Ok(!is_over);
        }
        if look(path)?.is_none() {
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
            let Some(file) = git::classify(&path)?.filter(|it| it.kind.is_pointer()) else {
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
        self.probation.has_failed = true;
        fs::remove_file(path)?;
        self.own.remove(path);
        self.probation.set_aside.push(path.into());
        fs::create_dir_all(&self.rules.set_aside)?;
        // Under its own name it could take effect there too.
        let name = self.rules.name(path).replace('/', "%");
        fs::write(self.rules.set_aside.join(format!("{name:.200}.txt")), content)
    }
}
