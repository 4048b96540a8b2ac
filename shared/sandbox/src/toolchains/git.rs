//! The part of the user's own git settings that a sandbox gets: what decides how a commit comes out,
//! and nothing that could hold a credential.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::Host;
use crate::system::SEARCH_PATH;

const COPIED_KEYS: &[&str] = &[
    "core.autocrlf",
    "core.eol",
    "core.safecrlf",
    "filter.lfs.clean",
    "filter.lfs.process",
    "filter.lfs.required",
    "filter.lfs.smudge",
    "init.defaultbranch",
    "merge.conflictstyle",
    "merge.ff",
    "pull.ff",
    "pull.rebase",
    "rebase.autosquash",
    "rebase.autostash",
    "user.email",
    "user.name",
];
/// Keys that name a file which is copied, each with the name that git looks for by default.
const FILES: [(&str, &str); 2] =
    [("core.excludesfile", "ignore"), ("core.attributesfile", "attributes")];
const FILE_BYTES: u64 = 1 << 20;

/// Returns the user's settings as they apply in `cwd`, in the order in which git reads them. Git
/// itself is asked, since includes can depend on the folder, the branch and the remotes.
fn settings(host: &Host, home: &Path, cwd: &Path) -> Vec<(String, String)> {
    let mut git = Command::new("git");
    git.args(["config", "--list", "--show-scope", "--includes", "--null"]).current_dir(cwd);
    git.env_clear().env("PATH", SEARCH_PATH).env("HOME", home).stdin(Stdio::null());
    for name in ["XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"] {
        git.envs((host.variable)(name).map(|value| (name, value)));
    }
    // A machine need not have git. If a file is broken, what came before it still counts.
    let listed = git.output().map(|output| output.stdout).unwrap_or_default();
    let listed = String::from_utf8_lossy(&listed);
    let fields: Vec<_> = listed.split('\0').collect();
    let global = fields.as_chunks().0.iter().filter(|[scope, _]| *scope == "global");
    let split = global.map(|[_, entry]| entry.split_once('\n').unwrap_or((entry, "true")));
    split.map(|(key, value)| (key.into(), value.into())).collect()
}

fn entry(key: &str, value: &str) -> String {
    let (section, name) = key.rsplit_once('.').unwrap_or_default();
    let header =
        section.split_once('.').map_or(section.into(), |(top, sub)| format!("{top} \"{sub}\""));
    let value = value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    format!("[{header}]\n\t{name} = \"{value}\"\n")
}

/// Writes a global configuration into `folder`, with the files that it names, and returns its path.
pub(crate) fn copy_settings(
    host: &Host,
    cwd: &Path,
    untrusted: &[PathBuf],
    folder: &Path,
) -> io::Result<PathBuf> {
    let mut config = String::new();
    if let Some(home) = &host.user_home {
        let settings = settings(host, home, cwd);
        let kept = settings.iter().filter(|(key, _)| COPIED_KEYS.contains(&key.as_str()));
        config.extend(kept.map(|(key, value)| entry(key, value)));
        let usual = (host.variable)("XDG_CONFIG_HOME").filter(|value| !value.is_empty());
        let usual = usual.map_or_else(|| home.join(".config"), PathBuf::from).join("git");
        for (key, name) in FILES {
            let named = settings.iter().rev().find(|(own, _)| own == key).map(|(_, value)| value);
            let source = match named {
                Some(path) => {
                    path.strip_prefix("~/").map_or_else(|| cwd.join(path), |rest| home.join(rest))
                }
                None => usual.join(name),
            };
            let Ok(source) = crate::resolve::Resolved::new(&source) else { continue };
            let is_plain = source
                .path
                .metadata()
                .is_ok_and(|found| found.is_file() && found.len() <= FILE_BYTES);
            if is_plain && !untrusted.iter().any(|written| source.escapes(written)) {
                std::fs::write(folder.join(name), std::fs::read(source.path)?)?;
                config += &entry(key, &folder.join(name).to_string_lossy());
            }
        }
    }
    let path = folder.join("config");
    std::fs::write(&path, config).map(|()| path)
}
