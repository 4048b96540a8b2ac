//! What the file tools refuse to do, or do only with an approval. Unlike the shell, they run
//! without one by default.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{fmt, fs, io};

use globset::{GlobBuilder, GlobSet};
use outrigger_sandbox::inside::resolve;
use outrigger_wire::sandbox::{DELETES_FOLDER, READS_SECRETS};

/// The names of files that usually hold secrets.
const SECRETS: [&str; 19] = [
    ".env",
    ".env[._-]*",
    "*.env",
    ".envrc",
    ".dev.vars",
    ".git-credentials",
    ".htpasswd",
    ".netrc",
    ".npmrc",
    ".pgpass",
    ".pypirc",
    "id_{rsa,dsa,ecdsa,ed25519}",
    "*.{key,pem,p12,pfx,jks,keystore}",
    "*.{tfvars,tfstate}",
    "credentials",
    "credentials.{json,toml,yaml,yml}",
    "secrets.{json,toml,yaml,yml}",
    ".secrets",
    "service-account*.json",
];
/// The names of files that only show what such a file looks like.
const EXAMPLES: [&str; 2] =
    ["*[._-]{example,sample,template,dist}", "{example,sample,template}.env"];

/// The error of a call that did nothing, because it has no approval.
#[derive(Debug)]
pub(super) struct NeedsApproval(pub(super) &'static str);

/// Whether a person has approved the call.
#[derive(Clone, Copy)]
pub(super) struct Approval(pub(super) bool);

impl fmt::Display for NeedsApproval {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let why =
            if self.0 == READS_SECRETS { "it may hold secrets" } else { "it is a whole folder" };
        write!(out, "{why}, so the call needs an approval")
    }
}

impl std::error::Error for NeedsApproval {}

fn names(patterns: &[&str]) -> GlobSet {
    let globs = patterns
        .iter()
        .flat_map(|pattern| GlobBuilder::new(pattern).case_insensitive(true).build());
    GlobSet::new(globs).unwrap_or_default()
}

/// Judges a file by its name alone.
pub(super) fn is_secret(path: &Path) -> bool {
    static NAMES: LazyLock<[GlobSet; 2]> = LazyLock::new(|| [names(&SECRETS), names(&EXAMPLES)]);
    let [secrets, examples] = &*NAMES;
    path.file_name().is_some_and(|name| secrets.is_match(name) && !examples.is_match(name))
}

/// Judges a file by its own name, and by that of the file which it leads to.
pub(super) fn leads_to_secret(path: &Path) -> bool {
    path.is_file() && (is_secret(path) || resolve(path).is_ok_and(|target| is_secret(&target)))
}

fn is_git(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(".git"))
}

fn refuse_git(resolved: &Path) -> io::Result<()> {
    if resolved.ancestors().any(is_git) {
        return Err(io::Error::other(
            "the file tools change nothing in `.git`. Use git, in the shell",
        ));
    }
    Ok(())
}

/// Refuses a path that starts with what a shell would have expanded, unless that is a real name.
pub(super) fn check_literal(path: &str) -> io::Result<()> {
    let (first, rest) = path.split_once('/').map_or((path, None), |parts| (parts.0, Some(parts.1)));
    let is_odd = rest.is_some() && (first.starts_with(['~', '$']) || first == "file:");
    if first == "~" || (is_odd && fs::symlink_metadata(first).is_err()) {
        return Err(io::Error::other(format!(
            "`{first}` is not expanded here. Give an absolute path, or one from the working \
             directory; `./{first}` is a name as it stands"
        )));
    }
    Ok(())
}

/// Checks a change to the file that a path leads to.
pub(super) fn check_content(path: &str) -> io::Result<()> {
    check_name(path).and(refuse_git(&resolve(path.as_ref())?))
}

/// Checks a change to a path's last component itself, even if that is a link.
pub(super) fn check_name(path: &str) -> io::Result<()> {
    let exact: PathBuf = std::path::absolute(path)?.components().collect();
    match exact.parent().zip(exact.file_name()) {
        Some((folder, name)) => refuse_git(&resolve(folder)?.join(name)),
        None => refuse_git(&resolve(&exact)?),
    }
}

impl Approval {
    fn require(self, reason: &'static str) -> io::Result<()> {
        if self.0 { Ok(()) } else { Err(io::Error::other(NeedsApproval(reason))) }
    }

    /// Checks a call that shows a file's content, or gives it another name.
    pub(super) fn check_read(self, path: &str) -> io::Result<()> {
        if leads_to_secret(path.as_ref()) { self.require(READS_SECRETS) } else { Ok(()) }
    }

    pub(super) fn check_recursive_delete(self, folder: &Path) -> io::Result<()> {
        let mut folders = vec![folder.to_owned()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder)? {
                let entry = entry?;
                if is_git(&entry.path()) {
                    return Err(io::Error::other(
                        "it holds a `.git`, which the file tools never change. Use the shell",
                    ));
                }
                if entry.file_type()?.is_dir() {
                    folders.push(entry.path());
                }
            }
        }
        self.require(DELETES_FOLDER)
    }
}
