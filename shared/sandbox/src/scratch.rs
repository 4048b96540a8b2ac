//! The folders that last as long as a launch.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};

/// A folder in the node's home, removed on drop. It is locked while it is in use, since a node and
/// `exec` can run side by side, and each clears what dead processes have left.
#[derive(Debug)]
pub struct Scratch {
    pub(crate) path: PathBuf,
    lock: Option<File>,
}

/// Folders that launches share, each for as long as one of them lasts.
#[derive(Default)]
pub(crate) struct SharedScratch(Mutex<HashMap<String, Weak<Scratch>>>);

impl SharedScratch {
    pub(crate) fn get(&self, parent: &Path, key: &str) -> io::Result<Arc<Scratch>> {
        let mut folders = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        folders.retain(|_, folder| folder.strong_count() > 0);
        if let Some(folder) = folders.get(key).and_then(Weak::upgrade) {
            return Ok(folder);
        }
        let folder = Arc::new(Scratch::new(parent, "shared")?);
        folders.insert(key.into(), Arc::downgrade(&folder));
        Ok(folder)
    }
}

impl Scratch {
    pub(crate) fn new(parent: &Path, launch_id: &str) -> io::Result<Self> {
        let no_sweep = File::open(parent)?;
        no_sweep.lock_shared()?;
        let path = tempfile::Builder::new()
            .prefix(&format!("{launch_id}."))
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent)?
            .keep();
        let lock = File::open(&path)?;
        lock.lock()?;
        Ok(Self { path, lock: Some(lock) })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn close(mut self) -> io::Result<()> {
        self.lock.take().map_or(Ok(()), |_lock| remove(&self.path))
    }

    /// Removes the folders of launchers that were killed.
    pub(crate) fn sweep(parent: &Path) -> io::Result<()> {
        fs::create_dir_all(parent)?;
        let sweeping = File::open(parent)?;
        sweeping.lock()?;
        for entry in fs::read_dir(parent)? {
            let path = entry?.path();
            if File::open(&path).is_ok_and(|folder| folder.try_lock().is_ok())
                && let Err(error) = remove(&path)
            {
                tracing::warn!(%error, "an old launch's folder could not be removed");
            }
        }
        Ok(())
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.lock.take().map(|_lock| remove(&self.path)) {
            tracing::warn!(%error, "a launch's folder could not be removed");
        }
    }
}

/// Go and others leave folders that their owner may not write to.
fn remove(top: &Path) -> io::Result<()> {
    fs::remove_dir_all(top).or_else(|_| {
        let mut folders = vec![top.to_owned()];
        while let Some(folder) = folders.pop() {
            fs::set_permissions(&folder, Permissions::from_mode(0o700))?;
            for entry in fs::read_dir(folder)? {
                let entry = entry?;
                if entry.file_type()?.is_dir() {
                    folders.push(entry.path());
                }
            }
        }
        fs::remove_dir_all(top)
    })
}
