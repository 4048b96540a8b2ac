//! What the node keeps for an agent: a home for each session, and a sign-in for each user.
//!
//! The agent's shell can write its home, so no link in it is followed. All of this blocks on the disk.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use globset::{GlobBuilder, GlobSet};
use outrigger_manifest::acp::AgentOptions;
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use serde::{Deserialize, Serialize};

const RESUMPTION: &str = "resumption.json";
/// An agent's shell runs these without asking, whichever agent it is.
const START_UP_FILES: [&str; 8] = [
    ".bash_login",
    ".bash_profile",
    ".bashrc",
    ".gitconfig",
    ".profile",
    ".zprofile",
    ".zshenv",
    ".zshrc",
];
/// How long the processes of an earlier launch get to be gone.
const LOCK_TIMEOUT: Duration = Duration::from_secs(20);
const LOCK_INTERVAL: Duration = Duration::from_millis(20);
const SIGN_IN_BYTES: u64 = 1 << 20;

/// How an agent's own conversation is found again.
#[derive(Clone, Serialize, Deserialize)]
pub struct Resumption {
    pub(crate) session_id: String,
    /// The last input whose turn it has finished.
    pub(crate) last_input_id: String,
    pub(crate) cost_usd: f64,
}

/// The folder in which one user's sign-in to one agent is kept.
pub struct SignInStore {
    pub folder: PathBuf,
    /// The files of a sign-in, below the agent's home and below `folder`.
    pub files: Vec<String>,
}

/// An agent's home. Only one launch has it at a time.
pub struct Home {
    /// It holds the home, and what the agent must not write.
    folder: PathBuf,
    _lock: File,
    /// The sign-in that the home was given, and its files as they were last copied.
    sign_in: Option<(SignInStore, BTreeMap<String, Vec<u8>>)>,
}

fn create_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn replace_file(path: &Path, content: &[u8]) -> io::Result<()> {
    create_folder(path.parent().ok_or(ErrorKind::InvalidInput)?)?;
    outrigger_transport::files::replace(path, content)
}

fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}

impl SignInStore {
    pub fn is_signed_in(&self) -> bool {
        self.files.first().is_some_and(|file| self.folder.join(file).is_file())
    }

    /// Returns the files of a sign-in that are in `home`. The agent may be running.
    fn read_from(&self, home: &Path) -> io::Result<BTreeMap<String, Vec<u8>>> {
        let home = File::open(home)?;
        let mut files = BTreeMap::new();
        for name in &self.files {
            let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
            let Ok(file) = openat2(&home, name, flags, Mode::empty(), resolve).map(File::from)
            else {
                continue;
            };
            let found = file.metadata()?;
            if found.is_file() && (1..=SIGN_IN_BYTES).contains(&found.len()) {
                let mut content = Vec::new();
                file.take(SIGN_IN_BYTES).read_to_end(&mut content)?;
                files.insert(name.clone(), content);
            }
        }
        Ok(files)
    }

    /// Keeps the sign-in that an agent has left in `home`. Returns false if it has left none.
    pub fn keep_from(&self, home: &Path) -> io::Result<bool> {
        let files = self.read_from(home)?;
        if !self.files.first().is_some_and(|name| files.contains_key(name)) {
            return Ok(false);
        }
        files
            .iter()
            .try_for_each(|(name, content)| replace_file(&self.folder.join(name), content))?;
        Ok(true)
    }
}

impl Home {
    /// Waits until no earlier launch has the folder.
    pub fn open(folder: PathBuf) -> io::Result<Self> {
        create_folder(&folder.join("home"))?;
        let lock = File::open(&folder)?;
        let deadline = Instant::now() + LOCK_TIMEOUT;
        while let Err(error) = lock.try_lock() {
            if Instant::now() > deadline {
                return Err(error.into());
            }
            std::thread::sleep(LOCK_INTERVAL);
        }
        Ok(Self { folder, _lock: lock, sign_in: None })
    }

    pub fn path(&self) -> PathBuf {
        self.folder.join("home")
    }

    /// Removes the settings that an earlier launch may have changed, and writes `files`.
    pub fn reset(
        &self,
        options: &AgentOptions,
        files: &BTreeMap<String, String>,
    ) -> io::Result<()> {
        let globs = options
            .keep
            .iter()
            .map(|pattern| GlobBuilder::new(pattern).literal_separator(true).build());
        let keep = globs
            .collect::<Result<Vec<_>, _>>()
            .and_then(GlobSet::new)
            .map_err(io::Error::other)?;
        let signed_in = options.sign_in.iter().flat_map(|sign_in| &sign_in.files);
        for path in options.reset.iter().chain(signed_in).map(String::as_str).chain(START_UP_FILES)
        {
            self.make_way(path.as_ref())?;
            self.clear(path.as_ref(), &keep, &options.keep)?;
        }
        files.iter().try_for_each(|(path, text)| self.write(path, text.as_bytes()))
    }

    /// Removes any link or file that stands where a folder above `path` should.
    fn make_way(&self, path: &Path) -> io::Result<()> {
        let mut above = self.path();
        for name in path.parent().into_iter().flatten() {
            above.push(name);
            if above.symlink_metadata().is_ok_and(|found| !found.is_dir()) {
                fs::remove_file(&above)?;
            }
        }
        Ok(())
    }

    fn clear(&self, path: &Path, keep: &GlobSet, patterns: &[String]) -> io::Result<()> {
        let full = self.path().join(path);
        let Ok(found) = full.symlink_metadata() else { return Ok(()) };
        if keep.is_match(path) && !found.is_symlink() {
            return Ok(());
        }
        if !found.is_dir() || !patterns.iter().any(|pattern| Path::new(pattern).starts_with(path)) {
            return remove(&full);
        }
        full.read_dir()?
            .try_for_each(|entry| self.clear(&path.join(entry?.file_name()), keep, patterns))
    }

    /// A file that starts with `#!` can be run.
    fn write(&self, path: &str, content: &[u8]) -> io::Result<()> {
        let full = self.path().join(path);
        self.make_way(path.as_ref())?;
        remove(&full)?;
        create_folder(full.parent().ok_or(ErrorKind::InvalidInput)?)?;
        let mode = if content.starts_with(b"#!") { 0o700 } else { 0o600 };
        File::options().write(true).create_new(true).mode(mode).open(full)?.write_all(content)
    }

    /// Copies a sign-in into the home. Call it after [`Home::reset`].
    pub fn add_sign_in(&mut self, store: SignInStore) -> io::Result<()> {
        let files = store.read_from(&store.folder)?;
        files.iter().try_for_each(|(path, content)| self.write(path, content))?;
        self.sign_in = Some((store, files));
        Ok(())
    }

    /// A record that cannot be read only means that the agent is told the history.
    pub fn resumption(&self) -> Option<Resumption> {
        serde_json::from_slice(&fs::read(self.folder.join(RESUMPTION)).ok()?).ok()
    }

    /// Also keeps a sign-in that the agent has renewed, since its old token may work only once.
    pub fn save(&mut self, resumption: Option<&Resumption>) -> io::Result<()> {
        let home = self.path();
        if let Some((store, copied)) =
            self.sign_in.as_mut().filter(|(store, _)| store.is_signed_in())
        {
            let files = store.read_from(&home)?;
            if files != *copied && store.keep_from(&home)? {
                *copied = files;
            }
        }
        replace_file(&self.folder.join(RESUMPTION), &serde_json::to_vec(&resumption)?)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_reset_keeps_only_what_is_listed_and_follows_no_link() {
        let (folder, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let home = Home::open(folder.path().into()).unwrap();
        for path in [".a/hooks/run", ".a/chats/1", ".a/x.db", ".bashrc", ".cargo/crate"] {
            home.write(path, b"old").unwrap();
        }
        fs::write(outside.path().join("settings"), "kept").unwrap();
        for link in [".b", ".a/y.db"] {
            symlink(outside.path(), home.path().join(link)).unwrap();
        }
        let options = AgentOptions {
            reset: vec![".a".into(), ".b/settings".into()],
            keep: vec![".a/chats".into(), ".a/*.db".into()],
            ..Default::default()
        };
        home.reset(&options, &[(".b/settings".into(), "new".into())].into()).unwrap();

        let exists = |path: &&str| home.path().join(path).symlink_metadata().is_ok();
        let all = [".a/hooks", ".a/chats/1", ".a/x.db", ".a/y.db", ".bashrc", ".cargo/crate"];
        assert_eq!(
            Vec::from_iter(all.into_iter().filter(exists)),
            [".a/chats/1", ".a/x.db", ".cargo/crate"]
        );
        assert_eq!(fs::read_to_string(home.path().join(".b/settings")).unwrap(), "new");
        assert_eq!(fs::read_to_string(outside.path().join("settings")).unwrap(), "kept");
    }

    #[test]
    fn a_sign_in_is_never_read_through_a_link() {
        let [home, outside, kept] = [(); 3].map(|()| tempfile::tempdir().unwrap());
        fs::write(outside.path().join("token"), "the node's key").unwrap();
        symlink(outside.path(), home.path().join(".a")).unwrap();
        let store = SignInStore { folder: kept.path().into(), files: vec![".a/token".into()] };
        assert!(!store.keep_from(home.path()).unwrap() && !store.is_signed_in());
    }
}
