//! What `toolchains` grants: programs that are installed under the user's home, and none of the
//! credentials that are kept beside them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::Host;
use crate::resolve::Resolved;

struct Manager {
    /// Where it is by default, below the home.
    folder: &'static str,
    /// The variable that moves it.
    variable: &'static str,
    /// What is readable, below its folder.
    parts: &'static [&'static str],
    /// Its programs look for the folder, which they would not find under a `HOME` of ours.
    is_pointed_to: bool,
}

const fn manager(
    folder: &'static str,
    variable: &'static str,
    parts: &'static [&'static str],
    is_pointed_to: bool,
) -> Manager {
    Manager { folder, variable, parts, is_pointed_to }
}

const MANAGERS: [Manager; 12] = [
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
];

/// The toolchains that a host has.
#[derive(Default)]
pub(crate) struct Toolchains {
    pub(crate) readable: Vec<PathBuf>,
    pub(crate) links: Vec<PathBuf>,
    pub(crate) env: BTreeMap<&'static str, String>,
}

impl Toolchains {
    /// A link that a sandbox may have planted earns nothing.
    pub(crate) fn find(host: &Host, untrusted: &[PathBuf]) -> Self {
        let mut found = Self::default();
        for Manager { folder, variable, parts, is_pointed_to } in MANAGERS {
            let moved =
                (host.variable)(variable).map(PathBuf::from).filter(|path| path.is_absolute());
            let Some(folder) = moved.or(host.user_home.as_ref().map(|home| home.join(folder)))
            else {
                continue;
            };
            let is_safe = |resolved: &Resolved| {
                let holds_home = host.user_home.iter().any(|home| home.starts_with(&resolved.path));
                !holds_home && !untrusted.iter().any(|written| resolved.escapes(written))
            };
            let present =
                parts.iter().flat_map(|part| Resolved::new(&folder.join(part))).filter(is_safe);
            let before = found.readable.len();
            for Resolved { path, links } in present {
                found.readable.push(path);
                found.links.extend(links);
            }
            if is_pointed_to && found.readable.len() > before {
                found.env.insert(variable, folder.display().to_string());
            }
        }
        found
    }
}

/// The `name` and `email` lines of the user's git configuration, and nothing else of it.
pub(crate) fn git_identity(home: &Path) -> String {
    let mut identity = String::from("[user]\n");
    for text in [".config/git/config", ".gitconfig"]
        .iter()
        .flat_map(|file| fs::read_to_string(home.join(file)))
    {
        let mut is_in_user = false;
        for line in text.lines().map(|line| line.trim_start_matches('\u{feff}').trim()) {
            if line.starts_with('[') {
                is_in_user = line.to_ascii_lowercase().starts_with("[user]");
            }
            let key = line.split('=').next().unwrap_or_default().trim().to_ascii_lowercase();
            if is_in_user && ["name", "email"].contains(&key.as_str()) {
                identity += &format!("{line}\n");
            }
        }
    }
    identity
}
