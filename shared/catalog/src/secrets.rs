//! A machine's secrets: one private file each, read at each use.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use outrigger_manifest::placeholder::{SECRET_NAME_RULE, is_secret_name};
use outrigger_transport::files::replace;
use outrigger_wire::{Code, Error, Operation};

/// The name prefix of keys that were moved here from a definition.
const MOVED_PREFIX: &str = "moved-key-";

#[derive(Clone, Debug)]
pub struct Secrets(PathBuf);

fn disk_error(error: io::Error) -> Error {
    Operation::Catalog
        .error(
            Code::InternalError,
            "The machine's secrets cannot be read or written. Check its home.",
        )
        .because(&error)
}

fn if_present<T>(result: io::Result<T>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some).map_err(disk_error),
    }
}

impl Secrets {
    /// The size limit of a value.
    pub const VALUE_BYTES: usize = 64 << 10;

    pub fn in_home(home: &Path) -> Self {
        Self(home.join("secrets"))
    }

    fn file(&self, name: &str) -> Result<PathBuf, Error> {
        if !is_secret_name(name) {
            let message = format!("A secret's name {SECRET_NAME_RULE}.");
            return Err(Operation::Catalog.error(Code::InvalidRequest, message));
        }
        Ok(self.0.join(name))
    }

    pub fn get(&self, name: &str) -> Result<Option<String>, Error> {
        if_present(fs::read_to_string(self.file(name)?))
    }

    pub fn set(&self, name: &str, value: &str) -> Result<(), Error> {
        let file = self.file(name)?;
        if value.is_empty() || value.len() > Self::VALUE_BYTES || value.contains('\0') {
            return Err(Operation::Catalog
                .error(Code::InvalidRequest, "A secret is text of 1 byte to 64 KiB."));
        }
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.0)
            .and_then(|()| replace(&file, value))
            .map_err(disk_error)
    }

    /// Returns whether the secret existed.
    pub fn remove(&self, name: &str) -> Result<bool, Error> {
        Ok(if_present(fs::remove_file(self.file(name)?))?.is_some())
    }

    pub fn names(&self) -> Result<Vec<String>, Error> {
        let mut names = Vec::new();
        for entry in if_present(fs::read_dir(&self.0))?.into_iter().flatten() {
            if let Ok(name) = entry.map_err(disk_error)?.file_name().into_string()
                && self.file(&name).is_ok()
            {
                names.push(name);
            }
        }
        names.sort();
        Ok(names)
    }

    /// Stores a value that has no name, once, and returns the name that it has now.
    pub fn adopt(&self, value: &str) -> Result<String, Error> {
        for name in self.names()?.into_iter().filter(|name| name.starts_with(MOVED_PREFIX)) {
            if self.get(&name)?.as_deref() == Some(value) {
                return Ok(name);
            }
        }
        let name = format!("{MOVED_PREFIX}{}", uuid::Uuid::new_v4().simple());
        self.set(&name, value).map(|()| name)
    }
}
