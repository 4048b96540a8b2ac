//! The paths that a foreign server names, as grants with which it can start.

use std::path::{Path, PathBuf};

use outrigger_manifest::keys::is_path;
use serde_json::{Value, json};

use super::{Converting, Status};

const WORKSPACE: &str = "${working-directory}";
const SCRIPTS: [&str; 9] = ["js", "mjs", "cjs", "ts", "py", "jar", "rb", "php", "sh"];
/// These are written with a journal beside them.
const DATABASES: [&str; 4] = ["db", "sqlite", "sqlite3", "duckdb"];
const DATA: [&str; 8] = ["json", "jsonl", "yaml", "yml", "toml", "csv", "txt", "log"];
const SYSTEM_FOLDERS: [&str; 6] = ["/bin", "/etc", "/lib", "/opt", "/sbin", "/usr"];
const PROJECT_FILES: [&str; 2] = ["package.json", "pyproject.toml"];

/// What a server does with a path, as far as its name tells.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Use {
    Script,
    Database,
    Data,
    Folder,
}

impl Use {
    /// `None` if it is no path. What a package runner is given may be a package's name.
    pub(super) fn of(value: &str, is_for_runner: bool) -> Option<Self> {
        let ending = Path::new(value).extension().and_then(|it| it.to_str()).unwrap_or_default();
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
        match kept.iter_mut().find(|it| it["source-path"] == grant["source-path"]) {
            Some(same) if grant["access-mode"] == "read-write" => *same = grant,
            Some(_) => {}
            None => kept.push(grant),
        }
    }
    kept
}

impl Converting<'_> {
    /// A script is read with the project around it. Any other path is the server's to work in,
    /// unless it is the system's.
    pub(super) fn grant(&mut self, path: PathBuf, used: Use) -> Value {
        let mut path = match used {
            Use::Script => self.around_script(path),
            _ => self.around_data(path, used),
        };
        let is_optional = used == Use::Script && path.is_relative() && path.file_name().is_some();
        if path.is_relative() {
            path = Path::new(WORKSPACE).join(path).components().collect();
        }
        let is_read_only =
            used == Use::Script || SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder));
        let (may, mode) =
            if is_read_only { ("read", "read-only") } else { ("read and write", "read-write") };
        self.flag(Status::Ready, format!("It can {may} {}.", path.display()));
        let mut grant = json!({"source-path": path.to_string_lossy(), "access-mode": mode});
        if is_optional {
            grant["optional"] = true.into();
        }
        grant
    }

    /// Whether a grant of it would give away the whole workspace, or the home.
    fn is_too_wide(&self, folder: &Path) -> bool {
        let is_top = folder.iter().all(|part| part == "." || part == "..");
        is_top || self.here.user_home.starts_with(folder)
    }

    fn around_script(&mut self, script: PathBuf) -> PathBuf {
        if script.is_relative() {
            // `uv --directory` and the like look for a relative script somewhere else.
            let is_in_workspace =
                self.done.cwd.is_some() || self.here.in_workspace(&script).is_some();
            return if is_in_workspace { PathBuf::new() } else { script };
        }
        if !self.must_exist(&script) {
            return script;
        }
        let folders: Vec<_> =
            script.ancestors().skip(1).take_while(|it| !self.is_too_wide(it)).collect();
        let project =
            folders.iter().find(|it| PROJECT_FILES.iter().any(|file| it.join(file).exists()));
        if folders.is_empty() {
            let note = "Its script lies directly in your home, so it cannot read files beside it.";
            self.flag(Status::Ready, note.into());
        }
        project.or(folders.first()).map_or(script.clone(), |it| it.into())
    }

    /// A file can be made, or have a journal, only in a folder that is granted.
    fn around_data(&mut self, path: PathBuf, used: Use) -> PathBuf {
        let is_known = self.here.elsewhere.is_none();
        let is_missing = self.here.in_workspace(&path).is_none();
        let needs_folder = used == Use::Database || (used == Use::Data && is_known && is_missing);
        match path.parent().filter(|_| needs_folder) {
            Some(folder) if self.is_too_wide(folder) => {
                let note = format!(
                    "It must make {} or files beside it, and is not given that whole folder. Keep the file in a folder of its own, or grant the folder in its profile.",
                    path.display()
                );
                self.flag(Status::NeedsPath, note);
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
        let note = match &self.here.elsewhere {
            _ if path.is_relative() && self.is_too_wide(path) => return true,
            Some(machine) => format!("{shown} must be there on `{machine}`."),
            None if self.here.in_workspace(path).is_some() => return true,
            None => {
                format!("{shown} does not exist. Create it, or change the entry and its profile.")
            }
        };
        self.flag(Status::NeedsPath, note);
        false
    }
}
