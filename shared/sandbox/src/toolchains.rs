//! What `toolchains` grants: the programs that the user has installed, and none of the credentials
//! that are kept beside them.

pub(crate) mod git;

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::installation::Finder;
use crate::resolve::Resolved;
use crate::system::{is_root, is_virtual};
use crate::{Host, certificates};

/// A version manager or package manager that installs toolchains.
struct Manager {
    /// Where it is by default, below the home.
    folder: &'static str,
    /// The variable that moves it.
    variable: &'static str,
    /// What is readable, below its folder.
    parts: &'static [&'static str],
    /// Whether to pass `variable` on, since the sandbox's `HOME` does not have the folder.
    exports_variable: bool,
}

const fn manager(
    folder: &'static str,
    variable: &'static str,
    parts: &'static [&'static str],
    exports_variable: bool,
) -> Manager {
    Manager { folder, variable, parts, exports_variable }
}

const MANAGERS: [Manager; 18] = [
    manager(".rustup", "RUSTUP_HOME", &[""], true),
    manager(".cargo", "CARGO_HOME", &["bin"], false),
    manager(".nvm", "NVM_DIR", &["versions"], false),
    manager(".local/share/fnm", "FNM_DIR", &["node-versions"], false),
    manager(".bun", "BUN_INSTALL", &["bin"], false),
    manager(".deno", "DENO_INSTALL", &["bin"], false),
    manager(".pyenv", "PYENV_ROOT", &[""], true),
    manager(".local/share/uv/python", "UV_PYTHON_INSTALL_DIR", &[""], true),
    manager(".local/share/mise", "MISE_DATA_DIR", &["installs"], false),
    manager(".rbenv", "RBENV_ROOT", &[""], true),
    manager(".sdkman", "SDKMAN_DIR", &["candidates"], false),
    manager("go", "GOPATH", &["bin"], false),
    manager(".asdf", "ASDF_DATA_DIR", &[""], true),
    manager(".volta", "VOLTA_HOME", &[""], true),
    manager(".local/share/uv/tools", "UV_TOOL_DIR", &[""], false),
    manager(".local/share/pipx", "PIPX_HOME", &["venvs", "shared"], false),
    manager(
        "/home/linuxbrew/.linuxbrew",
        "HOMEBREW_PREFIX",
        &["bin", "lib", "opt", "share", "Cellar"],
        false,
    ),
    manager("/nix/store", "NIX_STORE_DIR", &[""], false),
];

/// Where users put programs of their own, or links to them.
const OWN_PROGRAMS: [&str; 2] = [".local/bin", "bin"];

/// The toolchains that a host has.
#[derive(Default)]
pub(crate) struct Toolchains {
    pub(crate) readable: Vec<PathBuf>,
    pub(crate) links: Vec<PathBuf>,
    pub(crate) env: BTreeMap<&'static str, String>,
}

/// Collects the paths that are safe to grant.
struct Search<'a> {
    host: &'a Host,
    finder: Finder<'a>,
    found: Toolchains,
}

impl Toolchains {
    /// A link that a sandbox may have planted earns nothing.
    pub(crate) fn find(host: &Host, untrusted: &[PathBuf], search_path: &str) -> Self {
        let user_home = host.user_home.as_deref();
        let finder = Finder { search_path, cwd: "/".as_ref(), user_home, untrusted };
        let mut search = Search { host, finder, found: Self::default() };
        for manager in &MANAGERS {
            search.add_manager(manager);
        }
        search.add_search_path();
        for variable in certificates::VARIABLES {
            let Some(file) = (host.variable)(variable).filter(|file| Path::new(file).is_file())
            else {
                continue;
            };
            if search.add(file.as_ref()).is_some() {
                search.found.env.insert(variable, file);
            }
        }
        // Root's `tar` would try to give files away, which no process of a sandbox can.
        if is_root() {
            search.found.env.insert("TAR_OPTIONS", "--no-same-owner".into());
        }
        let is_grantable = |path: &PathBuf| {
            path.to_str().is_some()
                && path.parent().is_some()
                && !is_virtual(path)
                && !path.starts_with(&host.node_home)
        };
        search.found.readable.retain(is_grantable);
        search.found.readable.sort();
        search.found.readable.dedup_by(|below, above| below.starts_with(above));
        search.found
    }
}

impl Search<'_> {
    /// Grants a path and returns it with its links followed, if it exists and is safe to grant.
    fn add(&mut self, path: &Path) -> Option<PathBuf> {
        let resolved = Resolved::new(path).ok().filter(|_| path.is_absolute())?;
        let holds_home = self.host.user_home.iter().any(|home| home.starts_with(&resolved.path));
        if holds_home || self.finder.untrusted.iter().any(|written| resolved.escapes(written)) {
            return None;
        }
        self.found.readable.push(resolved.path.clone());
        self.found.links.extend(resolved.links);
        Some(resolved.path)
    }

    fn add_manager(&mut self, manager: &Manager) {
        let moved = (self.host.variable)(manager.variable)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute());
        let usual = self.host.user_home.as_ref().map(|home| home.join(manager.folder));
        let Some(folder) = moved.or(usual) else { return };
        let present = manager.parts.iter().filter_map(|part| self.add(&folder.join(part))).count();
        if manager.exports_variable && present > 0 {
            self.found.env.insert(manager.variable, folder.display().to_string());
        }
    }

    /// Grants each folder of `PATH` with the rest of its installation, and the user's own programs.
    fn add_search_path(&mut self) {
        let home = self.finder.user_home;
        let own: Vec<_> =
            home.iter().flat_map(|home| OWN_PROGRAMS.map(|name| home.join(name))).collect();
        let mut folders: Vec<_> = self.finder.search_path.split(':').map(PathBuf::from).collect();
        // A node that a service manager has started has not read the user's profile.
        let unlisted: Vec<_> = own
            .iter()
            .filter(|folder| folder.is_dir() && !folders.contains(folder))
            .cloned()
            .collect();
        folders.extend(unlisted);
        if let Some(joined) =
            std::env::join_paths(&folders).ok().and_then(|joined| joined.into_string().ok())
        {
            self.found.env.insert("PATH", joined);
        }
        for folder in &folders {
            let Some(real) = self.add(folder).filter(|real| !real.starts_with("/usr")) else {
                continue;
            };
            self.found.readable.extend(self.finder.toolchain_around(&real));
            let links = real.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
            let is_program = |path: &PathBuf| {
                path.metadata()
                    .is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
            };
            for program in links.take_while(|_| own.contains(folder)).filter(is_program) {
                let installation = self.finder.installation(&program, &[]);
                self.found.readable.extend(installation.readable);
                self.found.links.extend(installation.links);
            }
        }
        // What `pip install --user` has put there looks for its packages below `HOME`.
        let has_packages = |base: &PathBuf| {
            let mut entries = base.join("lib").read_dir().into_iter().flatten().flatten();
            entries.any(|entry| entry.path().join("site-packages").is_dir())
        };
        if let Some(base) = home.map(|home| home.join(".local")).filter(has_packages) {
            self.found.env.insert("PYTHONUSERBASE", base.display().to_string());
        }
    }
}
