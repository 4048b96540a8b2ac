//! The machine that launches run on.

use std::path::{Path, PathBuf};

use outrigger_wire::Code;

use crate::installation::Finder;
use crate::{Failure, Scratch};

/// What a launcher knows of its machine.
#[derive(Clone, Debug)]
pub struct Host {
    /// The node's home, with no link in it. No contained process may reach it.
    pub node_home: PathBuf,
    pub user_home: Option<PathBuf>,
    /// The value of `PATH`.
    pub search_path: String,
    /// Reads the node's environment.
    pub variable: fn(&str) -> Option<String>,
}

impl Host {
    /// Returns the program that a launch of `command` would run, if it has no `PATH` of its own.
    pub fn find(&self, command: &str, cwd: &Path) -> Result<PathBuf, Failure> {
        let finder =
            Finder { search_path: &self.search_path, cwd, user_home: None, untrusted: &[] };
        find_program(&finder, command)
    }

    /// Returns the folder that holds each contained launch's private folders.
    pub(crate) fn launches(&self) -> PathBuf {
        self.node_home.join("launches")
    }

    /// Removes a folder of the node's, if it is there. It first moves into scratch space, so that a
    /// kill leaves no half of it.
    pub fn discard(&self, folder: &Path) -> std::io::Result<()> {
        if folder
            .symlink_metadata()
            .is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
        {
            return Ok(());
        }
        // On a full disk there is no room even for that.
        let Ok(scratch) = self.scratch() else { return std::fs::remove_dir_all(folder) };
        std::fs::rename(folder, scratch.path().join("discarded"))?;
        scratch.close()
    }

    /// Makes a private folder below the node's home. If this process is killed before it drops the
    /// folder, the node's next start removes it.
    pub fn scratch(&self) -> std::io::Result<Scratch> {
        std::fs::create_dir_all(self.launches())?;
        Scratch::new(&self.launches(), "scratch")
    }
}

pub(crate) fn find_program(finder: &Finder<'_>, name: &str) -> Result<PathBuf, Failure> {
    finder.command(name).map_err(|error| {
        let advice = "Its command was not found. Install it there, or give its full path.";
        let cause = format!("{name}: {error}; PATH is {}", finder.search_path);
        Failure::new(Code::LaunchFailed, advice, cause)
    })
}
