//! Turns the paths that a foreign server names into the grants that it needs to start.

use std::path::{Path, PathBuf};

use outrigger_manifest::keys::is_path;
use serde_json::{Value, json};

use super::{Converter, Status};

const WORKSPACE: &str = "${working-directory}";
const SCRIPTS: [&str; 9] = ["js", "mjs", "cjs", "ts", "py", "jar", "rb", "php", "sh"];
/// These are written with a journal beside them.
const DATABASES: [&str; 4] = ["db", "sqlite", "sqlite3", "duckdb"];
const DATA: [&str; 8] = ["json", "jsonl", "yaml", "yml", "toml", "csv", "txt", "log"];
const SYSTEM_FOLDERS: [&str; 6] = ["/bin", "/etc", "/lib", "/opt", "/sbin", "/usr"];
const PROJECT_FILES: [&str; 2] = ["package.json", "pyproject.toml"];

/// What a server does with a path, as far as its name tells.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum PathKind {
    Script,
    Database,
    Data,
    Folder,
}

impl PathKind {
    /// Returns `None` if `value` is not a path. For a package runner, a bare `x.js` names a
    /// package.
    pub(super) fn of(value: &str, is_for_runner: bool) -> Option<Self> {
        let ending = Path::new(value)
            .extension()
            .and_then(|extension| extension.to_str())
            .unwrap_or_default();
        let is_bare_name = !value.contains([':', '@', ' ', '*']) && !value.starts_with('-');
        match ending {
            _ if !is_path(value) && !is_bare_name => None,
            _ if SCRIPTS.contains(&ending) && (is_path(value) || !is_for_runner) => {
                Some(Self::Script)
            }
            _ if DATABASES.contains(&ending) => Some(Self::Database),
            _ if DATA.contains(&ending) => Some(Self::Data),
            _ => is_path(value).then_some(Self::Folder),
        }
    }
}

/// Leaves out a grant that another repeats or widens.
pub(super) fn widest(grants: Vec<Value>) -> Vec<Value> {
    let mut kept: Vec<Value> = Vec::new();
    for grant in grants {
        match kept.iter_mut().find(|other| other["source-path"] == grant["source-path"]) {
            Some(same) if grant["access-mode"] == "read-write" => *same = grant,
            Some(_) => {}
            None => kept.push(grant),
        }
    }
    kept
}

impl Converter<'_> {
    /// A script is read with the project around it. Any other path is the server's to work in,
    /// unless it is the system's.
    pub(super) fn grant(&mut self, path: PathBuf, kind: PathKind) -> Value {
        self.grant_as(path, kind, kind == PathKind::Script)
    }

    pub(super) fn grant_as(&mut self, path: PathBuf, kind: PathKind, is_read_only: bool) -> Value {
        let mut path = match kind {
            PathKind::Script => self.around_script(path),
            _ => self.around_data(path, kind),
        };
        let is_optional =
            kind == PathKind::Script && path.is_relative() && path.file_name().is_some();
        if path.is_relative() {
            path = Path::new(WORKSPACE).join(path).components().collect();
        }
        let is_read_only =
            is_read_only || SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder));
        let (may, mode) =
            if is_read_only { ("read", "read-only") } else { ("read and write", "read-write") };
        self.note(Status::Ready, format!("It can {may} {}.", path.display()));
        let mut grant = json!({"source-path": path.to_string_lossy(), "access-mode": mode});
        if is_optional {
            grant["optional"] = true.into();
        }
        grant
    }

    /// Whether a grant of it would give away the whole workspace, or the home.
    fn is_too_wide(&self, folder: &Path) -> bool {
        let is_top = folder.iter().all(|part| part == "." || part == "..");
        is_top || self.context.user_home.starts_with(folder)
    }

    fn around_script(&mut self, script: PathBuf) -> PathBuf {
        if script.is_relative() {
            // `uv --directory` and the like look for a relative script somewhere else.
            let is_in_workspace =
                self.result.cwd.is_some() || self.context.in_workspace(&script).is_some();
            return if is_in_workspace { PathBuf::new() } else { script };
        }
        if !self.must_exist(&script) {
            return script;
        }
        let folders: Vec<_> =
            script.ancestors().skip(1).take_while(|folder| !self.is_too_wide(folder)).collect();
        let project = folders
            .iter()
            .find(|folder| PROJECT_FILES.iter().any(|file| folder.join(file).exists()));
        if folders.is_empty() {
            let note = "Its script lies directly in your home, so it cannot read files beside it.";
            self.note(Status::Ready, note.into());
        }
        project.or(folders.first()).map_or(script.clone(), |folder| folder.into())
    }

    /// Returns the path to grant. A file that must be created, or has a journal, needs its whole
    /// folder.
    fn around_data(&mut self, path: PathBuf, kind: PathKind) -> PathBuf {
        let is_known = self.context.remote_machine.is_none();
        let is_missing = self.context.in_workspace(&path).is_none();
        let needs_folder =
            kind == PathKind::Database || (kind == PathKind::Data && is_known && is_missing);
        match path.parent().filter(|_| needs_folder) {
            Some(folder) if self.is_too_wide(folder) => {
                let note = format!(
                    "It must make {} or files beside it, and is not given that whole folder. Keep the file in a folder of its own, or grant the folder in its profile.",
                    path.display()
                );
                self.note(Status::NeedsPath, note);
                path
            }
            Some(folder) => {
                self.must_exist(folder);
                folder.into()
            }
            None => {
                self.must_exist(&path);
                path
            }
        }
    }

    fn must_exist(&mut self, path: &Path) -> bool {
        let shown = path.display();
        let note = match &self.context.remote_machine {
            _ if path.is_relative() && self.is_too_wide(path) => return true,
            Some(machine) => format!("{shown} must be there on `{machine}`."),
            None if self.context.in_workspace(path).is_some() => return true,
            None => {
                format!("{shown} does not exist. Create it, or change the entry and its profile.")
            }
        };
        self.note(Status::NeedsPath, note);
        false
    }
}
