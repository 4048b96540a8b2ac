//! Finds the project that a folder of the user's is in.

use std::path::{Path, PathBuf};

use outrigger_wire::Code;
use outrigger_wire::v1::{CreateSessionRequest, WorkingCopy};

use crate::folder::Folder;
use crate::git::Git;
use crate::scan::Scope;
use crate::{Failure, Result, Storage, project_key};

pub struct Project {
    /// The top of its repository, or else the folder itself. It has no link in it.
    pub top: PathBuf,
    /// The working directory, relative to `top`.
    pub subfolder: PathBuf,
    /// The git directory of `top`, and the one that its work trees share.
    git_directories: Option<(PathBuf, PathBuf)>,
}

fn holds_home(folder: &Path) -> bool {
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
    home.unwrap_or("/".into()).starts_with(folder)
}

fn resolve(folder: &Path) -> Result<PathBuf> {
    let folder = match (folder.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => folder.into(),
    };
    let found = folder.canonicalize().ok().filter(|found| folder.is_absolute() && found.is_dir());
    found.ok_or_else(|| {
        Failure::new(Code::NotFound, "The project's folder is not there. Name it with `--cwd`.")
            .noting(folder.to_string_lossy())
    })
}

impl Project {
    fn around(folder: &Path) -> Result<Self> {
        let folder = resolve(folder)?;
        let is_repository =
            |top: &&Path| top.join(".git").is_file() || top.join(".git/HEAD").exists();
        let top = folder.ancestors().take_while(|top| !holds_home(top)).find(is_repository);
        let top = top.unwrap_or(&folder);
        Self::new(top, folder.strip_prefix(top).unwrap_or(&folder))
    }

    /// `folder` is the top of a project with this working directory, or that directory.
    pub(super) fn at(folder: &Path, subfolder: &str) -> Result<Self> {
        let folder = resolve(folder)?;
        let subfolder = Path::new(subfolder);
        let above = folder
            .ancestors()
            .nth(subfolder.iter().count())
            .filter(|_| folder.ends_with(subfolder));
        Self::new(above.unwrap_or(&folder), subfolder)
    }

    fn new(top: &Path, subfolder: &Path) -> Result<Self> {
        if holds_home(top) {
            let message = "That is your home folder or above it, which is no project. Start in a project's folder.";
            return Err(Failure::new(Code::InvalidRequest, message));
        }
        Ok(Self {
            top: top.into(),
            subfolder: subfolder.into(),
            git_directories: git_directories(top)?,
        })
    }

    pub fn working_directory(&self) -> PathBuf {
        self.top.join(&self.subfolder).components().collect()
    }

    /// Describes a copy of it. The globs start at its working directory.
    fn describe(&self, machine_id: &str, include: &[String]) -> Result<WorkingCopy> {
        let subfolder = self.subfolder.to_str().ok_or_else(not_utf8)?;
        let from_top = |glob: &String| {
            let mut names = Vec::from_iter(subfolder.split_terminator('/').map(globset::escape));
            for name in glob.split('/').filter(|name| !["", "."].contains(name)) {
                if name == ".." { drop(names.pop()?) } else { names.push(name.into()) }
            }
            Some(names.join("/")).filter(|_| !glob.starts_with('/'))
        };
        let include =
            include.iter().map(from_top).collect::<Option<Vec<_>>>().ok_or_else(|| {
                Failure::new(
                    Code::InvalidRequest,
                    "An `--include` must be a relative path inside the project.",
                )
            })?;
        Scope { include: include.clone(), ..Default::default() }.check()?;
        Ok(WorkingCopy {
            project: project_key(machine_id, &self.top),
            subfolder: subfolder.into(),
            include,
        })
    }

    pub(super) fn scope(&self, include: Vec<String>, storage: &Storage) -> Scope {
        Scope {
            top: self.top.clone(),
            subfolder: self.subfolder.clone(),
            is_subfolder_only: false,
            git_directory: self.git_directories.as_ref().map(|(_, shared)| shared.clone()),
            hidden: vec![storage.home.clone()],
            include,
        }
    }

    pub(super) fn git(&self) -> Option<Git> {
        self.git_directories.as_ref().map(|(own, _)| Git::users(own.clone()))
    }
}

/// An agent may have written a `.git` file, so it is followed only if its target points back.
fn git_directories(top: &Path) -> Result<Option<(PathBuf, PathBuf)>> {
    let dot_git = top.join(".git");
    let folder = Folder::open(top)?;
    if folder.file(b".git/HEAD").is_ok() {
        return Ok(Some((dot_git.clone(), dot_git)));
    }
    let Some(pointer) = folder.text(b".git") else { return Ok(None) };
    let follow = || {
        let own = top.join(pointer.strip_prefix("gitdir: ")?.trim_end()).canonicalize().ok()?;
        let opened = Folder::open(&own).ok().filter(|_| !own.starts_with(top))?;
        let named = |file: &[u8]| own.join(opened.text(file)?.trim_end()).canonicalize().ok();
        if let Some(shared) = named(b"commondir") {
            return (named(b"gitdir")? == dot_git).then_some((own, shared));
        }
        let back = Git::users(own.clone()).query(&["config", "core.worktree"]).ok()??;
        (own.join(back).canonicalize().ok()? == top).then_some((own.clone(), own))
    };
    let message = "The project's `.git` names a git directory that does not name the project in turn. \
                   `git worktree repair` mends that for a work tree, and `core.worktree` for any other.";
    follow().map(Some).ok_or_else(|| Failure::new(Code::InvalidRequest, message))
}

/// Turns a request for a session in a folder of this machine into one for a session in a copy of that.
pub fn ask_for_copy(
    request: &mut CreateSessionRequest,
    machine_id: &str,
    include: &[String],
) -> Result<()> {
    let given = std::mem::take(&mut request.working_directory);
    let project = Project::around(Path::new(if given.is_empty() {
        &request.caller_directory
    } else {
        &given
    }))?;
    request.copy = Some(project.describe(machine_id, include)?);
    request.caller_directory =
        project.working_directory().into_os_string().into_string().map_err(|_| not_utf8())?;
    Ok(())
}

fn not_utf8() -> Failure {
    Failure::new(Code::InvalidRequest, "The folder's path is not UTF-8.")
}
